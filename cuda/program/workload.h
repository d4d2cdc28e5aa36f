/* What the program itself does on the GPU, on the calling thread's device. Each call has finished
 * when it returns. */
#pragma once

#include "base/error.h"
#include "program/model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* For a watchdog on another thread: how long one of these calls has been waiting for the GPU, or 0.
 */
uint64_t workload_waited_ns(void);
/* Takes GPU `rank` modulo their number. Whatever is wrong is left for the library to explain. */
void workload_choose_gpu(int rank);
/* Either address may be host or device memory. */
thorring_status workload_copy(void *to, const void *from, uint64_t bytes, struct error *error);
/* The GPU's own cores copy, where cudaMemcpy may use a copy engine or the CPU. The addresses are
 * the GPU's, and they and `bytes` are multiples of 16. */
thorring_status workload_copy_by_kernel(void *to, const void *from, uint64_t bytes,
                                        struct error *error);
/* `values` is the start of thorring_alloc()'s memory. */
thorring_status workload_generate(void *values, uint64_t count, thorring_dtype dtype, unsigned rank,
                                  struct error *error);
/* Adds to `wrong` the elements of [first, first + count) that are not the generated gradients'
 * result. */
thorring_status workload_check(const void *values, uint64_t first, uint64_t count,
                               const struct standard *standard, uint64_t *wrong,
                               struct error *error);
/* Sets the parameters to zero. */
thorring_status workload_begin(const struct model_step *model_step, struct error *error);
/* Writes the gradient, and adds the models' losses to `loss`. */
thorring_status workload_learn(const struct model_step *model_step, uint64_t *loss,
                               struct error *error);
thorring_status workload_apply(const struct model_step *model_step, struct error *error);

#ifdef __cplusplus
}
#endif
