/* A kernel, then a collective of every rank, in stream order. The size is that of one block. The
 * reductions sum 32-bit integers, since any library's result can then be checked exactly. */
#include "devices/pattern.h"
#include "job.h"
#include "workload.h"

enum {
    ROUNDS = 50,
    RESULT = 0, /* the first slot; what is sent lies behind the result */
    WORD = sizeof(uint32_t),
    CHECKED_AT_ONCE = 4 << 20 /* bytes */
};

_Static_assert(ROUNDS < (int)STAMP_LIMIT, "each round needs a stamp");

/* The seed of rank `job.size` is the poison. */
static uint32_t seed_of(const batch_t *batch, int rank)
{
    return batch->seed * ((uint32_t)job.size + 1) + (uint32_t)rank;
}

static size_t block_bytes(const batch_t *batch, collective_t collective)
{
    return collective_sums(collective) ? batch->bytes / WORD * WORD : batch->bytes;
}

/* Where this rank's block starts in what each rank sends. */
static size_t share_of(collective_t collective, size_t block)
{
    return blocks_sent(collective) > 1 ? (size_t)job.rank * block : 0;
}

static bool are_sums(const batch_t *batch, const uint32_t *words, size_t first, size_t count)
{
    uint32_t wrong = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t sum = 0;
        for (int rank = 0; rank < job.size; rank++)
            sum += pattern_word(seed_of(batch, rank), first + i);
        wrong |= words[i] ^ sum;
    }
    return !wrong;
}

/* Whether these are the bytes from `first` on of a payload of `length` bytes. */
static bool are_copies(uint32_t seed, size_t length, const uint8_t *bytes, size_t first,
                       size_t count)
{
    uint32_t wrong = 0;
    for (size_t at = first; at < first + count; at++) {
        uint8_t in_word = (uint8_t)(pattern_word(seed, at / WORD) >> (at % WORD * 8));
        wrong |= bytes[at - first] ^ (at < length / WORD * WORD ? in_word : pattern_byte(seed, at));
    }
    return !wrong;
}

static bool holds_result(const batch_t *batch, collective_t collective)
{
    device_t *device = batch->device;
    size_t block = block_bytes(batch, collective), share = share_of(collective, block);
    void *copy = device->is_gpu ? device->allocate_pinned(CHECKED_AT_ONCE) : NULL;
    bool right = true;
    for (size_t i = 0; i < blocks_received(collective); i++) {
        for (size_t at = 0; at < block; at += CHECKED_AT_ONCE) {
            size_t part = block - at < CHECKED_AT_ONCE ? block - at : CHECKED_AT_ONCE;
            const void *got = (char *)batch_slot(batch, RESULT) + i * block + at;
            if (copy) {
                device->copy(device->stream, copy, got, part);
                device->synchronize(device->stream);
                got = copy;
            }
            right &= collective_sums(collective)
                         ? are_sums(batch, got, (share + at) / WORD, part / WORD)
                         : are_copies(seed_of(batch, (int)i), blocks_sent(collective) * block, got,
                                      share + at, part);
        }
    }
    if (copy)
        device->free_pinned(copy, CHECKED_AT_ONCE);
    return right;
}

static void run(batch_t *batch, collective_t collective)
{
    device_t *device = batch->device;
    size_t block = block_bytes(batch, collective), received = blocks_received(collective);
    void *result = batch_slot(batch, RESULT), *send = batch_slot(batch, RESULT + received);
    if (block)
        device->fill(device->stream, send, blocks_sent(collective) * block,
                     seed_of(batch, job.rank));
    device->fill(device->stream, result, received * batch->bytes, seed_of(batch, job.size));

    batch_start(batch);
    for (int round = 0; round < batch->rounds; round++) {
        batch_advance(batch, RESULT, round);
        channel_collective(&batch->channel, collective, send, result, block);
    }
    batch_stop(batch);

    batch_report_speed(batch, 1);
    batch_laps_from_device(batch, 1);
    batch->wrong |= !holds_result(batch, collective);
}

#define DEFINE_WORKLOAD(id, collective, title, text, default_size)                                 \
    static size_t id##_slots(size_t bytes)                                                         \
    {                                                                                              \
        (void)bytes;                                                                               \
        return blocks_sent(collective) + blocks_received(collective);                              \
    }                                                                                              \
    static void id##_run(batch_t *batch)                                                           \
    {                                                                                              \
        run(batch, collective);                                                                    \
    }                                                                                              \
    const workload_t id##_workload = {.name = (title),                                             \
                                      .summary = (text),                                           \
                                      .run = id##_run,                                             \
                                      .slots = id##_slots,                                         \
                                      .size = (default_size),                                      \
                                      .max_rounds = ROUNDS,                                        \
                                      .everyone = true,                                            \
                                      .needs_collectives = true}

DEFINE_WORKLOAD(allreduce, ALL_REDUCE, "allreduce", "time for a sum over every rank", 64 * MIB);
DEFINE_WORKLOAD(allgather, ALL_GATHER, "allgather", "time for every rank to get every rank's block",
                16 * MIB);
DEFINE_WORKLOAD(reduce_scatter, REDUCE_SCATTER, "reduce-scatter",
                "time for every rank to get one block of a sum", 16 * MIB);
DEFINE_WORKLOAD(alltoall, ALL_TO_ALL, "alltoall",
                "time for every rank to send each a block of its own", 16 * MIB);
