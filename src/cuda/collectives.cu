/* The kernels of collectives: a reduction by itself, and each kind of stream wait with an epilogue
 * (device/epilogue.h). */
#include "cuda/exchange_parts.h"
#include "cuda/mailbox_parts.h"
#include "cuda/reduce_parts.h"

namespace
{

__device__ unsigned thread_in(team_t team)
{
    return team.block * blockDim.x + threadIdx.x;
}

__device__ void copy_own(const fy_epilogue_t &epilogue, team_t team)
{
    if (epilogue.copy.bytes)
        copy<HELD_WORDS>(epilogue.copy, thread_in(team), team.blocks * blockDim.x);
}

__device__ bool run_joint(const fy_epilogue_t &epilogue, const fy_copy_desc_t *descs, uint32_t seq,
                          team_t team)
{
    if (!fy_epilogue_is_due(&epilogue, descs, seq))
        return false;
    if (epilogue.reduce.ranks)
        reduce(epilogue.reduce, descs, thread_in(team), team.blocks * blockDim.x);
    else
        copy_all(descs, epilogue.joint, seq, team);
    return true;
}

/* The work of a poll with an epilogue; see copies_t. */
struct epilogue_t {
    const fy_exchange_t &exchange;
    bool awaits_put;
    bool ran;

    __device__ void start(team_t team) const { copy_own(exchange.epilogue, team); }

    /* The put waits for nothing, and has usually run by now. */
    __device__ void admit()
    {
        const fy_launch_t &launch = exchange.poll;
        if (awaits_put && threadIdx.x == 0) {
#pragma unroll 1
            for (unsigned polls = 1; !is_stamped(launch, shared_word(launch.scratch->put)); polls++)
                if (polls % FOLLOWER_POLLS == 0 && shared_word(launch.mailbox->closed))
                    break;
            shared_word(launch.scratch->put) = 0;
        }
        awaits_put = false;
        __syncwarp();
    }

    __device__ bool run(const fy_copy_desc_t *descs, unsigned count, uint32_t seq, team_t team)
    {
        const unsigned joint = exchange.epilogue.joint;
        ran |= run_joint(exchange.epilogue, descs, seq, team);
        return count > joint && copy_all(descs + joint, count - joint, seq, team);
    }

    /* Other blocks may have seen more, so this one leaves no share to them. */
    __device__ void end() const
    {
        if (ran || !exchange.epilogue.reduce.seals)
            return;
        fill_with_nan(exchange.epilogue.reduce, threadIdx.x, blockDim.x);
        __syncthreads();
    }
};

/* The word is across the bus, so one thread of the block reads it. */
__device__ bool is_raised(const fy_alarm_t &alarm)
{
    return __syncthreads_or(threadIdx.x == 0 &&
                            *static_cast<const volatile uint64_t *>(alarm.word) == alarm.value);
}

} // namespace

extern "C" __global__ void __launch_bounds__(FY_EXCHANGE_THREADS)
    ferry_reduce_ranks(const __grid_constant__ fy_reduce_desc_t desc)
{
    const unsigned thread = thread_in({blockIdx.x, gridDim.x});
    if (desc.seals && is_raised(desc.alarm))
        fill_with_nan(desc, thread, gridDim.x * blockDim.x);
    else if (desc.ranks)
        reduce(desc, nullptr, thread, gridDim.x * blockDim.x);
}

extern "C" __global__ void __launch_bounds__(FY_EXCHANGE_THREADS)
    ferry_exchange_epilogue(const __grid_constant__ fy_exchange_t exchange)
{
    __shared__ alignas(16) fy_copy_desc_t descs[FY_MAILBOX_DESCS];
    __shared__ unsigned word;
    const unsigned puts = exchange.put.mailbox != nullptr;
    const bool overwrites = puts && exchange.epilogue.overwrites_put;
    if (blockIdx.x >= puts) {
        poll(exchange, {blockIdx.x - puts, gridDim.x - puts}, descs, &word,
             epilogue_t{exchange, overwrites, false});
        return;
    }
    put(exchange, descs, &word);
    if (overwrites && threadIdx.x == WARP)
        shared_word(exchange.poll.scratch->put) = stamped(exchange.poll, 0);
}

/* Every descriptor is joint. */
extern "C" __global__ void __launch_bounds__(FY_EXCHANGE_THREADS)
    ferry_mailbox_epilogue(fy_launch_t launch, const __grid_constant__ fy_epilogue_t epilogue)
{
    __shared__ alignas(16) fy_copy_desc_t descs[FY_MAILBOX_DESCS];
    const team_t team = {blockIdx.x, gridDim.x};
    if (team.blocks == 1)
        read_mailbox(launch, descs, launch.count);
    else if (team.block == 0 || !await_descs(launch, descs, 0, launch.count))
        publish_mailbox(launch, descs);
    copy_own(epilogue, team);
    bool ran = run_joint(epilogue, descs, launch.seq, team);
    __syncthreads();
    if (threadIdx.x >= WARP)
        return;
    if (threadIdx.x == 0)
        fence(false);
    if (team.blocks > 1 && !is_last_to_leave(launch, ran))
        return;
    if (!ran && epilogue.reduce.seals)
        fill_with_nan(epilogue.reduce, threadIdx.x, WARP);
    __syncwarp();
    if (threadIdx.x == 0)
        shared_word(launch.mailbox->finished) = launch.seq + ran;
}
