/* ferry_enqueue_batch. Each rank sends to the next and receives from the previous. */
#include "modes.h"

#include <stdlib.h>

#define TAG 7

/* The receives come first, so a batch that worked through its operations in turn would hang. */
static void exchange_all(const buffer_t *ins, const buffer_t *outs, int count, int round,
                         ferry_stream_t stream)
{
    ferry_op_t *ops = calloc(2 * (size_t)count, sizeof *ops);
    CHECK(ops);
    for (int i = 0; i < count; i++) {
        ops[i] = op_for(FERRY_OP_RECV, ins[i], job.previous, i % 3);
        ops[count + i] = op_for(FERRY_OP_SEND, outs[i], job.next, i % 3);
        poison(ins[i], stream);
        fill(outs[i], payload(job.rank, round * count + i), stream);
    }
    OK(ferry_enqueue_batch(job.comm, ops, 2 * (size_t)count, stream));
    free(ops);
    for (int i = 0; i < count; i++) {
        poison(outs[i], stream);
        expect(ins[i], ins[i].bytes, payload(job.previous, round * count + i), stream);
    }
    settle();
    OK(ferry_flush(job.comm));
}

static const size_t sizes[] = {0, 1, 16, SHORT_MAX, SHORT_MAX + 1, 300001, 4 * MIB + 1};

enum {
    SIZES = COUNT(sizes)
};

/* With `shift` each message lands in another kind of memory than it came from. */
static void exchange_every_size(int kinds, int shift, ferry_stream_t stream)
{
    buffer_t ins[SIZES * MEMORY_KINDS], outs[SIZES * MEMORY_KINDS];
    for (int i = 0; i < SIZES * kinds; i++) {
        ins[i] = buffer_new((memory_t)((i + shift) % kinds), sizes[i / kinds]);
        outs[i] = buffer_new((memory_t)(i % kinds), sizes[i / kinds]);
    }
    for (int round = 0; round < 3; round++) {
        test_note("round %d", round);
        exchange_all(ins, outs, SIZES * kinds, round, stream);
    }
}

TEST(sizes_and_memories_mix, .ranks = {1, 3}, .seconds = 30)
{
    exchange_every_size(memory_kinds(), 0, job.stream);
}

TEST(host_and_device_memory_meet, .ranks = {2}, .flags = TEST_OWN_QUEUES)
{
    exchange_every_size(MEMORY_DEVICE + 1, 1, job.stream);
}

TEST(without_a_stream_the_thread_waits, .ranks = {2})
{
    exchange_every_size(MEMORY_DEVICE + 1, 1, NO_STREAM);
}

static const char *const counts[] = {"33", "70", "1100", NULL};

/* Beyond what one launch holds, in all and in each direction, and beyond the first mailboxes. */
TEST(a_batch_may_be_long, .ranks = {2}, .variants = counts, .seconds = 30)
{
    static const size_t lengths[] = {16, 1009, 100, SHORT_MAX + 1, 4099};
    static buffer_t ins[1100], outs[1100];
    int count = (int)strtol(counts[job.variant], NULL, 10);
    buffer_t all = buffer_array(MEMORY_DEVICE, SHORT_MAX + 1, 2 * count);
    for (int round = 0; round < 4; round++) {
        test_note("round %d", round);
        for (int i = 0; i < count; i++) {
            size_t bytes = round < 2 ? lengths[i % COUNT(lengths)] : 16;
            ins[i] = buffer_view(buffer_at(all, i), 0, bytes);
            outs[i] = buffer_view(buffer_at(all, count + i), 0, bytes);
        }
        exchange_all(ins, outs, count, round, job.stream);
    }
}

TEST(batches_follow_each_other_without_the_host, .ranks = {1, 2, 3})
{
    buffer_t pair = buffer_array(MEMORY_DEVICE, 70001, 2);
    for (int round = 0; round < (job.cuda ? 100 : 400); round++)
        enqueue_exchange(job.comm, pair, round % 7 == 6 ? 70001 : SHORT_MAX, round, job.stream);
    settle();
    OK(ferry_flush(job.comm));
}

