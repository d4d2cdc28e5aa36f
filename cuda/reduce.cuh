/* The reduction kernels. */
#pragma once

#include "lib/device/device.h"

#include <cuda_runtime.h>

cudaError_t launch_reduction(const reduction &job, cudaStream_t stream);
/* Does the whole tiles of the work's reduction. */
cudaError_t launch_codec(const work &job, cudaStream_t stream);
/* CUDA loads a kernel at its first launch, which can wait for the whole device. These load them all
 * now, and so also find a build that has no code for this GPU. */
cudaError_t load_reductions();
cudaError_t load_codecs();
