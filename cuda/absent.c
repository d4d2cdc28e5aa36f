/* Takes the place of the CUDA device in a build with no toolkit. */
#include "gpu.h"

thorring_status gpu_open(struct gpu **gpu, uint64_t patience_ns, struct error *error)
{
    (void)patience_ns;
    *gpu = NULL;
    return FAIL(error, THORRING_UNAVAILABLE,
                "this thorring was built without CUDA; put nvcc on the PATH and build it again");
}
