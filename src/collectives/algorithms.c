/* Who sends what to whom.
 *
 * Large data goes straight to the rank that needs it, or along a chain of hosts (chain.c). Small
 * data is handed on in steps of FY_RADIX ranks. The inputs of an element are always reduced in rank
 * order, so the algorithm has no bearing on the result. */
#include "collectives/call.h"

enum {
    SMALL_BROADCAST = 64 << 10,
    SMALL_IN_ALL = 256 << 10, /* the most that a logarithmic algorithm collects on each rank */
    SMALL_ON_GPUS =
        1 << 20 /* a GPU reads that from its neighbours in less time than a step takes */
};

typedef struct {
    char *data;
    size_t bytes;
} chunk_t;

static chunk_t chunk_of(const fy_chunks_t *chunks, int rank)
{
    if (chunks->sizes)
        return (chunk_t){chunks->data + (chunks->sizes[rank] ? chunks->offsets[rank] : 0),
                         chunks->sizes[rank]};
    size_t start = FY_MIN(chunks->step * (size_t)rank, chunks->bytes);
    return (chunk_t){chunks->data + start, FY_MIN(chunks->step, chunks->bytes - start)};
}

static void reduce_ranks(fy_call_t *call, chunk_t to, const char *own, const char *others,
                         size_t stride)
{
    fy_reduce_desc_t desc = {to.data, own, others, stride, .rank = call->rank, .ranks = call->size};
    fy_local_reduce(call, desc, to.bytes);
}

/* Shares a block out among the ranks. */
static fy_chunks_t cut(const fy_call_t *call, char *data)
{
    size_t size = (size_t)call->size;
    return (fy_chunks_t){data, call->bytes, fy_align((call->bytes + size - 1) / size), NULL, NULL};
}

static void send_chunk(fy_call_t *call, chunk_t chunk, int peer)
{
    fy_step_send(call, chunk.data, chunk.bytes, peer);
}

static void recv_chunk(fy_call_t *call, chunk_t chunk, int peer)
{
    fy_step_recv(call, chunk.data, chunk.bytes, peer);
}

/* ---- Direct steps. Each rank starts at its neighbour, so that none is everybody's first. ---- */

typedef enum {
    TO_ROOT,
    TO_OTHERS,
    TO_ALL
} audience_t;

static bool is_in(const fy_call_t *call, audience_t audience, int rank)
{
    return audience == TO_ALL || (audience == TO_ROOT) == (rank == call->root);
}

/* Runs the step, and copies what this rank has for itself. */
static void run_with_copy(fy_call_t *call, char *to, chunk_t own)
{
    fy_copy_desc_t copy = {.to = to, .from = own.data, .bytes = to == own.data ? 0 : own.bytes};
    if (fy_step_run_joint(call, (fy_epilogue_t){.copy = copy}))
        return;
    fy_local_copy(call, to, own.data, own.bytes);
    fy_step_run(call);
}

static void recv_chunks(fy_call_t *call, const fy_chunks_t *all)
{
    for (int i = 1; i < call->size; i++)
        recv_chunk(call, chunk_of(all, fy_rank_after(call, i)), fy_rank_after(call, i));
}

static void send_chunks(fy_call_t *call, const fy_chunks_t *all)
{
    for (int i = 1; i < call->size; i++)
        send_chunk(call, chunk_of(all, fy_rank_after(call, -i)), fy_rank_after(call, -i));
}

static void send_to(fy_call_t *call, chunk_t chunk, audience_t audience)
{
    for (int i = 1; i < call->size; i++) {
        if (is_in(call, audience, fy_rank_after(call, -i)))
            send_chunk(call, chunk, fy_rank_after(call, -i));
    }
}

static void plan_gather(fy_call_t *call, chunk_t mine, const fy_chunks_t *all, audience_t audience)
{
    if (is_in(call, audience, call->rank))
        recv_chunks(call, all);
    send_to(call, mine, audience);
}

static void gather_chunks(fy_call_t *call, chunk_t mine, const fy_chunks_t *all,
                          audience_t audience)
{
    plan_gather(call, mine, all, audience);
    run_with_copy(
        call, is_in(call, audience, call->rank) ? chunk_of(all, call->rank).data : mine.data, mine);
}

