/* Included before each source file of cuda/, so that a host compiler can build its kernels and the
 * simulator can run them. */
#pragma once

#include "simulator.h"

#include <cstring>

#define blockIdx sim::block_index
#define threadIdx sim::thread_index
#define gridDim sim::grid_size
#define blockDim sim::block_size

inline void atomicAdd(unsigned long long *sum, unsigned long long value)
{
    *sum += value;
}

inline void atomicOr(unsigned *bits, unsigned value)
{
    *bits |= value;
}

/* Only one block runs at a time, so a static variable can serve as shared memory. */
#undef __shared__
#define __shared__ static
#define __syncthreads sim::await_block
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __shfl_xor_sync(mask, value, distance) \
    sim::share_in_warp(mask, value)[threadIdx.x % 32 ^ (distance)]
#define __shfl_up_sync(mask, value, distance) \
    sim::share_in_warp(mask,                  \
                       value)[threadIdx.x % 32 - (threadIdx.x % 32 < (distance) ? 0 : (distance))]
#define __ballot_sync sim_ballot

inline unsigned sim_ballot(unsigned mask, bool vote)
{
    const unsigned *votes = sim::share_in_warp(mask, vote);
    unsigned bits = 0;
    for (unsigned lane = 0; lane < 32; lane++)
        bits |= votes[lane] << lane;
    return bits;
}

/* Fibres are slow, so only the codec's kernels get them. Those are recognised by the member
 * `lengths` in their arguments. */
template <typename Arguments>
constexpr auto sim_cooperates(int) -> decltype(static_cast<void>(&Arguments::lengths), true)
{
    return true;
}

template <typename Arguments> constexpr bool sim_cooperates(long)
{
    return false;
}

template <typename Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments), dim3 grid, dim3 block, void **parameters,
                             size_t /* shared_bytes */, cudaStream_t stream)
{
    /* The simulator recognises pointers by their values, and uninitialised padding can look like a
     * pointer. */
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(static_cast<Arguments *>(parameters[0]));
#endif
    const char *bytes = static_cast<const char *>(parameters[0]);
    return sim::launch(
        [kernel](const void *copy) { kernel(*static_cast<const Arguments *>(copy)); }, grid, block,
        {bytes, bytes + sizeof(Arguments)}, sim_cooperates<Arguments>(0), stream);
}

template <typename Arguments>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, void (*kernel)(Arguments))
{
    return cudaFuncGetAttributes(attributes, reinterpret_cast<const void *>(kernel));
}
