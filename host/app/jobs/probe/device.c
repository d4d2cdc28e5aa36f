/* The facts of a host's GPU and memory. */
#include "app/jobs/probe/probe.h"
#include "base/machine.h"
#include "thorring_tools.h"

/* Four times a Thor's L2 cache, so that the rate is that of the memory. */
#define LARGEST_TEST_BYTES (128 * MIB)

/* Returns GB/s, or 0 after an error. The facts keep the first error. */
static double measure_path(struct host_facts *facts, thorring_path path, uint64_t bytes)
{
    double bytes_per_s;
    bytes = max_u64(min_u64(bytes, LARGEST_TEST_BYTES) / MIB, 1) * MIB;
    if (thorring_measure_path(path, bytes, &bytes_per_s) == THORRING_OK)
        return bytes_per_s / 1e9;
    if (!*facts->kernel_error)
        snprintf(facts->kernel_error, sizeof facts->kernel_error, "the %s path fails: %s",
                 thorring_path_name(path), thorring_last_error());
    return 0;
}

void probe_device(struct host_facts *facts, thorring_device device, uint64_t bytes)
{
    const uint64_t free_bytes = machine_free_bytes(system_root());
    facts->free_bytes = (struct maybe_int){true, (int64_t)(free_bytes & INT64_MAX)};
    if (device == THORRING_DEVICE_CPU) {
        COPY_TEXT(facts->no_gpu, "--device is cpu");
        return;
    }
    thorring_gpu gpu = {sizeof gpu};
    const thorring_status status = thorring_describe_gpu(&gpu);
    if (status != THORRING_OK) {
        if (status != THORRING_UNAVAILABLE || device == THORRING_DEVICE_CUDA ||
            machine_has_gpu(system_root()))
            COPY_TEXT(facts->gpu_error, thorring_last_error());
        else
            COPY_TEXT(facts->no_gpu, thorring_last_error());
        return;
    }
    COPY_TEXT(facts->gpu, gpu.name);
    snprintf(facts->cuda, sizeof facts->cuda, "%d.%d", gpu.cuda_version / 1000,
             gpu.cuda_version / 10 % 100);
    facts->path_GBps.staged = measure_path(facts, THORRING_PATH_STAGED, bytes);
    if (!gpu.integrated) {
        facts->free_bytes.value = (int64_t)gpu.free_bytes;
        facts->path_GBps.peer = measure_path(facts, THORRING_PATH_PEER, bytes);
    }
    facts->path_GBps.coherent = measure_path(facts, THORRING_PATH_COHERENT, bytes);
}
