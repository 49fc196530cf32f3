/* The copy kernels. Row y of a grid copies job y, and its blocks share the bytes. */
#include "cuda/kernels.h"

namespace
{

constexpr unsigned UNROLL = 4;
constexpr unsigned PUBLISH_POLLS = 1U << 26; /* tens of seconds */

template <typename Word> __device__ void copy_words(const fy_job_t &job)
{
    const size_t thread = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    const size_t threads = gridDim.x * size_t{blockDim.x};
    const size_t head = min(size_t{job.bytes}, -reinterpret_cast<size_t>(job.to) % sizeof(Word));
    const size_t words = (job.bytes - head) / sizeof(Word);
    const size_t tail = head + words * sizeof(Word);
    Word *to = reinterpret_cast<Word *>(job.to + head);
    const Word *from = reinterpret_cast<const Word *>(job.from + head);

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
    if (thread < head)
        job.to[thread] = __ldcg(job.from + thread);
    if (tail + thread < job.bytes)
        job.to[tail + thread] = __ldcg(job.from + tail + thread);
}

/* Uses the widest word to which both sides can be aligned. */
__device__ void copy(const fy_job_t &job)
{
    const size_t skew = reinterpret_cast<size_t>(job.to) ^ reinterpret_cast<size_t>(job.from);
    if (skew % 16 == 0)
        copy_words<uint4>(job);
    else if (skew % 4 == 0)
        copy_words<unsigned>(job);
    else if (skew % 2 == 0)
        copy_words<unsigned short>(job);
    else
        copy_words<unsigned char>(job);
}

__device__ void fence(bool system)
{
    if (system)
        __threadfence_system();
    else
        __threadfence();
}

template <typename T> __device__ volatile T &shared_word(T &word)
{
    return const_cast<volatile T &>(word);
}

/* Neighbouring threads read neighbouring words, so that the bus carries few requests. */
__device__ void load_jobs(fy_job_t *to, const fy_job_t *from, unsigned count)
{
    if (threadIdx.x < count * (sizeof(fy_job_t) / sizeof(uint4)))
        reinterpret_cast<uint4 *>(to)[threadIdx.x] =
            __ldcv(reinterpret_cast<const uint4 *>(from) + threadIdx.x);
    __syncthreads();
}

/* The host withdraws a job and then looks at `arrived`; here it is the other way round, so at
 * least one side sees the other. */
__device__ void read_desk(const fy_launch_t &launch, fy_job_t *jobs)
{
    if (launch.announce) {
        if (threadIdx.x == 0) {
            shared_word(launch.desk->arrived) = launch.ticket;
            __threadfence_system();
        }
        __syncthreads();
    }
    load_jobs(jobs, launch.desk->jobs, launch.count);
}

/* Reads of host memory by different blocks queue up, and could see different verdicts. So the
 * first block to start reads for all. It is running, so the others do not wait long. */
__device__ void share_desk(const fy_launch_t &launch, fy_job_t *jobs)
{
    __shared__ bool first;
    fy_scratch_t *scratch = launch.scratch;
    if (threadIdx.x == 0) {
        first = atomicExch(&scratch->entered, launch.nonce) != launch.nonce;
        for (unsigned polls = 0; !first && shared_word(scratch->published) != launch.nonce; polls++)
            if (polls == PUBLISH_POLLS)
                __trap();
        if (!first)
            __threadfence();
    }
    __syncthreads();
    if (!first) {
        load_jobs(jobs, scratch->jobs, launch.count);
        return;
    }
    read_desk(launch, jobs);
    if (threadIdx.x < launch.count)
        scratch->jobs[threadIdx.x] = jobs[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) {
        scratch->left = 0;
        __threadfence();
        shared_word(scratch->published) = launch.nonce;
    }
}

/* True in the last block to get here, which leaves the scratch memory fit for another launch. */
__device__ bool leave_last(fy_scratch_t *scratch, unsigned blocks)
{
    if (atomicAdd(&scratch->left, 1) != blocks - 1)
        return false;
    scratch->entered = 0;
    scratch->published = 0;
    __threadfence();
    return true;
}

} // namespace

extern "C" __global__ void __launch_bounds__(FY_BLOCK_THREADS) ferry_serve(fy_launch_t launch)
{
    __shared__ alignas(16) fy_job_t jobs[FY_DESK_JOBS];
    const unsigned blocks = gridDim.x * gridDim.y;
    if (blocks == 1)
        read_desk(launch, jobs);
    else
        share_desk(launch, jobs);

    const fy_job_t job = jobs[blockIdx.y];
    const bool mine = job.ticket == launch.ticket;
    if (mine)
        copy(job);
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    if (mine)
        fence(job.remote);
    if (blocks == 1 || leave_last(launch.scratch, blocks))
        shared_word(launch.desk->finished) = launch.ticket + (jobs[0].ticket == launch.ticket);
}

/* `flag` is for a grid of one block; after a larger one the stream sets it. */
extern "C" __global__ void __launch_bounds__(FY_BLOCK_THREADS)
    ferry_run_one(fy_job_t job, uint32_t *flag, uint32_t value)
{
    copy(job);
    __syncthreads();
    if (flag && threadIdx.x == 0) {
        fence(job.remote);
        shared_word(*flag) = value;
    }
}

extern "C" __global__ void __launch_bounds__(FY_BLOCK_THREADS)
    ferry_run_many(const __grid_constant__ fy_job_list_t list)
{
    copy(list.jobs[blockIdx.y]);
}
