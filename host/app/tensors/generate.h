/* values.h on the CPU, a run at a time, so that it is done in vectors. */
#pragma once

#include "program/values.h"

/* `values` takes elements [first, first + count) of a rank's generated gradient. */
void runs_generate(void *values, uint64_t first, uint64_t count, thorring_dtype dtype,
                   unsigned rank);

/* Every rank's input for the elements that are being checked. */
struct inputs {
    const char *values; /* rank r's are at r * stride_bytes; NULL to generate them */
    uint64_t stride_bytes;
    uint64_t first; /* where the elements are in the generated gradient */
};

uint64_t runs_count_wrong(const void *results, uint64_t count, struct inputs inputs,
                          const struct standard *standard);
