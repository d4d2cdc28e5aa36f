/* The few operations that the compiler's generic vectors do badly, for AVX2 and for NEON. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#elif defined(__aarch64__)
#include <arm_neon.h>
#define VECTOR_BYTES 16
#else
#error "thorring runs on x86-64 and arm64"
#endif

#define SIMD static inline __attribute__((always_inline))

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t integers __attribute__((vector_size(VECTOR_BYTES)));

/* A vector of half-width values, widened. */
struct float_pair {
    floats a, b;
};

#ifdef __x86_64__
SIMD bool any_set(integers mask)
{
    return _mm256_movemask_ps((__m256)mask) != 0;
}

SIMD struct float_pair widen_f16s(words halves)
{
    return (struct float_pair){_mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)halves)),
                               _mm256_cvtph_ps(_mm256_extracti128_si256((__m256i)halves, 1))};
}

SIMD words narrow_f16s(struct float_pair values)
{
    return (words)_mm256_set_m128i(_mm256_cvtps_ph(values.b, _MM_FROUND_TO_NEAREST_INT),
                                   _mm256_cvtps_ph(values.a, _MM_FROUND_TO_NEAREST_INT));
}
#else
SIMD bool any_set(integers mask)
{
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

SIMD struct float_pair widen_f16s(words halves)
{
    float16x8_t values = vreinterpretq_f16_u32((uint32x4_t)halves);
    return (struct float_pair){(floats)vcvt_f32_f16(vget_low_f16(values)),
                               (floats)vcvt_high_f32_f16(values)};
}

SIMD words narrow_f16s(struct float_pair values)
{
    return (words)vreinterpretq_u32_f16(
        vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)values.a), (float32x4_t)values.b));
}
#endif
