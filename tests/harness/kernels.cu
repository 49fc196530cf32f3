#include "kernels.h"

namespace
{

constexpr unsigned threads = 256;
constexpr size_t max_blocks = 2048;

__device__ unsigned unused_kernel_runs;
__device__ unsigned blocks_arrived;

unsigned blocks_for(size_t bytes)
{
    size_t blocks = bytes / (threads * 16) + 1;
    return static_cast<unsigned>(blocks < max_blocks ? blocks : max_blocks);
}

__device__ size_t first_byte()
{
    return static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ size_t stride()
{
    return static_cast<size_t>(gridDim.x) * blockDim.x;
}

__device__ uint64_t now_ns()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void paint(picture_t picture)
{
    for (size_t at = first_byte(); at < picture.total; at += stride())
        picture.base[at] = picture_byte(&picture, at);
}

// Blocks race for `mismatch`, which is host memory, so it names an early one if not the first.
__global__ void compare(picture_t picture, volatile uint64_t *mismatch)
{
    __shared__ unsigned long long first;
    if (threadIdx.x == 0)
        first = NO_MISMATCH;
    __syncthreads();
    for (size_t at = first_byte(); at < picture.total; at += stride()) {
        unsigned char found = picture.base[at];
        if (found != picture_byte(&picture, at)) {
            atomicMin(&first, static_cast<unsigned long long>(mismatch_code(at, found)));
            break;
        }
    }
    __syncthreads();
    if (threadIdx.x == 0 && first != NO_MISMATCH && first < *mismatch)
        *mismatch = first;
}

// The count of turns bounds the loop even if the timer should stand still.
__global__ void delay(uint64_t ns, const volatile uint64_t *released)
{
    uint64_t start = now_ns();
    for (uint64_t turn = 0; turn < ns && now_ns() - start < ns; turn++)
        if (released && *released)
            return;
}

__global__ void mark(volatile uint64_t *reached)
{
    *reached = 1;
    __threadfence_system();
}

// Every block waits for all the others, so they meet only if they are all resident at once.
__global__ void gather_blocks(uint64_t ns, volatile uint64_t *met)
{
    if (threadIdx.x == 0) {
        volatile unsigned *count = &blocks_arrived;
        uint64_t start = now_ns();
        atomicAdd(&blocks_arrived, 1);
        for (uint64_t turn = 0; turn < ns && now_ns() - start < ns && *count < gridDim.x; turn++)
            continue;
        if (*count < gridDim.x)
            *met = 0;
    }
    __syncthreads();
}

__global__ void begin_gathering(volatile uint64_t *met)
{
    blocks_arrived = 0;
    *met = 1;
}

// One block.
__global__ void paint_round(picture_t picture, const volatile rounds_t *rounds)
{
    __shared__ uint64_t round;
    if (threadIdx.x == 0)
        round = rounds->ended;
    __syncthreads();
    picture.seed += round;
    for (size_t at = first_byte(); at < picture.total; at += stride())
        picture.base[at] = picture_byte(&picture, at);
}

// One block.
__global__ void end_round(picture_t picture, volatile rounds_t *rounds)
{
    __shared__ uint64_t round;
    if (threadIdx.x == 0)
        round = rounds->ended;
    __syncthreads();
    picture.seed += round;
    bool bad = false;
    for (size_t at = first_byte(); at < picture.total; at += stride())
        bad |= picture.base[at] != picture_byte(&picture, at);
    bad = __syncthreads_or(bad);
    if (threadIdx.x == 0) {
        if (bad && rounds->first_bad == NO_MISMATCH)
            rounds->first_bad = round;
        rounds->ended = round + 1;
    }
}

__global__ void unused_kernel()
{
    unused_kernel_runs++;
}

} // namespace

void launch_paint(cudaStream_t stream, picture_t picture)
{
    paint<<<blocks_for(picture.total), threads, 0, stream>>>(picture);
}

void launch_compare(cudaStream_t stream, picture_t picture, uint64_t *mismatch)
{
    compare<<<blocks_for(picture.total), threads, 0, stream>>>(picture, mismatch);
}

void launch_delay(cudaStream_t stream, int64_t ms, const uint64_t *released)
{
    delay<<<1, 1, 0, stream>>>(static_cast<uint64_t>(ms) * 1000000, released);
}

void launch_mark(cudaStream_t stream, uint64_t *reached)
{
    mark<<<1, 1, 0, stream>>>(reached);
}

void launch_unused_kernel(cudaStream_t stream)
{
    unused_kernel<<<1, 1, 0, stream>>>();
}

cudaError_t launch_on_the_whole_gpu(cudaStream_t stream, uint64_t *met)
{
    int multiprocessors = 0, each = 0;
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, gather_blocks, threads, 0);
    begin_gathering<<<1, 1, 0, stream>>>(met);
    gather_blocks<<<multiprocessors * each, threads, 0, stream>>>(500000000, met);
    return cudaGetLastError();
}

cudaError_t launch_flood(cudaStream_t stream)
{
    constexpr int waves = 6;
    int multiprocessors = 0, each = 0;
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, delay, threads, 0);
    delay<<<waves * multiprocessors * each, threads, 0, stream>>>(4000000, nullptr);
    return cudaGetLastError();
}

void launch_paint_round(cudaStream_t stream, picture_t picture, const rounds_t *rounds)
{
    paint_round<<<1, threads, 0, stream>>>(picture, rounds);
}

void launch_end_round(cudaStream_t stream, picture_t picture, rounds_t *rounds)
{
    end_round<<<1, threads, 0, stream>>>(picture, rounds);
}
