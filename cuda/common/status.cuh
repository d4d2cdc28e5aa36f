/* Converts CUDA's errors to thorring statuses, for both the library and the program. */
#pragma once

#include "base/error.h"

#include <cuda_runtime.h>

inline thorring_status status_from_cuda(cudaError_t result, const char *call, error *failure)
{
    if (result == cudaSuccess)
        return THORRING_OK;
    if (result == cudaErrorNotReady)
        return THORRING_IN_PROGRESS;
    return FAIL(failure,
                result == cudaErrorMemoryAllocation ? THORRING_NO_MEMORY : THORRING_CUDA_ERROR,
                "%s: %s", call, cudaGetErrorString(result));
}

/* Calls a CUDA function. An error is described in the variable `failure`, which must be in
 * scope. */
#define CUDA(function, ...) status_from_cuda(function(__VA_ARGS__), #function, failure)
