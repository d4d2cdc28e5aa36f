/* The least-squares problem that `thorring train` solves. Kernels and the CPU share this code.
 *
 * Each eight parameters are a linear model of their own, with a true solution drawn from the seed.
 * A batch gives each model two samples, whose features are signs and whose labels are noisy. */
#pragma once

#include "program/values.h"

enum { MODEL_FEATURES = 8, MODEL_SAMPLES = 2 };

#define LEARNING_RATE 0x1p-5F
/* Losses are summed as whole numbers, so that their order does not matter. */
#define LOSS_UNITS 65536

struct model_step {
    void *parameters;
    void *gradient;
    uint64_t count;
    thorring_dtype dtype;
    uint64_t truth_key;
    uint64_t batch_key;
};

HOST_DEVICE float load_value(thorring_dtype dtype, const void *values, uint64_t index)
{
    return decode(dtype, is_half(dtype) ? ((const uint16_t *)values)[index]
                                        : ((const uint32_t *)values)[index]);
}

HOST_DEVICE void store_value(thorring_dtype dtype, void *values, uint64_t index, float value)
{
    if (is_half(dtype))
        ((uint16_t *)values)[index] = (uint16_t)encode(dtype, value);
    else
        ((uint32_t *)values)[index] = encode(dtype, value);
}

HOST_DEVICE float times_feature(float value, uint64_t draw, unsigned sample, unsigned feature)
{
    return value_of(bits_of(value) ^ (uint32_t)(draw >> (sample * MODEL_FEATURES + feature)) << 31);
}

HOST_DEVICE float signed_byte(uint64_t bytes, unsigned index)
{
    return (float)((int32_t)(bytes >> 8 * index & 0xFF) - 128);
}

/* Writes one model's gradient, and returns its loss: half the mean squared residual. */
HOST_DEVICE uint64_t model_learn(const struct model_step *model_step, thorring_dtype dtype,
                                 uint64_t model, unsigned features)
{
    const uint64_t first = model * MODEL_FEATURES;
    const uint64_t truth = scramble(model ^ model_step->truth_key);
    const uint64_t draw = scramble(model ^ model_step->batch_key);
    float residuals[MODEL_SAMPLES] = {signed_byte(draw, 4) / 512, signed_byte(draw, 5) / 512};
    for (unsigned i = 0; i < features; i++) {
        float miss =
            load_value(dtype, model_step->parameters, first + i) - signed_byte(truth, i) / 128;
        residuals[0] += times_feature(miss, draw, 0, i);
        residuals[1] += times_feature(miss, draw, 1, i);
    }
    for (unsigned i = 0; i < features; i++)
        store_value(
            dtype, model_step->gradient, first + i,
            (times_feature(residuals[0], draw, 0, i) + times_feature(residuals[1], draw, 1, i)) /
                2);
    const float loss = (residuals[0] * residuals[0] + residuals[1] * residuals[1]) / 4;
    return (uint32_t)((loss < 1024 ? loss : 1024) * LOSS_UNITS);
}

HOST_DEVICE unsigned model_features(const struct model_step *model_step, uint64_t model)
{
    return (unsigned)min_u64(model_step->count - model * MODEL_FEATURES, MODEL_FEATURES);
}

HOST_DEVICE void model_apply(const struct model_step *model_step, thorring_dtype dtype,
                             uint64_t index)
{
    store_value(dtype, model_step->parameters, index,
                load_value(dtype, model_step->parameters, index) -
                    LEARNING_RATE * load_value(dtype, model_step->gradient, index));
}
