/* The kernel that reduces. One launch combines the arrays of all ranks, of any type. */
#include "device/reduce_math.h"

namespace
{

constexpr unsigned PACK_BYTES = 16;

template <ferry_type_t> struct Math;

#define FOLD_CASE(reduction, result, name)                                                         \
    case reduction:                                                                                \
        for (unsigned i = 0; i < N; i++)                                                           \
            partial[i] = fy_combine_##name(partial[i], next[i], reduction);                        \
        break;

#define DEFINE_MATH(name, element, wide, wrapping, to_wide, to_element, family)                    \
    template <> struct Math<FERRY_##name> {                                                        \
        using Element = element;                                                                   \
        using Wide = wide;                                                                         \
        static __device__ Wide widen(Element value)                                                \
        {                                                                                          \
            return fy_widen_##name(value);                                                         \
        }                                                                                          \
        template <unsigned N>                                                                      \
        static __device__ void fold(Wide (&partial)[N], const Wide (&next)[N],                     \
                                    ferry_reduction_t reduction)                                   \
        {                                                                                          \
            switch (reduction) {                                                                   \
                FY_##family##_COMBINERS(FOLD_CASE, wrapping, name) default                         \
                    : FOLD_CASE(FERRY_SUM, , name)                                                 \
            }                                                                                      \
        }                                                                                          \
        static __device__ Wide factor(fy_factor_t factor)                                          \
        {                                                                                          \
            return fy_factor_##name(factor);                                                       \
        }                                                                                          \
        static __device__ Element narrow(Wide value)                                               \
        {                                                                                          \
            return fy_narrow_##name(value);                                                        \
        }                                                                                          \
    };
FY_TYPES(DEFINE_MATH)

template <class Element, unsigned N> struct alignas(sizeof(Element) * N) Pack {
    Element items[N];
};

/* Reduces the packs of N elements from `start` up to `end`, shared out among the threads. */
template <class M, unsigned N>
__device__ void reduce_packs(const fy_reduce_desc_t &desc, size_t start, size_t end)
{
    using P = Pack<typename M::Element, N>;
    size_t threads = size_t{gridDim.x} * blockDim.x;
    for (size_t at = start + size_t{blockIdx.x} * blockDim.x + threadIdx.x; at < end;
         at += threads) {
        typename M::Wide partial[N], next[N];
        P pack = reinterpret_cast<const P *>(fy_reduce_source(&desc, 0))[at];
        for (unsigned i = 0; i < N; i++)
            partial[i] = M::widen(pack.items[i]);
#pragma unroll 1
        for (int rank = 1; rank < desc.ranks; rank++) {
            pack = reinterpret_cast<const P *>(fy_reduce_source(&desc, rank))[at];
            for (unsigned i = 0; i < N; i++)
                next[i] = M::widen(pack.items[i]);
            M::fold(partial, next, desc.reduction);
        }
        if (desc.reduction == FERRY_AVERAGE) {
            for (unsigned i = 0; i < N; i++)
                partial[i] /= static_cast<typename M::Wide>(desc.ranks);
        }
        if (desc.factor.applies) {
            typename M::Wide factor = M::factor(desc.factor);
            for (unsigned i = 0; i < N; i++)
                next[i] = factor;
            M::fold(partial, next, FERRY_PRODUCT);
        }
        for (unsigned i = 0; i < N; i++)
            pack.items[i] = M::narrow(partial[i]);
        reinterpret_cast<P *>(desc.to)[at] = pack;
    }
}

/* A network sets the pace of these, so they go an element at a time. */
template <class M> __device__ void reduce_with_carry(const fy_reduce_desc_t &desc)
{
    using Element = typename M::Element;
    using Wide = typename M::Wide;
    const fy_carry_t &carry = desc.carry;
    bool wide_carry = fy_carry_size(desc.type, desc.reduction) > sizeof(Element);
    const char *first = carry.ranks ? carry.from : fy_reduce_source(&desc, 0);
    size_t threads = size_t{gridDim.x} * blockDim.x;
    for (size_t at = size_t{blockIdx.x} * blockDim.x + threadIdx.x; at < desc.count;
         at += threads) {
        Wide partial[1] = {carry.ranks && wide_carry
                               ? reinterpret_cast<const Wide *>(first)[at]
                               : M::widen(reinterpret_cast<const Element *>(first)[at])};
#pragma unroll 1
        for (int rank = !carry.ranks; rank < desc.ranks; rank++) {
            const Element *input = reinterpret_cast<const Element *>(fy_reduce_source(&desc, rank));
            Wide next[1] = {M::widen(input[at])};
            M::fold(partial, next, desc.reduction);
        }
        if (desc.reduction == FERRY_AVERAGE && !carry.goes_on)
            partial[0] /= static_cast<Wide>(carry.ranks + desc.ranks);
        if (carry.goes_on && wide_carry)
            reinterpret_cast<Wide *>(desc.to)[at] = partial[0];
        else
            reinterpret_cast<Element *>(desc.to)[at] = M::narrow(partial[0]);
    }
}

template <class M> __device__ void reduce_all(const fy_reduce_desc_t &desc)
{
    if (desc.carry.ranks || desc.carry.goes_on)
        return reduce_with_carry<M>(desc);
    constexpr unsigned N = PACK_BYTES / sizeof(typename M::Element);
    size_t addresses = reinterpret_cast<size_t>(desc.to) | reinterpret_cast<size_t>(desc.own) |
                       reinterpret_cast<size_t>(desc.others) | desc.stride;
    size_t packs = addresses % PACK_BYTES ? 0 : desc.count / N;
    reduce_packs<M, N>(desc, 0, packs);
    reduce_packs<M, 1>(desc, packs * N, desc.count);
}

/* The word is across the bus, so one thread of the block reads it. */
__device__ bool is_raised(const fy_alarm_t &alarm)
{
    return __syncthreads_or(threadIdx.x == 0 &&
                            *static_cast<const volatile uint64_t *>(alarm.word) == alarm.value);
}

__device__ void fill_with_nan(const fy_reduce_desc_t &desc)
{
    size_t bytes = desc.count * fy_type_size(desc.type);
    size_t threads = size_t{gridDim.x} * blockDim.x;
    for (size_t at = size_t{blockIdx.x} * blockDim.x + threadIdx.x; at < bytes; at += threads)
        reinterpret_cast<unsigned char *>(desc.to)[at] = 0xff;
}

} // namespace

#define REDUCE_CASE(name, ...)                                                                     \
    case FERRY_##name:                                                                             \
        return reduce_all<Math<FERRY_##name>>(desc);

extern "C" __global__ void ferry_reduce_ranks(const fy_reduce_desc_t desc)
{
    if (desc.seals && is_raised(desc.alarm))
        return fill_with_nan(desc);
    if (!desc.ranks)
        return;
    switch (desc.type) {
        FY_TYPES(REDUCE_CASE)
    }
}
