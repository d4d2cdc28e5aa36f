/* Generates gradients and checks results on the CPU, with the arithmetic of program/values.h. The
 * work is done in runs of RUN_ELEMS elements, so that the compiler can vectorise it. */
#pragma once

#include "program/values.h"

/* Writes elements [first, first + count) of a rank's generated gradient to `values`. */
void generate_values(void *values, uint64_t first, uint64_t count, thorring_dtype dtype,
                     unsigned rank);

/* Every rank's input for the elements that are being checked. */
struct inputs {
    const char *values; /* rank r's input is at r * stride_bytes; NULL to generate it */
    uint64_t stride_bytes;
    uint64_t first; /* the index of the first element in the generated gradient */
};

/* Returns how many of the `count` elements of `results` are not the reduction of `inputs`. */
uint64_t count_wrong_values(const void *results, uint64_t count, struct inputs inputs,
                            const struct reference *reference);
