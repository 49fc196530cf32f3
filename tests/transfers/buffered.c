/* Sends whose posts copy their buffers aside. */
#include "modes.h"

static const char *const size_names[] = {"empty", "short", "longest_for_a_slot", "long", NULL};
static const size_t sizes[] = {0, 100, 32 * KIB, 300001};

static ferry_op_t buffered_send(buffer_t buffer, int peer)
{
    ferry_op_t op = op_for(FERRY_OP_SEND, buffer, peer, 0);
    op.flags = FERRY_OP_BUFFERED;
    return op;
}

TEST(the_buffer_may_change_behind_the_post, .ranks = {1, 2}, .variants = size_names)
{
    enum {
        SENDS = 3
    };
    buffer_t buffer = buffer_new(MEMORY_DEVICE, sizes[job.variant]);
    ferry_op_t op = buffered_send(buffer, job.next);
    if (job.size > 1 && buffer.bytes == 32 * KIB)
        warm_up(0, 1);                        /* only a shorter receive offers an inbox */
    for (int round = 0; round < 3; round++) { /* the later ones find slots */
        for (int i = 0; i < SENDS; i++) {
            fill(buffer, payload(job.rank, round * SENDS + i), job.stream);
            OK(ferry_post(job.comm, &op, 1, job.stream, NULL));
        }
        poison(buffer, job.stream);
        stream_sync(job.stream);
        test_barrier();
        for (int i = 0; i < SENDS; i++) {
            OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, job.previous, 0,
                                  job.stream));
            expect(buffer, buffer.bytes, payload(job.previous, round * SENDS + i), job.stream);
        }
        settle();
        OK(ferry_flush(job.comm));
    }
}

TEST(what_cannot_be_copied_is_refused, .ranks = {1})
{
    ferry_op_t op = buffered_send(buffer_new(MEMORY_HOST, 8), 0);
    STATUS(ferry_post(job.comm, &op, 1, job.stream, NULL), FERRY_ERR_UNSUPPORTED);
    ERROR_SAYS("FERRY_OP_BUFFERED takes device memory");
    op = buffered_send(buffer_new(MEMORY_DEVICE, 8), 0);
    STATUS(ferry_post(job.comm, &op, 1, NO_STREAM, NULL), FERRY_ERR_UNSUPPORTED);
    STATUS(ferry_enqueue_batch(job.comm, &op, 1, job.stream), FERRY_ERR_INVALID);
    ERROR_SAYS("only ferry_post");
    op.kind = FERRY_OP_RECV;
    STATUS(ferry_post(job.comm, &op, 1, job.stream, NULL), FERRY_ERR_INVALID);
    ERROR_SAYS("FERRY_OP_RECV");

    static const char *const settings[][2] = {
        {"FERRY_ROUTE", "direct"}, {"FERRY_ROUTE", "host"}, {"FERRY_SYNC_SENDS", "on"}};
    op.kind = FERRY_OP_SEND;
    for (int i = 0; i < COUNT(settings); i++) {
        test_setenv("FERRY_ROUTE", NULL);
        test_setenv(settings[i][0], settings[i][1]);
        OK(test_comm_destroy());
        job.comm = test_comm_create();
        STATUS(ferry_post(job.comm, &op, 1, job.stream, NULL), FERRY_ERR_UNSUPPORTED);
        STATUS(ferry_probe(job.comm, 0, FERRY_ANY_TAG, 0, NULL), FERRY_PENDING);
    }
}
