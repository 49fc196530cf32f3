#include "late_block.h"

#include "cuda/exchange_parts.h"
#include "cuda/kernels.cu"

constexpr long long LONGEST_WAIT = 1LL << 33; /* in cycles: a few seconds */

static __device__ bool others_have_left(const fy_launch_t &launch)
{
    const unsigned long long left = shared_word(launch.scratch->left);
    return is_stamped(launch, left) && left % IDLE_BLOCK == gridDim.x * gridDim.y - 1;
}

static __global__ void copy_with_block_0_late(fy_launch_t launch, bool withdraw, uint32_t *was_last)
{
    if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) {
        const long long start = clock64();
        while (!others_have_left(launch) && clock64() - start < LONGEST_WAIT)
            __nanosleep(1000);
        *was_last = others_have_left(launch);
        if (withdraw)
            shared_word(launch.mailbox->descs[0].seq) = FY_NO_SEQ;
        __threadfence_system();
    }
    __syncthreads();
    copy_mailbox(launch);
}

cudaError_t launch_with_block_0_late(cudaStream_t stream, fy_launch_t launch, unsigned columns,
                                     bool withdraw, uint32_t *was_last)
{
    copy_with_block_0_late<<<dim3(columns, launch.count), 256, 0, stream>>>(launch, withdraw,
                                                                            was_last);
    return cudaGetLastError();
}

static __device__ bool followers_have_left(const fy_launch_t &launch)
{
    const unsigned long long left = shared_word(launch.scratch->left);
    return is_stamped(launch, left) && left % LEADERS_ROUND / EXITED_BLOCK == gridDim.x - 1;
}

static __global__ void poll_with_late_leader(const __grid_constant__ fy_exchange_t exchange,
                                             uint32_t *was_last)
{
    __shared__ alignas(16) fy_copy_desc_t descs[FY_MAILBOX_DESCS];
    __shared__ unsigned order;
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        const long long start = clock64();
        while (!followers_have_left(exchange.poll) && clock64() - start < LONGEST_WAIT)
            __nanosleep(1000);
        *was_last = followers_have_left(exchange.poll);
    }
    __syncthreads();
    poll(exchange, {blockIdx.x, gridDim.x}, descs, &order, copies_t{});
}

cudaError_t poll_with_block_0_late(cudaStream_t stream, fy_exchange_t exchange, unsigned blocks,
                                   uint32_t *was_last)
{
    poll_with_late_leader<<<blocks, 256, 0, stream>>>(exchange, was_last);
    return cudaGetLastError();
}
