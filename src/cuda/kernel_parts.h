/* What the kernels share: copying by whole warps, fences, and the stamps in scratch memory. */
#ifndef FERRY_CUDA_KERNEL_PARTS_H
#define FERRY_CUDA_KERNEL_PARTS_H

#include "cuda/kernels.h"
#include "device/layout.h"

namespace
{

constexpr unsigned UNROLL = 4;
constexpr unsigned WARP_RUN = 128;
constexpr unsigned DESC_WORDS = sizeof(fy_copy_desc_t) / sizeof(unsigned);

/* `threads` threads share the bytes, and this is number `thread` of them. */
template <typename Word>
__device__ void copy_words(char *target, const char *source, size_t bytes, unsigned thread,
                           unsigned threads)
{
    const size_t head = min(bytes, -reinterpret_cast<size_t>(target) % sizeof(Word));
    const size_t words = (bytes - head) / sizeof(Word);
    Word *to = reinterpret_cast<Word *>(target + head);
    const Word *from = reinterpret_cast<const Word *>(source + head);

    /* A warp takes UNROLL neighbouring runs of words. */
    const unsigned lanes = min(threads, 32U);
    const unsigned lane = thread & (lanes - 1);

#pragma unroll 1
    for (size_t first = size_t{thread - lane} * UNROLL + lane; first < words;
         first += size_t{UNROLL} * threads) {
        Word held[UNROLL] = {};
#pragma unroll
        for (unsigned i = 0; i < UNROLL; i++)
            if (first + i * lanes < words)
                held[i] = __ldcg(from + first + i * lanes);
#pragma unroll
        for (unsigned i = 0; i < UNROLL; i++)
            if (first + i * lanes < words)
                __stcg(to + first + i * lanes, held[i]);
    }
#pragma unroll 1
    for (size_t odd = thread; odd < bytes - words * sizeof(Word); odd += threads) {
        const size_t at = odd < head ? odd : odd + words * sizeof(Word);
        target[at] = __ldcg(source + at);
    }
}

/* Uses the widest word to which both sides can be aligned, and that a short run is made of. */
__device__ void copy_run(char *to, const char *from, size_t bytes, unsigned thread,
                         unsigned threads)
{
    size_t skew = reinterpret_cast<size_t>(to) ^ reinterpret_cast<size_t>(from);
    if (threads == 1)
        skew |= reinterpret_cast<size_t>(to) | bytes;
    if (skew % 16 == 0)
        copy_words<uint4>(to, from, bytes, thread, threads);
    else if (skew % 4 == 0)
        copy_words<unsigned>(to, from, bytes, thread, threads);
    else if (skew % 2 == 0)
        copy_words<unsigned short>(to, from, bytes, thread, threads);
    else
        copy_words<unsigned char>(to, from, bytes, thread, threads);
}

/* These two are kept out of line because a kernel starts with a cold instruction cache, where every
 * jump costs as much as a load. */
__device__ __noinline__ void copy_any(char *to, const char *from, size_t bytes, unsigned thread,
                                      unsigned threads)
{
    copy_run(to, from, bytes, thread, threads);
}

__device__ uint64_t usual_run(const char *side, bool scattered)
{
    return scattered ? reinterpret_cast<const fy_layout_t *>(side)->width : UINT64_MAX;
}

/* Each warp, or each thread if the runs are short, finds its share once and then walks along. */
__device__ __noinline__ void copy_scattered(const fy_copy_desc_t *desc, unsigned thread,
                                            unsigned all)
{
    const bool to_layout = desc->scattered & FY_TO_LAYOUT;
    const bool from_layout = desc->scattered & FY_FROM_LAYOUT;
    const bool by_warp =
        min(usual_run(desc->to, to_layout), usual_run(desc->from, from_layout)) >= WARP_RUN;
    const unsigned threads = by_warp ? warpSize : 1;
    const uint64_t grain = threads * sizeof(uint4);
    const uint64_t round = uint64_t{all} * sizeof(uint4);
    const uint64_t share = (desc->bytes + round - 1) / round * grain;
    uint64_t done = thread / threads * share;
    const uint64_t end = min(done + share, desc->bytes);
    if (done >= end)
        return;
    fy_cursor_t to = fy_cursor_at(desc->to, to_layout, desc->offset, done);
    fy_cursor_t from = fy_cursor_at(desc->from, from_layout, desc->offset, done);
    for (uint64_t run = 0; done < end; done += run) { /* no run is empty */
        run = fy_cursors_next(desc, &to, &from, run, done, end);
        copy_run(to.at, from.at, run, thread % threads, threads);
    }
}

/* The usual small copy is aligned, and has at most `Words` words for each thread. */
template <unsigned Words>
__device__ void copy(const fy_copy_desc_t &desc, unsigned thread, unsigned threads)
{
    const size_t bits =
        reinterpret_cast<size_t>(desc.to) | reinterpret_cast<size_t>(desc.from) | desc.bytes;
    if (__builtin_expect(desc.scattered || bits % sizeof(uint4) ||
                             desc.bytes > Words * sizeof(uint4) * threads,
                         0)) {
        if (desc.scattered)
            copy_scattered(&desc, thread, threads);
        else
            copy_any(desc.to, desc.from, desc.bytes, thread, threads);
        return;
    }
    const unsigned words = static_cast<unsigned>(desc.bytes / sizeof(uint4));
    uint4 *to = reinterpret_cast<uint4 *>(desc.to) + thread;
    const uint4 *from = reinterpret_cast<const uint4 *>(desc.from) + thread;
    uint4 held[Words] = {};
    for (unsigned i = 0; i < Words; i++)
        if (thread + i * threads < words)
            held[i] = __ldcg(from + i * threads);
    for (unsigned i = 0; i < Words; i++)
        if (thread + i * threads < words)
            __stcg(to + i * threads, held[i]);
}

/* The kernel may start while the one before it is ending. */
__device__ void await_predecessor()
{
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
}

/* Orders the block's copy before a flag, which takes less than __threadfence does. */
__device__ void fence(bool system)
{
    if (system)
        asm volatile("fence.acq_rel.sys;" ::: "memory");
    else
        asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

template <typename T> __device__ volatile T &shared_word(T &word)
{
    return const_cast<volatile T &>(word);
}

__device__ unsigned long long stamped(const fy_launch_t &launch, unsigned value)
{
    return 1ULL * launch.stamp << 32 | value;
}

__device__ bool is_stamped(const fy_launch_t &launch, unsigned long long word)
{
    return word >> 32 == launch.stamp;
}

/* Starts the count at `first`, unless this launch has started it, and returns it. An unstamped
 * count is zero, except at its first use, and only a stamped one ever replaces it. */
__device__ unsigned start_count(const fy_launch_t &launch, unsigned first = 0)
{
    unsigned long long found = atomicCAS(&launch.scratch->left, 0, stamped(launch, first));
    if (__builtin_expect(found == 0, 1))
        return first;
    if (!is_stamped(launch, found))
        found = atomicCAS(&launch.scratch->left, found, stamped(launch, first));
    fence(false);
    return is_stamped(launch, found) ? static_cast<unsigned>(found) : first;
}

} // namespace

#endif
