/* Generates gradients, and computes the reference that results are checked against. The kernels and
 * the CPU share this code, but the engines use none of it, so that the check is independent. Every
 * branch is written so that a compiler can vectorise it. */
#pragma once

#include "base/base.h"
#include "thorring.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Values are generated in runs of this many elements, which share a random key and a scale. */
enum { RUN_ELEMS = 2048 };

struct run_key {
    uint32_t first;
    uint32_t second;
    float scale;
    uint32_t integer_scale;
};

/* Defines the correct result of a reduction. */
struct reference {
    thorring_dtype dtype;
    thorring_op op;
    unsigned world;
    unsigned first_rank; /* inputs are combined in ring order, starting at this rank */
    bool exact;          /* bit for bit, or else within a bound that allows any order */
    bool rounds_once;    /* rounded once at the end, instead of after each rank */
};

HOST_DEVICE float value_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

HOST_DEVICE uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

HOST_DEVICE bool is_half(thorring_dtype dtype)
{
    return dtype == THORRING_BF16 || dtype == THORRING_F16;
}

/* Converts the bits of a floating-point element to f32. */
HOST_DEVICE float decode(thorring_dtype dtype, uint32_t bits)
{
    if (dtype != THORRING_F16)
        return value_of(dtype == THORRING_BF16 ? bits << 16 : bits);
    uint32_t field = bits & 0x7FFF;
    uint32_t normal = (field << 13) + (field >= 0x7C00 ? 224U << 23 : 112U << 23);
    uint32_t subnormal = bits_of((float)(int32_t)field * 0x1p-24F);
    return value_of((field < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

/* Converts f32 to the bits of an element, rounding to nearest even. */
HOST_DEVICE uint32_t encode(thorring_dtype dtype, float value)
{
    uint32_t bits = bits_of(value);
    bool is_nan = value != value;
    if (dtype == THORRING_F32)
        return is_nan ? 0x7FFFFFFF : bits;
    if (dtype == THORRING_BF16)
        return is_nan ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    /* For f16: adding 2^13 times the value's power of two makes the hardware round the value to 11
     * significant bits. */
    float size = fabsf(value) < 65536.0F ? fabsf(value) : 65536.0F;
    uint32_t power = bits_of(size < 0x1p-14F ? 0x1p-14F : size) & 0x7F800000;
    float large = value_of(power + (13U << 23));
    uint32_t field = bits_of(size + large) - bits_of(large) + (((power >> 23) - 113) << 10);
    return is_nan ? 0x7FFF : field | (bits >> 16 & 0x8000);
}

/* The SplitMix64 hash. */
HOST_DEVICE uint64_t scramble(uint64_t x)
{
    x = (x + 1) * 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

/* As in a real gradient, the scale depends on the position and not on the rank. It varies by up to
 * 2^7 between stretches of 128 runs, and by up to 2 between runs. */
HOST_DEVICE struct run_key key_of_run(unsigned rank, uint64_t run)
{
    uint64_t key = scramble(run * THORRING_MAX_RANKS + rank);
    uint32_t local = (uint32_t)scramble(~run);
    uint32_t exponent = 100 + (uint32_t)(scramble(run / 128 | UINT64_C(1) << 62) & 7);
    struct run_key result = {(uint32_t)key, (uint32_t)(key >> 32),
                             value_of(exponent << 23 | (local & 0x7FFFFF)), 1 + (local >> 18)};
    return result;
}

/* Returns the bits of one element. The sum of four uniform numbers is roughly normally
 * distributed. */
HOST_DEVICE uint32_t generate_value(thorring_dtype dtype, struct run_key key, uint32_t within_run)
{
    uint32_t a = within_run * 0x9E3779B1U + key.first;
    a = (a ^ a >> 15) * 0x85EBCA6BU;
    a ^= a >> 13;
    uint32_t b = (a ^ key.second) * 0xC2B2AE35U;
    b ^= b >> 16;
    int32_t sample = (int32_t)((a & 0xFFFF) + (a >> 16) + (b & 0xFFFF) + (b >> 16)) - 2 * 0xFFFF;
    return dtype == THORRING_I32 ? (uint32_t)sample * key.integer_scale
                                 : encode(dtype, (float)sample * key.scale);
}

/* Returns an integer that sorts in the same order as the floats, with -0 below +0. */
HOST_DEVICE int32_t sort_key(float value)
{
    int32_t bits = (int32_t)bits_of(value);
    return bits < 0 ? bits ^ 0x7FFFFFFF : bits;
}

/* Extends a mean to one more rank. If that overflows, it is repeated with the values scaled down by
 * 2^9, which is enough for THORRING_MAX_RANKS. */
HOST_DEVICE float next_mean(float mean, float value, float ranks)
{
    float plain = (mean * (ranks - 1) + value) / ranks;
    float small = (mean * 0x1p-9F * (ranks - 1) + value * 0x1p-9F) / ranks;
    float rescaled = small * 0x1p9F;
    bool overflows = (fabsf(small) <= FLT_MAX) & (fabsf(rescaled) > FLT_MAX);
    rescaled = overflows ? copysignf(FLT_MAX, small) : rescaled;
    return fabsf(plain) <= FLT_MAX ? plain : rescaled;
}

/* Combines the exact result for `ranks` - 1 ranks with the next rank's input. */
HOST_DEVICE uint32_t fold_exact(thorring_dtype dtype, thorring_op op, uint32_t so_far,
                                uint32_t input, float ranks)
{
    if (dtype == THORRING_I32 && op == THORRING_SUM)
        return so_far + input;
    if (dtype == THORRING_I32)
        return ((int32_t)input > (int32_t)so_far) == (op == THORRING_MAX) ? input : so_far;
    float a = decode(dtype, so_far);
    float b = decode(dtype, input);
    if (op == THORRING_SUM || op == THORRING_AVG)
        return encode(dtype, op == THORRING_SUM ? a + b : next_mean(a, b, ranks));
    float winner = (sort_key(b) > sort_key(a)) == (op == THORRING_MAX) ? b : a;
    return encode(dtype, ((a != a) | (b != b)) ? a + b : winner);
}

/* Returns the type in which the inputs are combined. */
HOST_DEVICE thorring_dtype accumulator_type_of(const struct reference *reference)
{
    return reference->rounds_once && is_half(reference->dtype) ? THORRING_F32 : reference->dtype;
}

HOST_DEVICE uint32_t convert(thorring_dtype from, thorring_dtype to, uint32_t bits)
{
    return from == to ? bits : encode(to, decode(from, bits));
}

/* The reference for a result whose order of addition is unknown. `value` is the result in double
 * precision, and `size` is the sum of the inputs' magnitudes. */
struct estimate {
    double value;
    double size;
};

HOST_DEVICE bool is_min_or_max(thorring_op op)
{
    return op == THORRING_MIN || op == THORRING_MAX;
}

HOST_DEVICE struct estimate estimate_nothing(thorring_op op)
{
    struct estimate nothing = {is_min_or_max(op) ? NAN : 0.0, 0.0};
    return nothing;
}

/* fmin and fmax ignore a NaN, as NCCL's min and max do. */
HOST_DEVICE struct estimate fold_estimate(const struct reference *reference, struct estimate so_far,
                                          uint32_t input)
{
    double value = decode(reference->dtype, input);
    so_far.size += fabs(value);
    so_far.value = reference->op == THORRING_MIN   ? fmin(so_far.value, value)
                   : reference->op == THORRING_MAX ? fmax(so_far.value, value)
                                                   : so_far.value + value;
    return so_far;
}

/* Whether a result is within the rounding error that any order of addition allows. Each addition,
 * and each of an average's two scalings, can be off by half a unit in the last place of a partial
 * result. No partial result exceeds the sum of the inputs' magnitudes. */
HOST_DEVICE bool within_bound(const struct reference *reference, struct estimate estimate,
                              uint32_t result)
{
    thorring_dtype dtype = reference->dtype;
    double value = decode(dtype, result);
    if (is_min_or_max(reference->op))
        return value == estimate.value || (value != value && estimate.size != estimate.size);
    double rounding = dtype == THORRING_BF16 ? 0x1p-8 : dtype == THORRING_F16 ? 0x1p-11 : 0x1p-24;
    double largest = dtype == THORRING_F16 ? 65504.0 : FLT_MAX * (1 - rounding);
    double weight = reference->op == THORRING_AVG ? 1.0 / reference->world : 1.0;
    double size = estimate.size * weight;
    double bound = (reference->world + 2) * (rounding * size + decode(dtype, 1));
    if (!(fabs(value) <= DBL_MAX))
        return !(size + bound <= largest);
    return size <= DBL_MAX && fabs(value - estimate.value * weight) <= bound;
}

/* Integer results are always checked exactly, because they do not depend on the order. */
HOST_DEVICE bool needs_exact(const struct reference *reference)
{
    return reference->exact || reference->dtype == THORRING_I32;
}

HOST_DEVICE unsigned rank_at(const struct reference *reference, unsigned turn)
{
    return (reference->first_rank + turn) % reference->world;
}
