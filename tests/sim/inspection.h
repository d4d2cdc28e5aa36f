/* Lets a C or C++ test inspect the simulated CUDA runtime. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Counts the streams, events and allocations that have not been destroyed. */
size_t sim_cuda_live_objects(void);
/* Counts this process's calls of a runtime function, or of all functions if `function` is NULL. */
size_t sim_cuda_calls(const char *function);
bool sim_cuda_has_context(int device);

#ifdef __cplusplus
}
#endif