static void scatter_chunks(fy_call_t *call, const fy_chunks_t *all, chunk_t mine)
{
    if (call->rank == call->root) {
        send_chunks(call, all);
        fy_local_copy(call, mine.data, chunk_of(all, call->rank).data, mine.bytes);
    } else {
        recv_chunk(call, mine, call->root);
    }
    fy_step_run(call);
}

/* Has the kernel that waits reduce the others' inputs where they lie. Each rank is sent its chunk
 * of `all`, or if that is NULL, all of `send`. False, with nothing done, where that cannot be. */
static bool reduce_in_wait(fy_call_t *call, const fy_chunks_t *all, chunk_t to)
{
    chunk_t own = all ? chunk_of(all, call->rank) : (chunk_t){call->send.data, call->send.bytes};
    if (!fy_step_may_join(call))
        return false;
    for (int i = 1; i < call->size; i++)
        recv_chunk(call, to, fy_rank_after(call, i));
    if (all)
        send_chunks(call, all);
    else
        send_to(call, own, TO_ALL);
    fy_reduce_desc_t desc = {to.data, own.data, .rank = call->rank, .ranks = call->size};
    bool done = fy_local_reduce_joint(call, desc, to.bytes);
    call->planned = 0;
    return done;
}

static void reduce_in_scratch(fy_call_t *call, const fy_chunks_t *all, chunk_t to)
{
    size_t stride = fy_align(to.bytes);
    const char *own = chunk_of(all, call->rank).data;
    /* A single input can be reduced where the result goes. */
    char *slots = call->size == 2 && to.data != own
                      ? to.data
                      : fy_local_scratch(call, (size_t)call->size - 1, stride);
    if (!slots)
        return;
    for (int i = 1; i < call->size; i++)
        fy_step_recv(call, slots + (size_t)(i - 1) * stride, to.bytes, fy_rank_after(call, i));
    send_chunks(call, all);
    fy_step_run(call);
    reduce_ranks(call, to, own, slots, stride);
}

/* ---- Logarithmic steps ---- */

/* Bruck's all-gather of `bytes` at `send`. Slot i of the result is from the rank i + 1 places after
 * this one. NULL after a failure. */
static const char *collect(fy_call_t *call, size_t bytes)
{
    int size = call->size;
    char *slots = fy_local_scratch(call, (size_t)size, bytes);
    if (!slots)
        return NULL;
    if (size > FY_RADIX)
        fy_local_copy(call, slots, call->send.data, bytes);
    for (int64_t have = 1; have < size; have *= FY_RADIX) {
        for (int64_t far = have; far < FY_MIN(have * FY_RADIX, size); far += have) {
            fy_step_recv(call, slots + (size_t)far * bytes,
                         (size_t)FY_MIN(have, size - far) * bytes, fy_rank_after(call, far));
        }
        for (int64_t far = have; far < FY_MIN(have * FY_RADIX, size); far += have) {
            fy_step_send(call, have > 1 ? slots : call->send.data,
                         (size_t)FY_MIN(have, size - far) * bytes, fy_rank_after(call, -far));
        }
        if (!fy_step_run_joint(call, (fy_epilogue_t){0}))
            fy_step_run(call);
    }
    return slots + bytes;
}

/* A broadcast down a tree. */
static void spread(fy_call_t *call, char *data, size_t bytes)
{
    int64_t place = fy_rank_after(call, -call->root);
    for (int64_t have = 1; have < call->size; have *= FY_RADIX) {
        int64_t next = FY_MIN(have * FY_RADIX, call->size);
        for (int64_t far = have; place < have && place + far < next; far += have)
            fy_step_send(call, data, bytes, fy_rank_after(call, far));
        if (place >= have && place < next)
            fy_step_recv(call, data, bytes, fy_rank_after(call, place % have - place));
        fy_step_run(call);
    }
}

/* ---- The collectives ---- */

static void broadcast_small(fy_call_t *call)
{
    spread(call, call->recv.data, call->bytes);
}

