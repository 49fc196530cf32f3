/* The kernel that device/exchange.h describes. The put has the first block to itself. Of the blocks
 * that poll, only the leader reads the mailbox, and passes each order on in scratch memory. Their
 * number and their size are powers of two. If the wait is long and the copy is not, the leader
 * dismisses the others, whose multiprocessors the program can use. They also leave if the leader is
 * long in starting, since CUDA may start them first and have no room for it. */
#ifndef FERRY_CUDA_EXCHANGE_PARTS_H
#define FERRY_CUDA_EXCHANGE_PARTS_H

#include "cuda/kernel_parts.h"
#include "device/exchange.h"

namespace
{

constexpr unsigned WARP = 32;
constexpr unsigned ALL_LANES = ~0U;
constexpr unsigned DESC_QUADS = sizeof(fy_copy_desc_t) / sizeof(uint4);
constexpr unsigned SHORT_COPY = 32 << 10;
constexpr unsigned HELD_WORDS = 8;

/* Orders besides the host's. Every block finds out the first for itself. */
constexpr unsigned CLOSED = FY_ROUND_STEP;
constexpr unsigned DISMISSED = CLOSED + 1;
constexpr unsigned LINGER = CLOSED + 2; /* copy, and leave the rest to the leader */
constexpr long long PATIENT_CYCLES = 1 << 20;
constexpr uint64_t LONE_COPY = 2 << 20; /* takes one block a tenth of that time */

/* The count in scratch memory: blocks that have finished the round, whether the followers have left
 * before the leader came, the blocks that have exited, and the leader's last round. */
constexpr unsigned DESERTED = 1U << 7;
constexpr unsigned EXITED_BLOCK = 1U << 8;
constexpr unsigned LEADERS_ROUND = 1U << 16;

/* A look at the host hides a signal for a microsecond, so there are this many looks at the signals
 * between two of them. A follower looks at the host only to see whether it has given up. */
constexpr unsigned SIGNAL_POLLS = 128;
constexpr unsigned FOLLOWER_POLLS = 2048;
constexpr unsigned EAGER_POLLS = 256; /* after which a wait is long, and pauses between its looks */
constexpr unsigned PAUSE_NS = 500;

struct team_t {
    unsigned block, blocks;
};

__device__ unsigned long long acquire(const void *word)
{
    unsigned long long value;
    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

/* By one warp, with the reads of up to 32 descriptors on the bus at once. */
__device__ void load_descs(fy_copy_desc_t *descs, const fy_mailbox_t *mailbox, unsigned count)
{
    const uint4 *from = reinterpret_cast<const uint4 *>(mailbox->descs);
    const unsigned quads = count * DESC_QUADS;
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < quads; first += DESC_QUADS * WARP) {
        uint4 held[DESC_QUADS] = {};
#pragma unroll
        for (unsigned i = 0; i < DESC_QUADS; i++)
            if (first + i * WARP < quads)
                held[i] = __ldcv(from + first + i * WARP);
#pragma unroll
        for (unsigned i = 0; i < DESC_QUADS; i++)
            reinterpret_cast<uint4 *>(descs)[first + i * WARP] = held[i];
    }
    __syncwarp();
}

/* Groups of warps make the short copies side by side, and all of them share each long one. Returns
 * whether any went outside the device. */
__device__ bool copy_all(const fy_copy_desc_t *descs, unsigned count, uint32_t seq, team_t team)
{
    const unsigned threads = team.blocks * blockDim.x;
    const unsigned thread = team.block * blockDim.x + threadIdx.x;
    const unsigned split = min(32 - __clz(count - 1), __ffs(threads / WARP) - 1);
    const unsigned last_group = (1U << split) - 1;
    const unsigned member = (thread / WARP >> split) * WARP + thread % WARP;
    bool remote = false;
#pragma unroll 1
    for (unsigned i = 0; i < count; i++) {
        const fy_copy_desc_t &desc = descs[i];
        const bool whole = desc.bytes > SHORT_COPY;
        if (desc.seq != seq)
            continue;
        remote |= desc.remote;
        if (whole || ((i ^ thread / WARP) & last_group) == 0)
            copy<HELD_WORDS>(desc, whole ? thread : member, whole ? threads : threads >> split);
    }
    return remote;
}

/* ---- The put ---- */

__device__ fy_position_t load_position(const fy_position_t *position)
{
    const ulonglong2 words = __ldcv(reinterpret_cast<const ulonglong2 *>(position));
    return {words.x, words.y};
}

/* No wait of Ferry's lets its successor start early, so the guard is up to date at once. */
__device__ void put(const fy_exchange_t &exchange, fy_copy_desc_t *descs, unsigned *doubt)
{
    const fy_launch_t &launch = exchange.put;
    if (threadIdx.x < WARP) {
        if (threadIdx.x == 0)
            shared_word(launch.mailbox->started) = launch.seq;
        load_descs(descs, launch.mailbox, launch.count);
    } else if (threadIdx.x == WARP) {
        *doubt = static_cast<unsigned>(
            fy_put_doubt(load_position(exchange.guard), load_position(&launch.mailbox->position)));
    }
    await_predecessor();
    __syncthreads();
    const bool remote = copy_all(descs, launch.count, launch.seq, {0, 1});
    __syncthreads();
    if (threadIdx.x >= WARP)
        return;
    fence(remote);
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < launch.count; i += WARP)
        if (descs[i].seq == launch.seq)
            shared_word(*descs[i].signal) = descs[i].stamp + *doubt;
    __syncwarp();
    fence(remote);
    if (threadIdx.x == 0)
        shared_word(launch.mailbox->arrived) = launch.seq;
}

