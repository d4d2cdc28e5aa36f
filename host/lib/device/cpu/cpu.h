/* The CPU device. It finishes work before `submit` returns. */
#pragma once

#include "lib/device/device.h"

struct device *cpu_device(void);

/* Reduces with vector instructions if the processor has them. */
void cpu_reduce(const struct reduction *reduction);
/* Reduces the elements from `first` up to `end`, one at a time. */
void cpu_reduce_scalar(const struct reduction *reduction, uint64_t first, uint64_t end);
/* Packs a tile and returns its packed length. `out` may be `tile`. */
uint16_t cpu_pack_tile(void *out, const void *tile, size_t element_bytes);
/* Unpacks a tile in place. Returns false if the tile is malformed. */
bool cpu_unpack_tile(void *tile, size_t length, size_t element_bytes);
/* Needs AVX2 with F16C on x86-64, and uses NEON on arm64. */
void cpu_reduce_vectors(const struct reduction *reduction);
