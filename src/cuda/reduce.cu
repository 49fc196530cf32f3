/* The kernel that reduces. One launch folds the arrays of all ranks, of any type. */
#include "device/reduce_math.h"

namespace
{

constexpr unsigned PACK_BYTES = 16;

template <ferry_type_t> struct Math;

#define DEFINE_MATH(name, element, wide, ...)                                                      \
    template <> struct Math<FERRY_##name> {                                                        \
        using Element = element;                                                                   \
        using Wide = wide;                                                                         \
        static __device__ Wide widen(Element value)                                                \
        {                                                                                          \
            return fy_widen_##name(value);                                                         \
        }                                                                                          \
        static __device__ Wide combine(Wide a, Wide b, ferry_reduction_t reduction)                \
        {                                                                                          \
            return fy_combine_##name(a, b, reduction);                                             \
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

/* Folds the packs of N elements from `start` up to `end`, shared out among the threads. */
template <class M, unsigned N>
__device__ void fold_packs(const fy_reduce_desc_t &fold, size_t start, size_t end)
{
    using P = Pack<typename M::Element, N>;
    size_t threads = size_t{gridDim.x} * blockDim.x;
    for (size_t at = start + size_t{blockIdx.x} * blockDim.x + threadIdx.x; at < end;
         at += threads) {
        typename M::Wide partial[N];
        P pack = reinterpret_cast<const P *>(fy_fold_source(&fold, 0))[at];
        for (unsigned i = 0; i < N; i++)
            partial[i] = M::widen(pack.items[i]);
#pragma unroll 1
        for (int rank = 1; rank < fold.ranks; rank++) {
            pack = reinterpret_cast<const P *>(fy_fold_source(&fold, rank))[at];
            for (unsigned i = 0; i < N; i++)
                partial[i] = M::combine(partial[i], M::widen(pack.items[i]), fold.reduction);
        }
        if (fold.reduction == FERRY_AVERAGE) {
            for (unsigned i = 0; i < N; i++)
                partial[i] /= static_cast<typename M::Wide>(fold.ranks);
        }
        for (unsigned i = 0; i < N; i++)
            pack.items[i] = M::narrow(partial[i]);
        reinterpret_cast<P *>(fold.to)[at] = pack;
    }
}

template <class M> __device__ void fold_all(const fy_reduce_desc_t &fold)
{
    constexpr unsigned N = PACK_BYTES / sizeof(typename M::Element);
    size_t addresses = reinterpret_cast<size_t>(fold.to) | reinterpret_cast<size_t>(fold.own) |
                       reinterpret_cast<size_t>(fold.others) | fold.stride;
    size_t packs = addresses % PACK_BYTES ? 0 : fold.count / N;
    fold_packs<M, N>(fold, 0, packs);
    fold_packs<M, 1>(fold, packs * N, fold.count);
}

} // namespace

#define FOLD_CASE(name, ...)                                                                       \
    case FERRY_##name:                                                                             \
        return fold_all<Math<FERRY_##name>>(fold);

extern "C" __global__ void ferry_fold(const fy_reduce_desc_t fold)
{
    switch (fold.type) {
        FY_TYPES(FOLD_CASE)
    }
}
