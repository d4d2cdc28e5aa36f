/* The least-squares problem that `thorring train` solves. The kernels and the CPU share this code.
 *
 * Each group of eight parameters is a separate linear model, whose true solution is derived from
 * the seed. A batch gives each model two samples, with features of +1 or -1 and noisy labels. */
#pragma once

#include "program/values.h"

enum { MODEL_FEATURES = 8, MODEL_SAMPLES = 2 };

#define LEARNING_RATE 0x1p-5F
/* Losses are summed in fixed point, in units of 1 / LOSS_UNITS, so that the order of the additions
 * does not change the total. */
#define LOSS_UNITS 65536
/* A model's loss is clamped to this, so that it fits in 32 bits even if training diverges. */
#define MAX_LOSS 1024

struct model_step {
    void *parameters;
    void *gradient;
    uint64_t count;
    thorring_dtype dtype;
    uint64_t truth_key; /* seeds the true solution */
    uint64_t batch_key; /* seeds the samples of this step */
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

/* Multiplies by a feature of +1 or -1, which is one bit of `sample_bits`. */
HOST_DEVICE float times_feature(float value, uint64_t sample_bits, unsigned sample,
                                unsigned feature)
{
    return value_of(bits_of(value) ^ (uint32_t)(sample_bits >> (sample * MODEL_FEATURES + feature))
                                         << 31);
}

HOST_DEVICE float signed_byte(uint64_t bytes, unsigned index)
{
    return (float)((int32_t)(bytes >> 8 * index & 0xFF) - 128);
}

/* Writes one model's gradient, and returns its loss: half the mean squared residual. */
HOST_DEVICE uint64_t model_learn(const struct model_step *step, thorring_dtype dtype,
                                 uint64_t model, unsigned features)
{
    const uint64_t first = model * MODEL_FEATURES;
    const uint64_t truth = scramble(model ^ step->truth_key);
    const uint64_t sample_bits = scramble(model ^ step->batch_key);
    float residuals[MODEL_SAMPLES] = {signed_byte(sample_bits, 4) / 512,
                                      signed_byte(sample_bits, 5) / 512};
    for (unsigned i = 0; i < features; i++) {
        float deviation =
            load_value(dtype, step->parameters, first + i) - signed_byte(truth, i) / 128;
        residuals[0] += times_feature(deviation, sample_bits, 0, i);
        residuals[1] += times_feature(deviation, sample_bits, 1, i);
    }
    for (unsigned i = 0; i < features; i++)
        store_value(dtype, step->gradient, first + i,
                    (times_feature(residuals[0], sample_bits, 0, i) +
                     times_feature(residuals[1], sample_bits, 1, i)) /
                        2);
    const float loss = (residuals[0] * residuals[0] + residuals[1] * residuals[1]) / 4;
    return (uint32_t)((loss < MAX_LOSS ? loss : MAX_LOSS) * LOSS_UNITS);
}

/* The last model has fewer features if the count is not a multiple of MODEL_FEATURES. */
HOST_DEVICE unsigned model_features(const struct model_step *step, uint64_t model)
{
    return (unsigned)min_u64(step->count - model * MODEL_FEATURES, MODEL_FEATURES);
}

HOST_DEVICE void model_apply(const struct model_step *step, thorring_dtype dtype, uint64_t index)
{
    store_value(dtype, step->parameters, index,
                load_value(dtype, step->parameters, index) -
                    LEARNING_RATE * load_value(dtype, step->gradient, index));
}
