/* Replaces the program's kernels in a build without the CUDA toolkit. Such a build never has a
 * communicator on the CUDA device. */
#include "program/workload.h"

#define NO_CUDA FAIL(error, THORRING_UNAVAILABLE, "this thorring was built without CUDA")

uint64_t workload_waited_ns(void)
{
    return 0;
}

void workload_choose_gpu(int rank)
{
    (void)rank;
}

thorring_status workload_copy(void *to, const void *from, uint64_t bytes, struct error *error)
{
    (void)to, (void)from, (void)bytes;
    return NO_CUDA;
}

thorring_status workload_copy_by_kernel(void *to, const void *from, uint64_t bytes,
                                        struct error *error)
{
    return workload_copy(to, from, bytes, error);
}

thorring_status workload_generate(void *values, uint64_t count, thorring_dtype dtype, unsigned rank,
                                  struct error *error)
{
    (void)values, (void)count, (void)dtype, (void)rank;
    return NO_CUDA;
}

thorring_status workload_check(const void *values, uint64_t first, uint64_t count,
                               const struct reference *reference, uint64_t *wrong,
                               struct error *error)
{
    (void)values, (void)first, (void)count, (void)reference, (void)wrong;
    return NO_CUDA;
}

thorring_status workload_learn(const struct model_step *step, uint64_t *loss, struct error *error)
{
    (void)step, (void)loss;
    return NO_CUDA;
}

thorring_status workload_begin(const struct model_step *step, struct error *error)
{
    (void)step;
    return NO_CUDA;
}

thorring_status workload_apply(const struct model_step *step, struct error *error)
{
    (void)step;
    return NO_CUDA;
}