/* ---- Waiting for an order, all by a block's first warp ---- */

__device__ bool all_bear(const fy_copy_desc_t *descs, unsigned count, uint32_t seq)
{
    bool all = true;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < count; i += WARP)
        all &= descs[i].seq == seq;
    return __all_sync(ALL_LANES, all);
}

__device__ bool any_lingers(const fy_launch_t &round, const fy_copy_desc_t *descs)
{
    bool any = false;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < round.count; i += WARP)
        any |= descs[i].seq == round.seq && descs[i].lingers;
    return __any_sync(ALL_LANES, any);
}

/* Those of the descriptors that linger, or of the others. False if it is time to look at the host.
 */
__device__ bool await_signals(const fy_copy_desc_t *descs, unsigned count, bool lingering)
{
#pragma unroll 1
    for (unsigned polls = 0; polls < SIGNAL_POLLS; polls++) {
        bool all = true;
        bool ask_host = false;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < count; i += WARP) {
            const fy_copy_desc_t &desc = descs[i];
            if ((!desc.bytes && !desc.signal) || desc.lingers != lingering)
                continue;
            const uint64_t found = desc.signal ? acquire(desc.signal) - desc.stamp : FY_ASK_HOST;
            all &= found == 0;
            ask_host |= found == FY_ASK_HOST;
        }
        if (__all_sync(ALL_LANES, all))
            return true;
        if (__any_sync(ALL_LANES, ask_host))
            break;
    }
    return false;
}

/* Reads `go` and `closed` beside other work. A fence must follow. */
__device__ unsigned long long look_ahead(const fy_launch_t &launch)
{
    return *reinterpret_cast<volatile unsigned long long *>(&launch.mailbox->go);
}

/* `word` is `go` and `closed` as they were read last. */
__device__ unsigned lead(const fy_launch_t &launch, fy_copy_desc_t *descs, unsigned long long word,
                         bool may_dismiss, bool lingering)
{
    const long long start = clock64();
    bool primed = false;
#pragma unroll 1
    for (unsigned polls = 0;; polls++) {
        word = __shfl_sync(ALL_LANES, word, 0);
        const unsigned order = static_cast<unsigned>(word) - launch.seq;
        if (word >> 32)
            return CLOSED;
        if (order == FY_ORDER_EXIT)
            return order;
        const bool loads = order < FY_ROUND_STEP && (!primed || order == FY_ORDER_COPY);
        if (loads) {
            word = look_ahead(launch);
            load_descs(descs, launch.mailbox, launch.count);
            primed = all_bear(descs, launch.count, launch.seq);
            lingering = false;
        }
        if (order == FY_ORDER_COPY || order == FY_ORDER_LAST)
            return order;
        if ((primed || lingering) && await_signals(descs, launch.count, lingering))
            return lingering ? FY_ORDER_EXIT : FY_ORDER_LAST;
        /* A block that is still in the round before has yet to read that round's order. */
        if (__any_sync(ALL_LANES, may_dismiss && clock64() - start > PATIENT_CYCLES &&
                                      shared_word(launch.scratch->left) % EXITED_BLOCK == 0))
            return DISMISSED;
        if (polls > EAGER_POLLS)
            __nanosleep(PAUSE_NS);
        if (loads)
            fence(false);
        else
            word = acquire(&launch.mailbox->go);
    }
}

