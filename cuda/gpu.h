/* The CUDA device as the C code sees it. Every operation works from any thread. */
#pragma once

#include "lib/device/device.h"

#ifdef __cplusplus
extern "C" {
#endif

enum gpu_memory {
    GPU_MEMORY_DEVICE,    /* cudaMalloc */
    GPU_MEMORY_PINNED,    /* cudaMallocHost */
    GPU_MEMORY_REGISTERED /* huge pages and cudaHostRegister */
};

struct gpu_handle {
    char bytes[64];
};

struct gpu;
struct gpu_ops {
    /* False if some memory was not released in time. */
    bool (*close)(struct gpu *gpu);
    /* Between these two, other code that calls CUDA on this thread uses our GPU. Afterwards the
     * thread has its own context again, or none. The library's own threads never pop. */
    thorring_status (*push_context)(struct gpu *gpu, struct error *error);
    void (*pop_context)(struct gpu *gpu);
    thorring_status (*locate)(struct gpu *gpu, const void *memory, struct buffer *buffer,
                              struct error *error);
    /* The ticket is done when the work now queued on `stream` is. */
    thorring_status (*mark)(struct gpu *gpu, unsigned ticket, void *stream, struct error *error);
    /* THORRING_IN_PROGRESS while any of our streams has work. */
    thorring_status (*poll_all)(struct gpu *gpu, struct error *error);
    /* Waits for all work on the GPU, whoever queued it, as freeing memory would. False if some is
     * still running after `timeout_ns`. */
    bool (*await_idle)(struct gpu *gpu, uint64_t timeout_ns);
    thorring_status (*free_bytes)(struct gpu *gpu, uint64_t *bytes, struct error *error);
    thorring_status (*allocate)(struct gpu *gpu, enum gpu_memory kind, uint64_t bytes,
                                struct buffer *buffer, struct error *error);
    /* Accepts an empty buffer. After one timeout it fails at once, until the GPU has been idle. */
    thorring_status (*release)(struct gpu *gpu, enum gpu_memory kind, uint64_t bytes,
                               struct buffer buffer, struct error *error);
    /* Device memory shared between processes. A GPU imports from one peer. */
    thorring_status (*export_memory)(struct gpu *gpu, void *memory, struct gpu_handle *handle,
                                     struct error *error);
    thorring_status (*import_memory)(struct gpu *gpu, const struct gpu_handle *handle,
                                     char **memory, struct error *error);
    thorring_status (*close_import)(struct gpu *gpu, char *memory, struct error *error);
};

struct gpu {
    struct device device;
    const struct gpu_ops *ops;
    char name[256];
    char bus_id[16];
    uint8_t uuid[16];
    int driver_version; /* the CUDA that the driver offers: 13020 is 13.2 */
    bool integrated;    /* it shares the host's memory */
    bool limits_kernel_time;
    void *stream; /* runs TICKET_WHOLE_CALL, and NCCL */
};

/* Opens the calling thread's current device. THORRING_UNAVAILABLE says that CUDA sees none.
 *
 * Loading kernels, and allocating, mapping or freeing memory, may wait for kernels that are not
 * ours. Each of them fails with THORRING_TIMEOUT after `patience_ns`. */
thorring_status gpu_open(struct gpu **gpu, uint64_t patience_ns, struct error *error);

#ifdef __cplusplus
}
#endif
