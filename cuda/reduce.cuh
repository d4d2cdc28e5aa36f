/* Launches the kernels of reduce.cu and codec.cu. */
#pragma once

#include "lib/device/device.h"

#include <cuda_runtime.h>

cudaError_t launch_reduction(const reduction &job, cudaStream_t stream);
/* Reduces the whole tiles of a compressed segment. The caller reduces the elements around them. */
cudaError_t launch_codec(const work &job, cudaStream_t stream);
/* CUDA loads a kernel at its first launch, which can block until the GPU is idle. These functions
 * load all kernels in advance, and fail if the build has no code for this GPU. */
cudaError_t load_reductions();
cudaError_t load_codecs();
