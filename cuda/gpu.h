/* The C interface of the CUDA device. Any thread may call any operation. */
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
    /* Returns false, and leaves the device open, if a release of memory has timed out. */
    bool (*close)(struct gpu *gpu);
    /* Between these two calls, CUDA calls on this thread use our GPU. Afterwards the thread has its
     * previous context again, or none. The library's own threads push once and never pop. */
    thorring_status (*push_context)(struct gpu *gpu, struct error *error);
    void (*pop_context)(struct gpu *gpu);
    /* Finds the addresses by which the host and the GPU can reach `memory`. */
    thorring_status (*locate)(struct gpu *gpu, const void *memory, struct buffer *buffer,
                              struct error *error);
    /* Makes `ticket` complete when the work that is now queued on `stream` has finished. */
    thorring_status (*mark)(struct gpu *gpu, unsigned ticket, void *stream, struct error *error);
    /* Returns THORRING_IN_PROGRESS while any of our streams has work. */
    thorring_status (*poll_all)(struct gpu *gpu, struct error *error);
    /* Waits for all work on the GPU, including the application's, as cudaFree would. Returns false
     * if work is still running after `timeout_ns`. */
    bool (*await_idle)(struct gpu *gpu, uint64_t timeout_ns);
    thorring_status (*free_bytes)(struct gpu *gpu, uint64_t *bytes, struct error *error);
    thorring_status (*allocate)(struct gpu *gpu, enum gpu_memory kind, uint64_t bytes,
                                struct buffer *buffer, struct error *error);
    /* Frees a buffer, which may be empty. After one timeout, every call fails at once until
     * await_idle() has succeeded. */
    thorring_status (*release)(struct gpu *gpu, enum gpu_memory kind, uint64_t bytes,
                               struct buffer buffer, struct error *error);
    /* Share device memory between processes by CUDA IPC. A GPU imports from only one peer. */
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
    int driver_version; /* the driver's CUDA version: 13020 is 13.2 */
    bool integrated;    /* the GPU shares the host's memory */
    bool limits_kernel_time;
    void *stream; /* runs TICKET_WHOLE_CALL, and NCCL */
};

/* Opens the calling thread's current device. Returns THORRING_UNAVAILABLE if CUDA finds no GPU.
 *
 * Loading kernels, and allocating, mapping or freeing memory, can block behind the application's
 * kernels. Each such call fails with THORRING_TIMEOUT after `timeout_ns`. */
thorring_status gpu_open(struct gpu **gpu, uint64_t timeout_ns, struct error *error);

#ifdef __cplusplus
}
#endif