__device__ bool has_copies(unsigned order)
{
    return order == FY_ORDER_COPY || order == FY_ORDER_LAST || order == LINGER;
}

__device__ unsigned words_for(const fy_launch_t &launch, unsigned order)
{
    return has_copies(order) ? launch.count * DESC_WORDS : 0;
}

__device__ void pass_on(const fy_launch_t &launch, const fy_copy_desc_t *descs, unsigned order)
{
    const unsigned *plain = reinterpret_cast<const unsigned *>(descs);
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < words_for(launch, order); i += WARP)
        shared_word(launch.scratch->words[i]) = stamped(launch, plain[i]);
    if (threadIdx.x == 0)
        shared_word(launch.scratch->order) = stamped(launch, order);
}

/* Whoever starts the count decides for all. */
__device__ bool may_desert(const fy_launch_t &launch)
{
    return __any_sync(ALL_LANES, threadIdx.x == 0 && (start_count(launch, DESERTED) & DESERTED));
}

__device__ unsigned follow(const fy_launch_t &launch, fy_copy_desc_t *descs, bool is_first_round)
{
    unsigned *plain = reinterpret_cast<unsigned *>(descs);
#pragma unroll 1
    for (unsigned polls = 1;; polls++) {
        const unsigned long long first = shared_word(launch.scratch->words[threadIdx.x]);
        const unsigned long long order = shared_word(launch.scratch->order);
        bool whole = __all_sync(ALL_LANES, is_stamped(launch, order));
        const unsigned words = whole ? words_for(launch, static_cast<unsigned>(order)) : 0;
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < words; i += WARP) {
            const unsigned long long word = i < WARP ? first : __ldcv(launch.scratch->words + i);
            whole &= is_stamped(launch, word);
            plain[i] = static_cast<unsigned>(word);
        }
        if (__all_sync(ALL_LANES, whole))
            return static_cast<unsigned>(order);
        if (polls > EAGER_POLLS)
            __nanosleep(PAUSE_NS / 2);
        if (polls % FOLLOWER_POLLS != 0)
            continue;
        if (is_first_round && polls == FOLLOWER_POLLS && may_desert(launch))
            return DISMISSED;
        if (__any_sync(ALL_LANES, shared_word(launch.mailbox->closed)))
            return CLOSED;
    }
}

/* ---- The poll ---- */

/* By the first warp of the last block to finish the round. */
__device__ void acknowledge(const fy_launch_t &round, const fy_copy_desc_t *descs)
{
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < round.count; i += WARP)
        if (descs[i].seq == round.seq && descs[i].acknowledges)
            shared_word(descs[i].signal[1]) = descs[i].stamp;
    __syncwarp();
}

/* The first warp of each block calls it after a round that is not the last. `blocks` of those
 * `launched` took part. */
__device__ void finish_round(const fy_launch_t &round, const fy_copy_desc_t *descs, unsigned blocks,
                             unsigned launched)
{
    unsigned count = 1;
    if (blocks > 1 && threadIdx.x == 0)
        count += static_cast<unsigned>(atomicAdd(&round.scratch->left, 1));
    if (__shfl_sync(ALL_LANES, count, 0) % EXITED_BLOCK != blocks)
        return;
    acknowledge(round, descs);
    if (threadIdx.x != 0)
        return;
    if (blocks > 1) {
        atomicAdd(&round.scratch->left, -1ULL * blocks);
        fence(false);
    }
    shared_word(round.mailbox->finished) = round.seq;
    if (launched > 1)
        fence(true); /* another block may make the next write */
}

/* The first warp of each block calls it, the leader's with the number of its round. The last one to
 * do so wipes the stamps, since the next launch may have the same, and is told that number. */
