/* A kernel, then an all-reduce of every rank, in stream order. It sums 32-bit integers, since any
 * library's result can then be checked exactly. */
#include "devices/pattern.h"
#include "job.h"
#include "workload.h"

enum {
    ROUNDS = 50,
    SEND = 0,
    RESULT = 1,
    CHECKED_AT_ONCE = 1 << 20 /* words */
};

_Static_assert(ROUNDS < (int)STAMP_LIMIT, "each round needs a stamp");

static size_t slots(size_t bytes)
{
    (void)bytes;
    return 2;
}

static uint32_t seed_of(const batch_t *batch, int rank)
{
    return batch->seed * (uint32_t)job.size + (uint32_t)rank;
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

static bool holds_sums(const batch_t *batch, const uint32_t *result, size_t count)
{
    device_t *device = batch->device;
    if (!device->is_gpu)
        return are_sums(batch, result, 0, count);
    uint32_t *copy = device->allocate_pinned(CHECKED_AT_ONCE * sizeof *copy);
    bool right = true;
    for (size_t first = 0; first < count; first += CHECKED_AT_ONCE) {
        size_t part = count - first < CHECKED_AT_ONCE ? count - first : CHECKED_AT_ONCE;
        device->copy(device->stream, copy, result + first, part * sizeof *copy);
        device->synchronize(device->stream);
        right &= are_sums(batch, copy, first, part);
    }
    device->free_pinned(copy, CHECKED_AT_ONCE * sizeof *copy);
    return right;
}

static void run(batch_t *batch)
{
    device_t *device = batch->device;
    uint32_t *send = batch_slot(batch, SEND), *result = batch_slot(batch, RESULT);
    size_t count = batch->bytes / sizeof *send;
    device->fill(device->stream, send, batch->bytes, seed_of(batch, job.rank));
    batch_poison(batch, RESULT);

    batch_start(batch);
    for (int round = 0; round < batch->rounds; round++) {
        batch_advance(batch, RESULT, round);
        channel_all_reduce(&batch->channel, send, result, count);
    }
    batch_stop(batch);

    batch_report_speed(batch, 1);
    batch_laps_from_device(batch, 1);
    batch->wrong |= !holds_sums(batch, result, count);
}

const workload_t allreduce_workload = {.name = "allreduce",
                                       .summary = "time for a sum over every rank",
                                       .run = run,
                                       .slots = slots,
                                       .size = 64 * MIB,
                                       .max_rounds = ROUNDS,
                                       .everyone = true,
                                       .needs_all_reduce = true};
