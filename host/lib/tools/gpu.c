/* The calls of thorring_tools.h that examine the GPU. */
#include "gpu.h"
#include "lib/tools/tools.h"

/* Loading kernels or allocating memory may have to wait for other programs' kernels. */
#define GPU_TIMEOUT_NS (60 * SECOND)

/* The fastest round counts, since the first also pays for page faults. */
enum { ROUNDS = 3 };

/* The host fills and checks the other buffers through PATTERN, since it cannot touch all kinds. */
enum { PATTERN, RECEIVED, STAGING, GRADIENT, BUFFERS };

static const enum gpu_memory MEMORY_KINDS[][BUFFERS] = {
    [THORRING_PATH_COHERENT] = {GPU_MEMORY_PINNED,
                                GPU_MEMORY_REGISTERED, [GRADIENT] = GPU_MEMORY_REGISTERED},
    [THORRING_PATH_PEER] = {GPU_MEMORY_PINNED, GPU_MEMORY_DEVICE, GPU_MEMORY_DEVICE,
                            GPU_MEMORY_DEVICE},
    [THORRING_PATH_STAGED] = {GPU_MEMORY_PINNED, GPU_MEMORY_PINNED, GPU_MEMORY_DEVICE,
                              GPU_MEMORY_DEVICE}};

thorring_status thorring_describe_gpu(thorring_gpu *description)
{
    if (!description || description->struct_bytes < sizeof *description)
        return refuse_argument("the description is NULL, or its struct_bytes is not set");
    struct gpu *gpu;
    struct error error;
    if (gpu_open(&gpu, GPU_TIMEOUT_NS, &error) != THORRING_OK)
        return error_publish(&error, NULL);
    *description =
        (thorring_gpu){description->struct_bytes, "", gpu->driver_version, gpu->integrated};
    COPY_TEXT(description->name, gpu->name);
    thorring_status status =
        gpu->integrated ? THORRING_OK : gpu->ops->free_bytes(gpu, &description->free_bytes, &error);
    gpu->ops->close(gpu);
    return status ? error_publish(&error, NULL) : THORRING_OK;
}

static thorring_status run(struct gpu *gpu, struct work work, struct error *error)
{
    const uint64_t deadline_ns = now_ns() + GPU_TIMEOUT_NS;
    thorring_status status = gpu->device.ops->submit(&gpu->device, TICKET_INBOUND, &work, error);
    while (status == THORRING_IN_PROGRESS && now_ns() < deadline_ns)
        status = gpu->device.ops->poll(&gpu->device, TICKET_INBOUND, error);
    if (status == THORRING_IN_PROGRESS)
        return FAIL(error, THORRING_TIMEOUT, "the GPU did not finish a copy or a sum in %.0f s",
                    to_seconds(GPU_TIMEOUT_NS));
    return status;
}

/* Adds the pattern to itself ROUNDS times. */
static thorring_status time_sums(struct gpu *gpu, const struct buffer *buffers, uint64_t bytes,
                                 double *bytes_per_s, struct error *error)
{
    const uint64_t count = bytes / sizeof(uint32_t);
    uint32_t *pattern = (uint32_t *)buffers[PATTERN].host;
    char *received = buffer_address(buffers[RECEIVED]);
    char *staging = buffers[STAGING].device;
    char *gradient = buffers[GRADIENT].device;
    for (uint64_t i = 0; i < count; i++)
        pattern[i] = (uint32_t)i;
    TRY(run(gpu, (struct work){received, pattern, bytes}, error));
    TRY(run(gpu, (struct work){gradient, pattern, bytes}, error));

    const struct work sum = {staging, received, staging ? bytes : 0,
                             .reduction = {gradient, gradient,
                                           staging ? staging : buffers[RECEIVED].device, count,
                                           THORRING_I32, THORRING_SUM, .hop = 2}};
    uint64_t best_ns = UINT64_MAX;
    for (unsigned round = 0; round < ROUNDS; round++) {
        const uint64_t start_ns = now_ns();
        TRY(run(gpu, sum, error));
        best_ns = min_u64(best_ns, now_ns() - start_ns);
    }
    *bytes_per_s = (double)bytes / to_seconds(best_ns);

    TRY(run(gpu, (struct work){pattern, gradient, bytes}, error));
    for (uint64_t i = 0; i < count; i++)
        if (pattern[i] != (uint32_t)(i * (ROUNDS + 1)))
            return FAIL(error, THORRING_CUDA_ERROR,
                        "a GPU kernel gave wrong sums; look for GPU errors in dmesg");
    return THORRING_OK;
}

thorring_status thorring_measure_path(thorring_path path, uint64_t bytes, double *bytes_per_s)
{
    if (path == THORRING_PATH_AUTO || path >= LENGTH(MEMORY_KINDS) || bytes == 0 ||
        bytes % sizeof(uint32_t) != 0 || !bytes_per_s)
        return refuse_argument("give a path other than auto, a size that is a positive multiple "
                               "of 4 bytes, and a pointer for the rate");
    struct gpu *gpu;
    struct error error;
    if (gpu_open(&gpu, GPU_TIMEOUT_NS, &error) != THORRING_OK)
        return error_publish(&error, NULL);
    struct buffer buffers[BUFFERS] = {0};
    thorring_status status = THORRING_OK;
    for (unsigned i = 0; i < BUFFERS && status == THORRING_OK; i++)
        if (i != STAGING || path != THORRING_PATH_COHERENT)
            status = gpu->ops->allocate(gpu, MEMORY_KINDS[path][i], bytes, &buffers[i], &error);
    if (status == THORRING_OK)
        status = time_sums(gpu, buffers, bytes, bytes_per_s, &error);
    struct error ignored;
    for (unsigned i = 0; i < BUFFERS; i++)
        gpu->ops->release(gpu, MEMORY_KINDS[path][i], bytes, buffers[i], &ignored);
    gpu->ops->close(gpu);
    return status ? error_publish(&error, NULL) : THORRING_OK;
}