static void broadcast_large(fy_call_t *call)
{
    fy_chunks_t all = cut(call, call->recv.data);
    scatter_chunks(call, &all, chunk_of(&all, call->rank));
    gather_chunks(call, chunk_of(&all, call->rank), &all, TO_OTHERS);
}

static void gather_large(fy_call_t *call)
{
    gather_chunks(call, (chunk_t){call->send.data, call->send.bytes}, &call->recv,
                  call->rooted ? TO_ROOT : TO_ALL);
}

/* Collects what everybody sends, and keeps from each the block that is meant for this rank. */
static void pick_small(fy_call_t *call)
{
    size_t bytes = call->bytes;
    size_t stride = call->send.bytes;
    size_t at = stride > bytes ? (size_t)call->rank * bytes : 0;
    int later = call->size - 1 - call->rank;
    const char *others = collect(call, stride);
    if (!others || !call->recv.bytes)
        return;
    char *mine = chunk_of(&call->recv, call->rank).data;
    fy_local_copy(call, mine, call->send.data + at, bytes);
    fy_local_pick(call, mine + bytes, others + at, bytes, later, stride);
    fy_local_pick(call, call->recv.data, others + (size_t)later * stride + at, bytes, call->rank,
                  stride);
}

static void scatter_small(fy_call_t *call)
{
    size_t size = (size_t)call->size;
    size_t bytes = call->bytes;
    char *all = call->rank == call->root ? call->send.data : fy_local_scratch(call, size, bytes);
    if (!all)
        return;
    spread(call, all, size * bytes);
    fy_local_copy(call, call->recv.data, all + (size_t)call->rank * bytes, bytes);
}

static void scatter_large(fy_call_t *call)
{
    scatter_chunks(call, &call->send, (chunk_t){call->recv.data, call->bytes});
}

static void all_to_all_large(fy_call_t *call)
{
    fy_chunks_t send = call->send;
    if (fy_chunks_overlap(&send, &call->recv)) {
        send.data = fy_local_scratch(call, 1, send.bytes);
        if (!send.data)
            return;
        fy_local_copy(call, send.data, call->send.data, send.bytes);
    }
    recv_chunks(call, &call->recv);
    send_chunks(call, &send);
    run_with_copy(call, chunk_of(&call->recv, call->rank).data, chunk_of(&send, call->rank));
}

/* The signature check cannot compare these sizes. So empty chunks are sent too, and a second one
 * tells every rank whether all have fitted. */
static void all_to_all_uneven(fy_call_t *call)
{
    all_to_all_large(call);
    fy_signature_check(call);
    fy_step_run(call);
}

static void gather_uneven(fy_call_t *call)
{
    gather_large(call);
    fy_signature_check(call);
    fy_step_run(call);
}

/* Without slots, peers would still be reading an input as the result replaces it. They then get a
 * copy. */
static bool reduce_all_in_wait(fy_call_t *call, chunk_t to)
{
    bool in_place = to.data == call->send.data && to.bytes;
    bool may_put = fy_batch_may_put(call->comm, to.bytes);
    if ((!in_place || may_put) && reduce_in_wait(call, NULL, to))
        return true;
    if (!in_place || call->size == 1 || !fy_step_may_join(call))
        return false;
    char *copy = fy_local_scratch(call, 1, to.bytes);
    if (!copy)
        return false;
    fy_local_copy(call, copy, to.data, to.bytes);
    call->send.data = copy;
    return reduce_in_wait(call, NULL, to);
}

static void reduce_small(fy_call_t *call)
{
    size_t stride = call->send.bytes;
    size_t at = stride > call->bytes ? (size_t)call->rank * call->bytes : 0;
    chunk_t to = {call->recv.data, call->recv.bytes};
    if (call->size <= FY_RADIX && reduce_all_in_wait(call, to))
        return;
    const char *others = collect(call, stride);
    if (others)
        reduce_ranks(call, to, call->send.data + at, others + at, stride);
}

