/* The copy kernels. Row y of a grid runs descriptor y, and its blocks share the bytes. */
#include "cuda/kernel_parts.h"

namespace
{

constexpr unsigned IDLE_BLOCK = 1U << 16;    /* in the count of blocks, which are fewer than this */
constexpr unsigned PUBLISH_POLLS = 1U << 12; /* about a millisecond, which a busy bus stays under */

__device__ void copy(const fy_copy_desc_t &desc)
{
    copy<2>(desc, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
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
