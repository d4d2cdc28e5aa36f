/* Launches kernels, for both the library and the program. */
#pragma once

#include "base/base.h"

#include <cuda_runtime.h>

constexpr unsigned BLOCK_THREADS = 256;

/* Launches a kernel that takes one struct. Kernels loop with first_item() and item_stride(), so the
 * grid may have fewer threads than there are items. */
template <typename Arguments>
cudaError_t launch(void (*kernel)(Arguments), uint64_t items, Arguments arguments,
                   cudaStream_t stream)
{
    const uint64_t max_blocks = 1U << 20;
    dim3 grid((unsigned)min_u64(max_u64(divide_up(items, BLOCK_THREADS), 1), max_blocks));
    void *parameters[] = {&arguments};
    return cudaLaunchKernel(kernel, grid, dim3(BLOCK_THREADS), parameters, 0, stream);
}

static __device__ __forceinline__ uint64_t first_item()
{
    return (uint64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

static __device__ __forceinline__ uint64_t item_stride()
{
    return (uint64_t)gridDim.x * blockDim.x;
}