/* With one rank, no operation has a peer. */
TEST(the_ends_of_a_line_have_no_peer, .ranks = {1, 3})
{
    buffer_t in = buffer_array(MEMORY_DEVICE, 100, 2), out = buffer_at(in, 1);
    int left = job.rank > 0 ? job.previous : FERRY_NO_PEER;
    int right = job.next > 0 ? job.next : FERRY_NO_PEER;
    ferry_op_t ops[] = {op_for(FERRY_OP_RECV, in, left, TAG),
                        op_for(FERRY_OP_SEND, out, right, TAG)};
    for (int round = 0; round < 6; round++) {
        ferry_stream_t stream = round < 5 ? job.stream : NO_STREAM;
        poison(in, stream);
        fill(out, payload(job.rank, round), stream);
        OK(ferry_enqueue_batch(job.comm, ops, 2, stream));
        expect(in, job.rank > 0 ? in.bytes : 0, payload(job.previous, round), stream);
        settle();
    }
    OK(ferry_flush(job.comm));
}

TEST(a_bad_argument_starts_nothing, .ranks = {1})
{
    static const char *const causes[] = {"peer", "tag", "buffer", "kind", "flags", "struct_size"};
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 8);
    ferry_op_t good = op_for(FERRY_OP_SEND, buffer, 0, TAG);
    for (int i = 0; i < COUNT(causes); i++) {
        ferry_op_t ops[] = {good, good};
        ops[1].peer = i == 0;
        ops[1].tag = i == 1 ? FERRY_ANY_TAG : TAG;
        ops[1].buffer = i == 2 ? NULL : buffer.data;
        ops[1].kind = i == 3 ? (ferry_op_kind_t)0 : FERRY_OP_SEND;
        ops[1].flags = i == 4 ? 2 : 0;
        ops[1].struct_size += i == 5;
        STATUS(ferry_enqueue_batch(job.comm, ops, 2, job.stream), FERRY_ERR_INVALID);
        ERROR_SAYS("ops[1]: %s", causes[i]);
    }
    STATUS(ferry_enqueue_batch(NULL, &good, 1, job.stream), FERRY_ERR_INVALID);
    ERROR_SAYS("comm");
    STATUS(ferry_enqueue_batch(job.comm, NULL, 1, job.stream), FERRY_ERR_INVALID);
    ERROR_SAYS("ops");
    STATUS(ferry_enqueue_batch(job.comm, &good, FERRY_POST_MAX + 1, job.stream), FERRY_ERR_INVALID);
    ERROR_SAYS("FERRY_POST_MAX");
    STATUS(ferry_enqueue_batch(job.comm, &good, 1, (ferry_stream_t){.kind = 99}),
           FERRY_ERR_INVALID);
    ERROR_SAYS("stream");
    OK(ferry_enqueue_batch(job.comm, NULL, 0, job.stream));
    await_mark(stream_mark(job.stream));
    STATUS(ferry_probe(job.comm, 0, FERRY_ANY_TAG, 20, NULL), FERRY_PENDING);
    OK(ferry_comm_status(job.comm));
}

static void misfit(size_t sent, size_t expected, ferry_stream_t stream)
{
    ferry_comm_t *part = NULL;
    buffer_t buffer = buffer_new(MEMORY_DEVICE, job.rank == 0 ? sent : expected);
    ferry_op_t op = op_for(job.rank == 0 ? FERRY_OP_SEND : FERRY_OP_RECV, buffer, job.next, TAG);
    bool on_stream = stream.kind != FERRY_STREAM_NONE;
    test_note("%zu bytes for %zu", sent, expected);
    OK(ferry_comm_split(job.comm, 0, 0, &part));
    fill(buffer, payload(job.rank, 0), NO_STREAM);
    ferry_status_t status = ferry_enqueue_batch(part, &op, 1, stream);
    settle();
    if (status == FERRY_OK && on_stream)
        status = ferry_comm_status(part);
    if (job.rank == 1) {
        STATUS(status, FERRY_ERR_SIZE);
        ERROR_SAYS("%zu", sent);
        ERROR_SAYS("%zu", expected);
        STATUS(ferry_comm_status(part), on_stream ? FERRY_ERR_SIZE : FERRY_OK);
    } else {
        OK(status);
    }
    expect(buffer, buffer.bytes, payload(job.rank, 0), NO_STREAM);
    test_barrier();
    ferry_comm_destroy(part);
}

static const char *const waiters[] = {"stream", "thread", NULL};

TEST(a_receive_is_exact, .ranks = {2}, .variants = waiters)
{
    static const size_t lengths[] = {100, 101, 300001, 300002};
    warm_up(0, 1);
    for (int sent = 0; sent < COUNT(lengths); sent++) {
        for (int expected = 0; expected < COUNT(lengths); expected++) {
            if (sent != expected)
                misfit(lengths[sent], lengths[expected], job.variant ? NO_STREAM : job.stream);
        }
    }
}
