/* Turns CUDA's errors into ours, for the library's code and the program's. */
#pragma once

#include "base/error.h"

#include <cuda_runtime.h>

inline thorring_status cuda_outcome(cudaError_t result, const char *call, error *failure)
{
    if (result == cudaSuccess)
        return THORRING_OK;
    if (result == cudaErrorNotReady)
        return THORRING_IN_PROGRESS;
    return FAIL(failure,
                result == cudaErrorMemoryAllocation ? THORRING_NO_MEMORY : THORRING_CUDA_ERROR,
                "%s: %s", call, cudaGetErrorString(result));
}

/* Calls a CUDA function, and explains an error in the `failure` that is in scope. */
#define CUDA(function, ...) cuda_outcome(function(__VA_ARGS__), #function, failure)
