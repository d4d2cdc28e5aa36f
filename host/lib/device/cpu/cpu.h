/* The CPU device. It finishes work before `submit` returns. */
#pragma once

#include "lib/device/device.h"

struct device *cpu_device(void);

/* With vector instructions where the processor has them. */
void cpu_reduce(const struct reduction *reduction);
/* Elements [first, end), one at a time. */
void cpu_reduce_scalar(const struct reduction *reduction, uint64_t first, uint64_t end);
/* Returns the length. `out` may be `tile`. */
uint16_t cpu_pack_tile(void *out, const void *tile, size_t element_bytes);
/* In place. False if it makes no sense. */
bool cpu_unpack_tile(void *tile, size_t length, size_t element_bytes);
/* AVX2 with F16C on x86-64, NEON on arm64. */
void cpu_reduce_vectors(const struct reduction *reduction);
