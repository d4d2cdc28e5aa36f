/* Replaces the CUDA device in a build without the CUDA toolkit. */
#include "gpu.h"

thorring_status gpu_open(struct gpu **gpu, uint64_t timeout_ns, struct error *error)
{
    (void)timeout_ns;
    *gpu = NULL;
    return FAIL(error, THORRING_UNAVAILABLE,
                "this thorring was built without CUDA; put nvcc on the PATH and build it again");
}