static void reduce_large(fy_call_t *call)
{
    fy_chunks_t send = cut(call, call->send.data);
    fy_chunks_t recv = cut(call, call->recv.data);
    chunk_t mine = chunk_of(&recv, call->rank);
    if (!call->recv.bytes && !(mine.data = fy_local_scratch(call, 1, mine.bytes)))
        return;
    bool is_sealed = reduce_in_wait(call, &send, mine);
    if (!is_sealed)
        reduce_in_scratch(call, &send, mine);
    plan_gather(call, mine, &recv, call->rooted ? TO_ROOT : TO_ALL);
    /* A reduction of no ranks only seals. */
    if (!is_sealed ||
        !fy_local_reduce_joint(call, (fy_reduce_desc_t){.to = recv.data}, call->recv.bytes))
        fy_step_run(call);
}

static void reduce_scatter_large(fy_call_t *call)
{
    chunk_t to = {call->recv.data, call->bytes};
    if (!reduce_in_wait(call, &call->send, to))
        reduce_in_scratch(call, &call->send, to);
}

/* Ranks may differ in their kind of memory, so this is only likely. */
static bool is_few_gpus(const fy_call_t *call)
{
    const fy_hosts_t *hosts = &call->comm->hosts;
    return hosts->count == 1 && hosts->with_gpus == call->size && call->size <= FY_RADIX;
}

static bool is_small(const fy_call_t *call)
{
    size_t size = (size_t)call->size;
    size_t share = SMALL_IN_ALL / size;
    switch (call->collective) {
    case FY_BROADCAST:
        return call->bytes <= SMALL_BROADCAST || size <= 2;
    case FY_REDUCE:
        return call->bytes <= share;
    case FY_ALL_REDUCE:
        return call->bytes <= share ||
               (is_few_gpus(call) && call->bytes <= SMALL_ON_GPUS / FY_MAX(size - 1, 1));
    /* Among few ranks, the direct form of the rest is a single step of few messages. */
    case FY_GATHER:
    case FY_SCATTER:
    case FY_ALL_GATHER:
        return size > FY_RADIX && call->bytes <= share;
    case FY_ALL_TO_ALL:
    case FY_REDUCE_SCATTER:
        return size > FY_RADIX && call->bytes <= share / size;
    default:
        return false;
    }
}

/* A chain takes more steps. In return it saves connections, or bytes where ranks share a host. */
static bool suits_chain(const fy_call_t *call)
{
    int hosts = call->comm->hosts.count;
    bool is_large = call->bytes > SMALL_IN_ALL / (size_t)call->size;
    return hosts > 1 && (call->size > FY_RADIX || (hosts < call->size && is_large));
}

void fy_algorithm_run(fy_call_t *call)
{
    static const struct {
        void (*large)(fy_call_t *), (*small)(fy_call_t *), (*chained)(fy_call_t *);
    } algorithms[FY_COLLECTIVES] = {
        [FY_BARRIER] = {.large = fy_step_run},
        [FY_BROADCAST] = {broadcast_large, broadcast_small, fy_chain_relay},
        [FY_GATHER] = {.large = gather_large, .small = pick_small},
        [FY_SCATTER] = {.large = scatter_large, .small = scatter_small},
        [FY_ALL_GATHER] = {gather_large, pick_small, fy_chain_relay},
        [FY_ALL_TO_ALL] = {.large = all_to_all_large, .small = pick_small},
        [FY_ALL_TO_ALL_V] = {.large = all_to_all_uneven},
        [FY_GATHER_V] = {.large = gather_uneven},
        [FY_ALL_GATHER_V] = {.large = gather_uneven},
        [FY_REDUCE] = {reduce_large, reduce_small, fy_chain_reduce},
        [FY_ALL_REDUCE] = {reduce_large, reduce_small, fy_chain_reduce},
        [FY_REDUCE_SCATTER] = {reduce_scatter_large, reduce_small, fy_chain_reduce},
    };
    if (is_small(call))
        algorithms[call->collective].small(call);
    else if (algorithms[call->collective].chained && suits_chain(call))
        algorithms[call->collective].chained(call);
    else
        algorithms[call->collective].large(call);
}
