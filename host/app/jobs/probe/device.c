#include "app/jobs/probe/probe.h"
#include "app/records/result.h"
#include "base/machine.h"
#include "gpu.h"
#include "program/workload.h"

#include <string.h>

/* Four times a Thor's L2 cache. */
#define TRIAL_BYTES (128 * MIB)

enum { ROUNDS = 3 };

/* A segment's way into a sum on each path: where it arrives, and where the gradient lives. */
static const struct way {
    const char *name;
    enum gpu_memory arrival;
    enum gpu_memory gradient;
} WAYS[] = {{"staged", GPU_MEMORY_PINNED, GPU_MEMORY_DEVICE},
            {"peer", GPU_MEMORY_DEVICE, GPU_MEMORY_DEVICE},
            {"coherent", GPU_MEMORY_REGISTERED, GPU_MEMORY_REGISTERED}};

enum { ARRIVED, STAGED, GRADIENT, BUFFERS };

static thorring_status time_sums(struct gpu *gpu, const struct buffer *buffers, uint64_t bytes,
                                 double *rate_GBps, struct error *error)
{
    const uint64_t count = bytes / sizeof(int32_t);
    char *staged = buffers[STAGED].device;
    char *gradient = buffers[GRADIENT].device;
    struct work work = {staged, buffer_address(buffers[ARRIVED]), staged ? bytes : 0,
                        .reduction = {gradient, gradient, staged ? staged : buffers[ARRIVED].device,
                                      count, THORRING_I32, THORRING_SUM, 2}};
    uint64_t best_ns = UINT64_MAX;
    TRY(workload_generate(buffer_address(buffers[ARRIVED]), count, THORRING_I32, 0, error));
    for (unsigned round = 0; round < ROUNDS; round++) {
        TRY(workload_generate(buffer_address(buffers[GRADIENT]), count, THORRING_I32, 1, error));
        uint64_t start_ns = now_ns();
        thorring_status status = gpu->device.ops->submit(&gpu->device, 0, &work, error);
        while (status == THORRING_IN_PROGRESS)
            status = gpu->device.ops->poll(&gpu->device, 0, error);
        TRY(status);
        best_ns = min_u64(best_ns, now_ns() - start_ns);
    }
    uint64_t wrong = 0;
    struct standard sum = {.dtype = THORRING_I32, .op = THORRING_SUM, .world = 2, .exact = true};
    TRY(workload_check(buffer_address(buffers[GRADIENT]), 0, count, &sum, &wrong, error));
    *rate_GBps = (double)bytes / (double)best_ns;
    return wrong ? FAIL(error, THORRING_CUDA_ERROR, "a kernel gave wrong sums") : THORRING_OK;
}

static thorring_status try_way(struct gpu *gpu, const struct way *way, uint64_t bytes,
                               double *rate_GBps, struct error *error)
{
    const enum gpu_memory kinds[BUFFERS] = {way->arrival, GPU_MEMORY_DEVICE, way->gradient};
    struct buffer buffers[BUFFERS] = {0};
    thorring_status status = THORRING_OK;
    for (unsigned i = 0; i < BUFFERS && status == THORRING_OK; i++)
        if (i != STAGED || way->arrival != GPU_MEMORY_REGISTERED)
            status = gpu->ops->allocate(gpu, kinds[i], bytes, &buffers[i], error);
    if (status == THORRING_OK)
        status = time_sums(gpu, buffers, bytes, rate_GBps, error);
    struct error ignored;
    for (unsigned i = 0; i < BUFFERS; i++)
        gpu->ops->release(gpu, kinds[i], bytes, buffers[i], &ignored);
    return status;
}

static void try_ways(struct gpu *gpu, uint64_t bytes, json_t *facts)
{
    json_t *rates = json_object();
    for (const struct way *way = WAYS; way < WAYS + LENGTH(WAYS); way++) {
        double rate_GBps = 0;
        struct error error;
        if (gpu->integrated && way->arrival == GPU_MEMORY_DEVICE)
            continue;
        if (try_way(gpu, way, bytes, &rate_GBps, &error) == THORRING_OK)
            json_object_set_new(rates, way->name, json_real(rate_GBps));
        else if (!json_object_get(facts, "kernel_error"))
            json_object_set_new(facts, "kernel_error",
                                json_sprintf("on the %s path, %s", way->name, error.message));
    }
    json_object_set_new(facts, "path_GBps", rates);
}

json_t *probe_device(const struct options *options)
{
    json_t *facts = json_object();
    uint64_t free_bytes = machine_free_bytes(system_root());
    struct gpu *gpu = NULL;
    struct error error = {THORRING_UNAVAILABLE, "--device is cpu"};
    bool wants_gpu = options->config.device != THORRING_DEVICE_CPU;
    if (wants_gpu && gpu_open(&gpu, 60 * SECOND, &error) == THORRING_OK) {
        json_object_update_new(facts, json_pack("{so so}", "gpu", json_text(gpu->name, 256), "cuda",
                                                json_sprintf("%d.%d", gpu->driver_version / 1000,
                                                             gpu->driver_version / 10 % 100)));
        if (!gpu->integrated)
            gpu->ops->free_bytes(gpu, &free_bytes, &error);
        try_ways(gpu, max_u64(min_u64(options->bytes, TRIAL_BYTES) / MIB, 1) * MIB, facts);
        gpu->ops->close(gpu);
    } else {
        bool is_broken = options->config.device == THORRING_DEVICE_CUDA ||
                         error.status != THORRING_UNAVAILABLE ||
                         (wants_gpu && machine_has_gpu(system_root()));
        json_object_set_new(facts, is_broken ? "gpu_error" : "no_gpu",
                            json_text(error.message, sizeof error.message));
    }
    json_object_set_new(facts, "free_bytes", json_integer((json_int_t)(free_bytes & INT64_MAX)));
    return facts;
}
