/* The program's own GPU work: generating gradients, checking results and training. Each function
 * uses the calling thread's device, and waits for the work to finish. */
#pragma once

#include "base/error.h"
#include "program/model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns how long the current call has been waiting for the GPU, or 0 if none is waiting. A
 * watchdog calls this from another thread. */
uint64_t workload_waited_ns(void);
/* Selects GPU number `rank` modulo the number of GPUs. Errors are ignored, because the library
 * reports them when it opens the device. */
void workload_choose_gpu(int rank);
/* Either address may be host or device memory. */
thorring_status workload_copy(void *to, const void *from, uint64_t bytes, struct error *error);
/* Copies with a kernel, whereas cudaMemcpy may use a copy engine or the CPU. Both addresses must be
 * device addresses. They and `bytes` must be multiples of 16. */
thorring_status workload_copy_by_kernel(void *to, const void *from, uint64_t bytes,
                                        struct error *error);
/* Writes a rank's generated gradient. `values` must be a pointer that thorring_alloc() returned. */
thorring_status workload_generate(void *values, uint64_t count, thorring_dtype dtype, unsigned rank,
                                  struct error *error);
/* Checks elements [first, first + count) against the reduction of the generated gradients, and adds
 * the number of wrong elements to `*wrong`. */
thorring_status workload_check(const void *values, uint64_t first, uint64_t count,
                               const struct reference *reference, uint64_t *wrong,
                               struct error *error);
/* Sets the parameters to zero. */
thorring_status workload_begin(const struct model_step *step, struct error *error);
/* Writes the gradient, and adds the models' losses to `loss`. */
thorring_status workload_learn(const struct model_step *step, uint64_t *loss, struct error *error);
thorring_status workload_apply(const struct model_step *step, struct error *error);

#ifdef __cplusplus
}
#endif
