/* The arithmetic of reductions. The CPU's loops and the kernel share it, so that both give the
 * same bits. */
#ifndef FERRY_DEVICE_REDUCE_MATH_H
#define FERRY_DEVICE_REDUCE_MATH_H

#include "device/reduce.h"

#include <string.h>

#ifdef __CUDACC__
#define FY_MATH __device__ inline
#else
#define FY_MATH static inline
#endif

FY_MATH const char *fy_reduce_source(const fy_reduce_desc_t *desc, int rank)
{
    int after = rank < desc->rank ? rank + desc->ranks - desc->rank : rank - desc->rank;
    return after ? desc->others + (size_t)(after - 1) * desc->stride : desc->own;
}

FY_MATH float fy_float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

FY_MATH uint32_t fy_bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Processors differ in the NaNs that they make, so a result has only one kind. */
FY_MATH float fy_to_float32(float value)
{
    uint32_t bits = fy_bits_of(value);
    return fy_float_of((bits & 0x7fffffff) > 0x7f800000 ? 0x7fc00000 : bits);
}

FY_MATH double fy_to_float64(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (bits << 1 > UINT64_C(0x7ff) << 53)
        bits = UINT64_C(0xfff) << 51;
    memcpy(&value, &bits, sizeof value);
    return value;
}

FY_MATH float fy_from_bfloat16(uint16_t bits)
{
    return fy_float_of((uint32_t)bits << 16);
}

/* Drops the `low` bits, rounding to the nearest and to even. */
FY_MATH uint32_t fy_round_off(uint32_t bits, int low)
{
    return (bits + (1U << (low - 1)) - 1 + (bits >> low & 1)) >> low;
}

FY_MATH uint16_t fy_to_bfloat16(float value)
{
    return (uint16_t)fy_round_off(fy_bits_of(fy_to_float32(value)), 16);
}

/* The exponent biases of fp16 and fp32 differ by 112. A subnormal counts units of 2^-24, and so
 * does the fraction of a float between 0.5 and 1. */
FY_MATH float fy_from_float16(uint16_t bits)
{
    uint32_t size = bits & 0x7fffU;
    uint32_t normal = (size << 13) + ((size < 0x7c00 ? 112U : 224U) << 23);
    uint32_t subnormal = fy_bits_of(fy_float_of(fy_bits_of(0.5F) + size) - 0.5F);
    return fy_float_of((bits & 0x8000U) << 16 | (size < 0x400 ? subnormal : normal));
}

FY_MATH uint16_t fy_to_float16(float value)
{
    uint32_t bits = fy_bits_of(value);
    uint32_t size = bits & 0x7fffffff;
    uint32_t normal = fy_round_off(size - (112U << 23), 13);
    uint32_t subnormal = fy_bits_of(fy_float_of(size) + 0.5F) - fy_bits_of(0.5F);
    uint32_t half = size < 113U << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return (uint16_t)(size > 0x7f800000 ? 0x7e00 : (bits >> 16 & 0x8000) | half);
}

/* X(name, element, accumulator, a type like it that may wrap around, widen, narrow) */
#define FY_TYPES(X)                                                                                \
    X(INT8, int8_t, int32_t, uint32_t, (int32_t), (int8_t))                                        \
    X(UINT8, uint8_t, uint32_t, uint32_t, (uint32_t), (uint8_t))                                   \
    X(INT32, int32_t, int64_t, uint64_t, (int64_t), (int32_t))                                     \
    X(UINT32, uint32_t, uint64_t, uint64_t, (uint64_t), (uint32_t))                                \
    X(INT64, int64_t, int64_t, uint64_t, (int64_t), (int64_t))                                     \
    X(UINT64, uint64_t, uint64_t, uint64_t, (uint64_t), (uint64_t))                                \
    X(FLOAT16, uint16_t, float, float, fy_from_float16, fy_to_float16)                             \
    X(BFLOAT16, uint16_t, float, float, fy_from_bfloat16, fy_to_bfloat16)                          \
    X(FLOAT32, float, float, float, (float), fy_to_float32)                                        \
    X(FLOAT64, double, double, double, (double), fy_to_float64)

/* Defines fy_widen_<name>, fy_combine_<name> and fy_narrow_<name>. */
#define FY_DEFINE_MATH(name, element, wide, wrapping, widen, narrow)                               \
    FY_MATH wide fy_widen_##name(element value)                                                    \
    {                                                                                              \
        return widen(value);                                                                       \
    }                                                                                              \
    FY_MATH wide fy_combine_##name(wide a, wide b, ferry_reduction_t reduction)                    \
    {                                                                                              \
        if (reduction == FERRY_MIN)                                                                \
            return b < a || b != b ? b : a;                                                        \
        if (reduction == FERRY_MAX)                                                                \
            return b > a || b != b ? b : a;                                                        \
        if (reduction == FERRY_PRODUCT)                                                            \
            return (wide)((wrapping)a * (wrapping)b);                                              \
        return (wide)((wrapping)a + (wrapping)b);                                                  \
    }                                                                                              \
    FY_MATH element fy_narrow_##name(wide value)                                                   \
    {                                                                                              \
        return narrow(value);                                                                      \
    }

FY_TYPES(FY_DEFINE_MATH)

#define FY_SIZE_CASE(name, element, ...)                                                           \
    case FERRY_##name:                                                                             \
        return sizeof(element);

/* Zero for an unknown type. */
FY_MATH size_t fy_type_size(ferry_type_t type)
{
    switch (type) {
        FY_TYPES(FY_SIZE_CASE) /* NOLINT(bugprone-branch-clone): types share sizes */
    }
    return 0;
}

#endif
