/* The copy kernels. Row y of a grid runs descriptor y, and its blocks share the bytes. */
#include "cuda/kernels.h"
#include "device/layout.h"

namespace
{

constexpr unsigned UNROLL = 4;
constexpr unsigned WARP_RUN = 128;
constexpr unsigned DESC_WORDS = sizeof(fy_copy_desc_t) / sizeof(unsigned);
constexpr unsigned IDLE_BLOCK = 1U << 16;    /* in the count of blocks, which are fewer than this */
constexpr unsigned PUBLISH_POLLS = 1U << 12; /* about a millisecond, which a busy bus stays under */

/* `threads` threads share the bytes, and this is number `thread` of them. */
template <typename Word>
__device__ void copy_words(char *target, const char *source, size_t bytes, unsigned thread,
                           unsigned threads)
{
    const size_t head = min(bytes, -reinterpret_cast<size_t>(target) % sizeof(Word));
    const size_t words = (bytes - head) / sizeof(Word);
    Word *to = reinterpret_cast<Word *>(target + head);
    const Word *from = reinterpret_cast<const Word *>(source + head);

#pragma unroll 1
    for (size_t first = thread; first < words; first += UNROLL * threads) {
        Word held[UNROLL];
#pragma unroll
        for (unsigned i = 0; i < UNROLL; i++)
            if (first + i * threads < words)
                held[i] = __ldcg(from + first + i * threads);
#pragma unroll
        for (unsigned i = 0; i < UNROLL; i++)
            if (first + i * threads < words)
                __stcg(to + first + i * threads, held[i]);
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
__device__ __noinline__ void copy_any(char *to, const char *from, size_t bytes)
{
    copy_run(to, from, bytes, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

__device__ uint64_t usual_run(const char *side, bool scattered)
{
    return scattered ? reinterpret_cast<const fy_layout_t *>(side)->width : UINT64_MAX;
}

/* Each warp, or each thread if the runs are short, finds its share once and then walks along. */
__device__ __noinline__ void copy_scattered(const fy_copy_desc_t *desc)
{
    const bool to_layout = desc->scattered & FY_TO_LAYOUT;
    const bool from_layout = desc->scattered & FY_FROM_LAYOUT;
    const bool by_warp =
        min(usual_run(desc->to, to_layout), usual_run(desc->from, from_layout)) >= WARP_RUN;
    const unsigned threads = by_warp ? warpSize : 1;
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    const uint64_t grain = threads * sizeof(uint4);
    const uint64_t round = uint64_t{gridDim.x} * blockDim.x * sizeof(uint4);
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

/* The usual small copy is aligned, and has at most two words for each thread. */
__device__ void copy(const fy_copy_desc_t &desc)
{
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned threads = gridDim.x * blockDim.x;
    const size_t bits =
        reinterpret_cast<size_t>(desc.to) | reinterpret_cast<size_t>(desc.from) | desc.bytes;
    if (__builtin_expect(desc.scattered || bits % sizeof(uint4) ||
                             desc.bytes > 2 * sizeof(uint4) * threads,
                         0)) {
        if (desc.scattered)
            copy_scattered(&desc);
        else
            copy_any(desc.to, desc.from, desc.bytes);
        return;
    }
    const unsigned words = static_cast<unsigned>(desc.bytes / sizeof(uint4));
    uint4 *to = reinterpret_cast<uint4 *>(desc.to) + thread;
    const uint4 *from = reinterpret_cast<const uint4 *>(desc.from) + thread;
    uint4 held[2];
    for (unsigned i = 0; i < 2; i++)
        if (thread + i * threads < words)
            held[i] = __ldcg(from + i * threads);
    for (unsigned i = 0; i < 2; i++)
        if (thread + i * threads < words)
            __stcg(to + i * threads, held[i]);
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

/* Neighbouring threads read neighbouring words, so that the bus carries few requests. */
__device__ void load_descs(fy_copy_desc_t *to, const fy_copy_desc_t *from, unsigned count)
{
    if (threadIdx.x < count * (sizeof(fy_copy_desc_t) / sizeof(uint4)))
        reinterpret_cast<uint4 *>(to)[threadIdx.x] =
            __ldcv(reinterpret_cast<const uint4 *>(from) + threadIdx.x);
    __syncthreads();
}

/* The host withdraws a descriptor and then looks at `arrived`; here it is the other way round, so
 * at least one side sees the other. */
__device__ void read_mailbox(const fy_launch_t &launch, fy_copy_desc_t *descs, unsigned count)
{
    if (__builtin_expect(launch.announce, 0)) {
        if (threadIdx.x == 0) {
            shared_word(launch.mailbox->arrived) = launch.seq;
            __threadfence_system();
        }
        __syncthreads();
    }
    load_descs(descs, launch.mailbox->descs, count);
}

__device__ unsigned long long *words_of(const fy_launch_t &launch, unsigned desc)
{
    return launch.scratch->words + desc * DESC_WORDS;
}

__device__ unsigned long long stamped(const fy_launch_t &launch, unsigned value)
{
    return 1ULL * launch.stamp << 32 | value;
}

__device__ bool is_stamped(const fy_launch_t &launch, unsigned long long word)
{
    return word >> 32 == launch.stamp;
}

/* Unless this launch has done so. An unstamped count is zero, except at its first use, and only a
 * stamped one ever replaces it. */
__device__ void start_count(const fy_launch_t &launch)
{
    const unsigned long long found = atomicCAS(&launch.scratch->left, 0, stamped(launch, 0));
    if (__builtin_expect(found == 0, 1))
        return;
    if (!is_stamped(launch, found))
        atomicCAS(&launch.scratch->left, found, stamped(launch, 0));
    fence(false);
}

/* Reads the mailbox for all blocks. Several may do so, and can differ only in whether they saw a
 * descriptor withdrawn. The count of blocks is set up while the read is on the bus. */
__device__ void publish_mailbox(const fy_launch_t &launch, fy_copy_desc_t *descs)
{
    if (threadIdx.x == blockDim.x - 1)
        start_count(launch);
    read_mailbox(launch, descs, launch.count);
    const unsigned *plain = reinterpret_cast<const unsigned *>(descs);
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < launch.count * DESC_WORDS; i += blockDim.x)
        shared_word(launch.scratch->words[i]) = stamped(launch, plain[i]);
}

/* False if no block has published this row's descriptor in time. */
__device__ bool await_desc(const fy_launch_t &launch, fy_copy_desc_t *descs)
{
    bool found = true;
    if (threadIdx.x < DESC_WORDS) {
        const volatile unsigned long long *slot = words_of(launch, blockIdx.y) + threadIdx.x;
        unsigned long long word = *slot;
#pragma unroll 1
        for (unsigned polls = 0; !is_stamped(launch, word) && polls < PUBLISH_POLLS; polls++)
            word = *slot;
        found = is_stamped(launch, word);
        reinterpret_cast<unsigned *>(descs + blockIdx.y)[threadIdx.x] = static_cast<unsigned>(word);
    }
    return __syncthreads_and(found);
}

/* The first warp of each block calls it. The last one to do so reports, and wipes the stamps, since
 * the next launch may have the same. A copy that some block saw withdrawn counts as not made. */
__device__ void leave(const fy_launch_t &launch, bool ran)
{
    unsigned count = ran ? 1 : 1 + IDLE_BLOCK;
    if (threadIdx.x == 0)
        count += static_cast<unsigned>(atomicAdd(&launch.scratch->left, count));
    if (__shfl_sync(~0U, count, 0) % IDLE_BLOCK != gridDim.x * gridDim.y)
        return;
    if (threadIdx.x == 0)
        shared_word(launch.scratch->left) = 0;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < launch.count * DESC_WORDS; i += warpSize)
        shared_word(launch.scratch->words[i]) = 0;
    __syncwarp();
    if (threadIdx.x == 0)
        shared_word(launch.mailbox->finished) = launch.seq + (count < IDLE_BLOCK);
}

/* Reads of host memory by different blocks queue up, so one block reads for all. That is the first,
 * which usually starts first. CUDA does not promise it, so a block that has waited in vain reads
 * for all too, and none depends on another to finish. */
__device__ void copy_mailbox(const fy_launch_t &launch)
{
    __shared__ alignas(16) fy_copy_desc_t descs[FY_MAILBOX_DESCS];
    if ((blockIdx.x == 0 && blockIdx.y == 0) || !await_desc(launch, descs))
        publish_mailbox(launch, descs);

    const fy_copy_desc_t &desc = descs[blockIdx.y];
    const bool mine = desc.seq == launch.seq;
    if (mine)
        copy(desc);
    __syncthreads();
    if (threadIdx.x >= warpSize)
        return;
    if (threadIdx.x == 0)
        fence(mine && desc.remote);
    leave(launch, mine);
}

} // namespace

/* One block and one descriptor. */
extern "C" __global__ void __launch_bounds__(FY_BLOCK_THREADS)
    ferry_copy_mailbox_one(fy_launch_t launch)
{
    __shared__ alignas(16) fy_copy_desc_t desc;
    read_mailbox(launch, &desc, 1);
    const bool mine = desc.seq == launch.seq;
    if (mine)
        copy(desc);
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    if (mine)
        fence(desc.remote);
    shared_word(launch.mailbox->finished) = launch.seq + mine;
}

extern "C" __global__ void __launch_bounds__(FY_BLOCK_THREADS)
    ferry_copy_mailbox(fy_launch_t launch)
{
    copy_mailbox(launch);
}

/* `flag` is for a grid of one block; after a larger one the stream sets it. */
extern "C" __global__ void __launch_bounds__(FY_BLOCK_THREADS)
    ferry_copy_one(const __grid_constant__ fy_copy_desc_t desc, uint32_t *flag, uint32_t value)
{
    copy(desc);
    __syncthreads();
    if (flag && threadIdx.x == 0) {
        fence(desc.remote);
        shared_word(*flag) = value;
    }
}

extern "C" __global__ void __launch_bounds__(FY_BLOCK_THREADS)
    ferry_copy_many(const __grid_constant__ fy_desc_list_t list)
{
    copy(list.descs[blockIdx.y]);
}
