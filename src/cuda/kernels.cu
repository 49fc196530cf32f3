/* The copy kernels. Row y of a grid runs descriptor y, and its blocks share the bytes. */
#include "cuda/mailbox_parts.h"

namespace
{

__device__ void copy(const fy_copy_desc_t &desc)
{
    copy<2>(desc, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

__device__ void copy_mailbox(const fy_launch_t &launch)
{
    __shared__ alignas(16) fy_copy_desc_t descs[FY_MAILBOX_DESCS];
    if ((blockIdx.x == 0 && blockIdx.y == 0) || !await_descs(launch, descs, blockIdx.y, 1))
        publish_mailbox(launch, descs);

    const fy_copy_desc_t &desc = descs[blockIdx.y];
    bool ran = desc.seq == launch.seq;
    if (ran)
        copy(desc);
    __syncthreads();
    if (threadIdx.x >= warpSize)
        return;
    if (threadIdx.x == 0)
        fence(ran && desc.remote);
    if (is_last_to_leave(launch, ran) && threadIdx.x == 0)
        shared_word(launch.mailbox->finished) = launch.seq + ran;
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
