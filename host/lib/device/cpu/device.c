#include "lib/device/cpu/cpu.h"

#include <fenv.h>
#include <string.h>

static bool has_vectors(void)
{
#ifdef __x86_64__
    /* Every processor with AVX2 has F16C. */
    return __builtin_cpu_supports("avx2");
#else
    return true;
#endif
}

static void reduce(const struct reduction *reduction)
{
    if (!reduction->theirs && reduction->out != reduction->mine)
        memcpy(reduction->out, reduction->mine,
               reduction->count * thorring_dtype_bytes(reduction->dtype));
    else if (reduction->theirs && reduction->count > 0 && has_vectors())
        cpu_reduce_vectors(reduction);
    else if (reduction->theirs)
        cpu_reduce_scalar(reduction, 0, reduction->count);
}

/* Unpacks, reduces and packs one tile, which stays in the L1 cache throughout. */
static void reduce_tile(const struct work *work, uint64_t tile)
{
    const struct packing *packing = &work->packing;
    const struct reduction part =
        reduction_part(work->reduction, packing->head_bytes + tile * TILE_BYTES, TILE_BYTES);
    const size_t size = thorring_dtype_bytes(part.dtype);
    bool well_formed =
        !packing->mine || cpu_unpack_tile((void *)part.mine, packing->mine[tile], size);
    for (unsigned input = 0; packing->theirs && input <= part.more; input++)
        well_formed &= cpu_unpack_tile((char *)part.theirs + input * part.stride_bytes,
                                       packing->theirs[input * packing->stride + tile], size);
    if (!well_formed)
        *packing->malformed = 1;
    if (part.theirs || !packing->out)
        reduce(&part);
    if (packing->out)
        packing->out[tile] = cpu_pack_tile(part.out, part.theirs ? part.out : part.mine, size);
}

static void reduce_all(const struct work *work)
{
    /* The host program may have turned on flush to zero, or another rounding mode. */
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    const struct reduction edges[] = {work_edge(work, false), work_edge(work, true)};
    reduce(&edges[0]);
    for (uint64_t tile = 0; tile < work->packing.tiles; tile++)
        reduce_tile(work, tile);
    reduce(&edges[1]);
    fesetenv(&callers);
}

void cpu_reduce(const struct reduction *reduction)
{
    reduce_all(&(struct work){.reduction = *reduction});
}

static thorring_status submit(struct device *device, unsigned ticket, const struct work *work,
                              struct error *error)
{
    (void)device, (void)ticket, (void)error;
    if (work->copy_bytes > 0)
        memcpy(work->copy_to, work->copy_from, work->copy_bytes);
    if (work->reduction.count > 0)
        reduce_all(work);
    return THORRING_OK;
}

static thorring_status poll_ticket(struct device *device, unsigned ticket, struct error *error)
{
    (void)device, (void)ticket, (void)error;
    return THORRING_OK;
}

struct device *cpu_device(void)
{
    static const struct device_ops ops = {.submit = submit, .poll = poll_ticket};
    static struct device device = {&ops};
    return &device;
}
