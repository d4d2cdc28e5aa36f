/* Each kernel's memory bandwidth, as a share of a device-to-device copy's. A copy moves
 * two bytes for each byte of its size, and a reduction three. */
#include "gpu.h"
#include "workload.h"

#include <stdlib.h>

#define BYTES (512 * MIB)
#define TARGET 0.9
#define CODEC_TARGET 0.5

enum { ROUNDS = 9 };

static struct gpu *gpu;
static struct buffer ours, theirs;

static thorring_status time_work(const struct work *work, uint64_t *best_ns, struct error *error)
{
    uint64_t start_ns = now_ns();
    thorring_status status = gpu->device.ops->submit(&gpu->device, 0, work, error);
    while (status == THORRING_IN_PROGRESS)
        status = gpu->device.ops->poll(&gpu->device, 0, error);
    *best_ns = min_u64(*best_ns, now_ns() - start_ns);
    return status;
}

static thorring_status measure(thorring_dtype dtype, thorring_op op, bool *met, struct error *error)
{
    uint64_t count = BYTES / thorring_dtype_bytes(dtype);
    struct work copy = {ours.device, theirs.device, BYTES};
    struct work reduce = {
        .reduction = {ours.device, ours.device, theirs.device, count, dtype, op, 3}};
    uint64_t copy_ns = UINT64_MAX;
    uint64_t reduce_ns = UINT64_MAX;
    TRY(workload_generate(theirs.device, count, dtype, 0, error));
    for (unsigned round = 0; round < ROUNDS; round++) {
        TRY(time_work(&copy, &copy_ns, error));
        TRY(workload_generate(ours.device, count, dtype, 1, error));
        TRY(time_work(&reduce, &reduce_ns, error));
    }
    double copy_rate = 2.0 * BYTES / (double)copy_ns;
    double rate = 3.0 * BYTES / (double)reduce_ns;
    *met &= rate >= TARGET * copy_rate;
    printf("  %-4s %s %8.1f GB/s, copy %8.1f GB/s, %3.0f%%\n", thorring_dtype_name(dtype),
           thorring_op_name(op), rate, copy_rate, 100 * rate / copy_rate);
    return THORRING_OK;
}

/* Bytes count as they are when plain. */
static thorring_status measure_codec(bool *met, struct error *error)
{
    static const char *const names[] = {"copy", "pack", "unpack, add and pack", "unpack"};
    struct buffer table;
    const uint64_t tiles = BYTES / TILE_BYTES;
    TRY(gpu->ops->allocate(gpu, GPU_MEMORY_PINNED, 4 * tiles + 2, &table, error));
    uint16_t *first = (uint16_t *)table.device;
    uint16_t *second = first + tiles;
    uint16_t *flag = second + tiles;
    const struct work works[] = {
        {ours.device, theirs.device, BYTES},
        {.reduction = {theirs.device, ours.device, NULL, BYTES / 2},
         {first, .malformed = flag, .tiles = tiles}},
        {.reduction = {ours.device, ours.device, theirs.device, BYTES / 2, .hop = 2},
         {second, NULL, first, flag, .tiles = tiles}},
        {.reduction = {ours.device, ours.device, NULL, BYTES / 2},
         {NULL, second, NULL, flag, .tiles = tiles}}};
    uint64_t best_ns[] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    for (unsigned round = 0; round < ROUNDS; round++) {
        TRY(workload_generate(theirs.device, BYTES / 2, THORRING_BF16, 0, error));
        for (size_t i = 0; i < LENGTH(works); i++)
            TRY(time_work(&works[i], &best_ns[i], error));
    }
    for (size_t i = 1; i < LENGTH(works); i++) {
        double bytes = works[i].reduction.theirs ? 3 : 2;
        double share = bytes / 2 * (double)best_ns[0] / (double)best_ns[i];
        *met &= share >= CODEC_TARGET;
        printf("  bf16 %-20s %8.1f GB/s, %3.0f%% of a copy\n", names[i],
               bytes * BYTES / (double)best_ns[i], 100 * share);
    }
    return gpu->ops->release(gpu, GPU_MEMORY_PINNED, 4 * tiles + 2, table, error);
}

static thorring_status measure_memory(enum gpu_memory kind, bool *met, struct error *error)
{
    printf("%s, %s memory:\n", gpu->name, kind == GPU_MEMORY_DEVICE ? "device" : "coherent");
    TRY(gpu->ops->allocate(gpu, kind, BYTES, &ours, error));
    TRY(gpu->ops->allocate(gpu, kind, BYTES, &theirs, error));
    for (thorring_dtype dtype = 0; thorring_dtype_name(dtype); dtype++)
        for (thorring_op op = 0; thorring_op_name(op); op++)
            if (dtype != THORRING_I32 || op != THORRING_AVG)
                TRY(measure(dtype, op, met, error));
    TRY(measure_codec(met, error));
    TRY(gpu->ops->release(gpu, kind, BYTES, ours, error));
    return gpu->ops->release(gpu, kind, BYTES, theirs, error);
}

int main(void)
{
    struct error error;
    bool met = true;
    if (gpu_open(&gpu, 60 * SECOND, &error) || measure_memory(GPU_MEMORY_DEVICE, &met, &error) ||
        (gpu->integrated && measure_memory(GPU_MEMORY_REGISTERED, &met, &error))) {
        fprintf(stderr, "the kernel benchmark cannot run: %s\n", error.message);
        return 4;
    }
    printf("targets of %.0f%%, and %.0f%% for the codec: %s\n", 100 * TARGET, 100 * CODEC_TARGET,
           met ? "met" : "MISSED");
    return !met;
}
