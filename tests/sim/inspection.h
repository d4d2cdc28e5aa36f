/* What a test in C or C++ can ask of the simulated CUDA runtime. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Streams, events and allocations. */
size_t sim_cuda_live_objects(void);
/* How often this process has called a function of the runtime, or with NULL any of them. */
size_t sim_cuda_calls(const char *function);
bool sim_cuda_has_context(int device);

#ifdef __cplusplus
}
#endif