__device__ bool is_last_to_exit(const fy_launch_t &launch, unsigned blocks, unsigned &round)
{
    if (blocks > 1) {
        unsigned count = EXITED_BLOCK + round * LEADERS_ROUND;
        if (threadIdx.x == 0)
            count += static_cast<unsigned>(atomicAdd(&launch.scratch->left, count));
        count = __shfl_sync(ALL_LANES, count, 0);
        if (count % LEADERS_ROUND / EXITED_BLOCK != blocks)
            return false;
        round = count / LEADERS_ROUND;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < launch.count * DESC_WORDS; i += WARP)
            shared_word(launch.scratch->words[i]) = 0;
        if (threadIdx.x == 0)
            shared_word(launch.scratch->left) = shared_word(launch.scratch->order) = 0;
    }
    __syncwarp();
    return true;
}

/* The host withdraws a descriptor and then looks at `arrived`; here it is the other way round, so
 * at least one side sees the other. The first look at `go` shares the fence's trip. */
__device__ unsigned long long arrive(const fy_launch_t &launch, team_t team, bool &deserted)
{
    unsigned long long word = 0;
    unsigned count = 0;
    if (threadIdx.x == 0) {
        shared_word(launch.mailbox->arrived) = launch.seq;
        word = look_ahead(launch);
        if (team.blocks > 1)
            count = start_count(launch);
        __threadfence_system();
    }
    __syncwarp();
    deserted = __any_sync(ALL_LANES, count & DESERTED);
    return word;
}

/* The work of a plain poll. `admit` is for the leader's first warp, before it passes an order on,
 * and the rest for whole blocks. `run` returns what copy_all does. */
struct copies_t {
    __device__ void start(team_t) const {}
    __device__ void admit() const {}
    __device__ bool run(const fy_copy_desc_t *descs, unsigned count, uint32_t seq,
                        team_t team) const
    {
        return copy_all(descs, count, seq, team);
    }
    __device__ void end() const {}
};

template <class Work>
__device__ void poll(const fy_exchange_t &exchange, team_t team, fy_copy_desc_t *descs,
                     unsigned *shared_order, Work work)
{
    const fy_launch_t &launch = exchange.poll;
    const unsigned launched = team.blocks;
    const bool leads = team.block == 0;
    await_predecessor();
    bool deserted = false;
    unsigned long long word = leads && threadIdx.x < WARP ? arrive(launch, team, deserted) : 0;
    work.start(team);
    fy_launch_t round = launch;
    unsigned order = FY_ORDER_EXIT;
#pragma unroll 1
    for (;; word = round.seq - FY_SEQ_STEP) {
        if (threadIdx.x < WARP) {
            const bool may_dismiss = team.blocks > 1 && exchange.poll_bytes <= LONE_COPY;
            if (!leads)
                order = follow(round, descs, round.seq == launch.seq);
            else if (deserted && team.blocks > 1)
                order = DISMISSED;
            else
                order = lead(round, descs, word, may_dismiss, order == LINGER);
            if (leads && has_copies(order) && any_lingers(round, descs))
                order = LINGER;
            if (leads)
                work.admit();
            if (leads && team.blocks > 1 && order != CLOSED)
                pass_on(round, descs, order);
            *shared_order = order;
        }
        __syncthreads();
        order = *shared_order;
        const bool copies = has_copies(order);
        const bool remote = copies && work.run(descs, launch.count, round.seq, team);
        __syncthreads();
        if (copies && threadIdx.x == 0)
            fence(remote);
        if (order == DISMISSED && leads) {
            team.blocks = 1;
            continue;
        }
        if (order != FY_ORDER_COPY && order != LINGER)
            break;
        if (threadIdx.x < WARP)
            finish_round(round, descs, team.blocks, launched);
        if (order == LINGER && !leads)
            break;
        if (order == LINGER)
            team.blocks = 1;
        round.seq += FY_ROUND_STEP;
        round.stamp += FY_ROUND_STEP;
    }
    if (order != DISMISSED && order != LINGER)
        work.end();
    if (threadIdx.x == 0 && order == CLOSED && launched > 1)
        start_count(launch);
    unsigned number = leads ? (round.seq - launch.seq) / FY_ROUND_STEP : 0;
    if (threadIdx.x >= WARP || !is_last_to_exit(launch, launched, number))
        return;
    if (order == FY_ORDER_LAST)
        acknowledge(round, descs);
    if (threadIdx.x == 0)
        shared_word(launch.mailbox->finished) = launch.seq + number * FY_ROUND_STEP + 1;
}

} // namespace

#endif
