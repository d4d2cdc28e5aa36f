/* The definition of one hop of a reduction, shared by the kernels and the CPU. It holds only when
 * compiled without fused multiply-add and run without flush to zero. */
#pragma once

#include "base/base.h"
#include "thorring.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Every NaN result is written as one of these, so that all devices give the same bits. */
#define F32_NAN 0x7FFFFFFFU
#define HALF_NAN 0x7FFFU

HOST_DEVICE float f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

HOST_DEVICE uint32_t f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

HOST_DEVICE bool f32_is_finite(float value)
{
    return fabsf(value) <= FLT_MAX;
}

HOST_DEVICE bool f32_is_nan(float value)
{
    return value != value;
}

/* The mean of `hop` values, from the mean of the first `hop - 1` and the last. */
HOST_DEVICE float extend_mean(float mean, float value, float hop)
{
    float result = (mean * (hop - 1) + value) / hop;
    if (f32_is_finite(result))
        return result;
    /* The sum overflowed. Scaled down by twice the largest world size, finite inputs cannot. */
    const float down = 1.0F / (2 * THORRING_MAX_RANKS);
    result = (mean * down * (hop - 1) + value * down) / hop;
    if (!f32_is_finite(result))
        return result;
    return fminf(fmaxf(result * (2 * THORRING_MAX_RANKS), -FLT_MAX), FLT_MAX);
}

/* Combines `theirs`, the result of `hop - 1` ranks, with this rank's value. Min and max propagate a
 * NaN, and order -0 below +0. */
HOST_DEVICE float combine_floats(thorring_op op, float theirs, float mine, float hop)
{
    if (op == THORRING_SUM)
        return theirs + mine;
    if (op == THORRING_AVG)
        return extend_mean(theirs, mine, hop);
    if (f32_is_nan(theirs) || f32_is_nan(mine))
        return f32_from_bits(F32_NAN);
    if (theirs == mine)
        return f32_from_bits(op == THORRING_MIN ? f32_bits(theirs) | f32_bits(mine)
                                                : f32_bits(theirs) & f32_bits(mine));
    return (theirs < mine) == (op == THORRING_MIN) ? theirs : mine;
}

HOST_DEVICE uint32_t combine_integers(thorring_op op, uint32_t theirs, uint32_t mine)
{
    if (op == THORRING_SUM)
        return theirs + mine;
    return ((int32_t)theirs < (int32_t)mine) == (op == THORRING_MIN) ? theirs : mine;
}

HOST_DEVICE uint32_t f32_narrow(float value)
{
    return f32_is_nan(value) ? F32_NAN : f32_bits(value);
}
