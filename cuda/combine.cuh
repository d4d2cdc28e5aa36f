/* The arithmetic of the reduction kernels. A pack is the PACK_BYTES that a thread loads at once. */
#pragma once

#include "lib/device/arithmetic.h"
#include "lib/device/device.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#define ON_GPU __device__ __forceinline__

#ifdef __CUDACC__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif

template <thorring_dtype Type>
constexpr unsigned ELEMENT_BYTES = Type == THORRING_BF16 || Type == THORRING_F16 ? 2 : 4;

/* Converts an element to f32. An integer is not converted: the float only carries its bits. */
template <thorring_dtype Type> ON_GPU float widen(uint32_t bits)
{
    if (Type == THORRING_F16)
        return __half2float(__ushort_as_half((unsigned short)bits));
    return f32_from_bits(Type == THORRING_BF16 ? bits << 16 : bits);
}

template <thorring_dtype Type> ON_GPU uint32_t narrow(float value)
{
    if (ELEMENT_BYTES<Type> == 4)
        return Type == THORRING_I32 ? f32_bits(value) : f32_narrow(value);
    uint32_t bits = Type == THORRING_F16 ? __half_as_ushort(__float2half_rn(value))
                                         : __bfloat16_as_ushort(__float2bfloat16_rn(value));
    return f32_is_nan(value) ? HALF_NAN : bits;
}

template <thorring_dtype Type>
ON_GPU float combine(thorring_op op, float so_far, uint32_t next, float hop)
{
    if (Type == THORRING_I32)
        return f32_from_bits(combine_integers(op, f32_bits(so_far), next));
    return combine_floats(op, so_far, widen<Type>(next), hop);
}

ON_GPU uint32_t word_of(const uint4 &pack, unsigned index)
{
    return index == 0 ? pack.x : index == 1 ? pack.y : index == 2 ? pack.z : pack.w;
}

/* The running result for one pack, kept in registers as f32. */
template <thorring_dtype Type> struct Accumulator {
    static constexpr unsigned COUNT = PACK_BYTES / ELEMENT_BYTES<Type>;
    float values[COUNT];

    static ON_GPU uint32_t element(const uint4 &pack, unsigned i)
    {
        return COUNT == 4 ? word_of(pack, i) : word_of(pack, i / 2) >> i % 2 * 16;
    }

    explicit ON_GPU Accumulator(const uint4 &first)
    {
        UNROLLED
        for (unsigned i = 0; i < COUNT; i++)
            values[i] = widen<Type>(element(first, i));
    }

    ON_GPU void add(thorring_op op, const uint4 &next, float hop)
    {
        UNROLLED
        for (unsigned i = 0; i < COUNT; i++)
            values[i] = combine<Type>(op, values[i], element(next, i), hop);
    }

    ON_GPU uint32_t word(unsigned i) const
    {
        return COUNT == 4 ? narrow<Type>(values[i])
                          : narrow<Type>(values[2 * i % COUNT]) |
                                narrow<Type>(values[(2 * i + 1) % COUNT]) << 16;
    }

    ON_GPU uint4 rounded() const
    {
        return uint4{word(0), word(1), word(2), word(3)};
    }
};
