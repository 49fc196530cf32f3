/* ferry_post, and the calls that warm a connection up. */
#include "modes.h"

#include <pthread.h>

static const char *const waits[] = {"host", "stream", "flush", NULL};

/* More than one launch holds, of several sizes. Even ranks post at once and odd ones one by one. */
TEST(a_batch_matches_single_posts, .ranks = {2, 3}, .variants = waits)
{
    enum {
        MESSAGES = 70
    };
    static const size_t sizes[] = {0, 1, 4096, 70001, 300001};
    buffer_t all = buffer_array(MEMORY_DEVICE, sizes[4], 2 * MESSAGES), views[2 * MESSAGES];
    ferry_op_t ops[2 * MESSAGES];
    ferry_request_t requests[2 * MESSAGES], *handles = job.variant == 2 ? NULL : requests;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 2 * MESSAGES; i++) {
            bool sends = i % 2;
            views[i] = buffer_view(buffer_at(all, i), 0, sizes[i / 2 % COUNT(sizes)]);
            ops[i] = op_for(sends ? FERRY_OP_SEND : FERRY_OP_RECV, views[i],
                            sends ? job.next : job.previous, i / 2 % 3);
            if (sends)
                fill(views[i], payload(job.rank, 1000 * round + i / 2), job.stream);
            else
                poison(views[i], job.stream);
        }
        int step = job.rank % 2 ? 1 : COUNT(ops);
        for (int i = 0; i < COUNT(ops); i += step)
            OK(ferry_post(job.comm, ops + i, (size_t)step, job.stream,
                          handles ? handles + i : NULL));
        if (job.variant == 0)
            wait_all_ok(requests, COUNT(requests));
        else
            OK(handles ? ferry_enqueue_wait(job.comm, requests, COUNT(requests), job.stream)
                       : ferry_enqueue_flush(job.comm, job.stream));
        for (int i = 0; i < 2 * MESSAGES; i += 2)
            expect(views[i], views[i].bytes, payload(job.previous, 1000 * round + i / 2),
                   job.stream);
        settle();
        if (job.variant == 1)
            wait_all_ok(requests, COUNT(requests));
        OK(ferry_flush(job.comm));
    }
}

TEST(each_operation_of_a_batch_ends_alone, .ranks = {2})
{
    buffer_t all = buffer_array(MEMORY_DEVICE, 20000, 4);
    ferry_op_t ops[4];
    ferry_request_t requests[4];
    ferry_message_t got[4];
    static const size_t sent[] = {10000, 10000, 20000, 15000};
    for (int i = 0; i < 4; i++) {
        buffer_t view = buffer_view(buffer_at(all, i), 0, job.rank == 0 ? sent[i] : 15000);
        ops[i] = op_for(job.rank == 0 ? FERRY_OP_SEND : FERRY_OP_RECV, view, job.next, i);
        ops[i].flags = i % 2 ? FERRY_OP_EXACT : 0;
        if (job.rank == 0)
            fill(view, payload(0, i), job.stream);
        else
            poison(view, job.stream);
    }
    OK(ferry_post(job.comm, ops, 4, job.stream, requests));
    STATUS(ferry_wait_all(job.comm, requests, 4, job.patience_ms, got),
           job.rank == 0 ? FERRY_OK : FERRY_ERR_SIZE);
    for (int i = 0; job.rank == 1 && i < 4; i++) {
        bool fits = i == 0 || i == 3;
        STATUS(got[i].status, fits ? FERRY_OK : FERRY_ERR_SIZE);
        EQUAL(got[i].bytes, sent[i]);
        expect(buffer_view(buffer_at(all, i), 0, 15000), fits ? sent[i] : 0, payload(0, i),
               job.stream);
    }
}

TEST(a_batch_with_one_bad_operation_posts_none, .ranks = {1})
{
    static const char *const causes[] = {"peer", "tag", "buffer", "kind", "flags", "struct_size"};
    buffer_t buffer = buffer_new(MEMORY_HOST, 8);
    ferry_op_t good = op_for(FERRY_OP_SEND, buffer, 0, 1);
    for (int i = 0; i < COUNT(causes); i++) {
        ferry_op_t ops[] = {good, good};
        ops[1].peer = i == 0;
        ops[1].tag = i == 1 ? -7 : 1;
        ops[1].buffer = i == 2 ? NULL : buffer.data;
        ops[1].kind = i == 3 ? (ferry_op_kind_t)0 : FERRY_OP_SEND;
        ops[1].flags = i == 4 ? 2 : 0;
        ops[1].struct_size += i == 5;
        STATUS(ferry_post(job.comm, ops, 2, NO_STREAM, NULL), FERRY_ERR_INVALID);
        ERROR_SAYS("ops[1]: %s", causes[i]);
    }
    STATUS(ferry_post(job.comm, NULL, 1, NO_STREAM, NULL), FERRY_ERR_INVALID);
    STATUS(ferry_post(job.comm, &good, FERRY_POST_MAX + 1, NO_STREAM, NULL), FERRY_ERR_INVALID);
    ERROR_SAYS("FERRY_POST_MAX");
    OK(ferry_post(job.comm, NULL, 0, NO_STREAM, NULL));
    STATUS(ferry_probe(job.comm, 0, FERRY_ANY_TAG, 20, NULL), FERRY_PENDING);
}

TEST(a_batch_beyond_the_staging_limit_posts_none, .ranks = {1}, .flags = TEST_NO_COMM)
{
    ferry_config_t config = test_config();
    config.route = FERRY_ROUTE_STAGED;
    config.staging_limit = 3 * MIB;
    OK(ferry_comm_create(&config, &job.comm));
    buffer_t all = buffer_array(MEMORY_DEVICE, MIB, 4);
    ferry_op_t ops[4];
    for (int i = 0; i < 4; i++)
        ops[i] = op_for(i % 2 ? FERRY_OP_RECV : FERRY_OP_SEND, buffer_at(all, i), 0, 0);
    STATUS(ferry_post(job.comm, ops, 4, job.stream, NULL), FERRY_ERR_NOMEM);
    STATUS(ferry_probe(job.comm, 0, FERRY_ANY_TAG, 20, NULL), FERRY_PENDING);
    OK(ferry_post(job.comm, ops, 2, job.stream, NULL));
    OK(ferry_flush(job.comm));
}

TEST(operations_from_a_later_header_are_taken_if_they_use_nothing_new, .ranks = {1})
{
    int64_t out = 42, in = 0;
    struct {
        ferry_op_t op;
        uint64_t later;
    } ops[2] = {0};
    ops[0].op = op_for(FERRY_OP_SEND, (buffer_t){.data = (void *)&out, .bytes = sizeof out}, 0, 1);
    ops[1].op = op_for(FERRY_OP_RECV, (buffer_t){.data = (void *)&in, .bytes = sizeof in}, 0, 1);
    ops[0].op.struct_size = ops[1].op.struct_size = sizeof *ops;
    ops[1].later = 1;
    STATUS(ferry_post(job.comm, &ops->op, 2, NO_STREAM, NULL), FERRY_ERR_UNSUPPORTED);
    ops[1].later = 0;
    OK(ferry_post(job.comm, &ops->op, 2, NO_STREAM, NULL));
    OK(ferry_flush(job.comm));
    EQUAL(in, 42);
}

static bool is_connected(int peer)
{
    ferry_peer_info_t info = {.struct_size = sizeof info};
    OK(ferry_peer_info(job.comm, peer, &info));
    return info.connected;
}

TEST(connecting_needs_no_call_from_the_peer, .ranks = {3}, .env = "FERRY_CONNECT=lazy")
{
    if (job.rank == 0) {
        STATUS(ferry_connect(job.comm, (int[]){1, 3}, 2), FERRY_ERR_INVALID);
        CHECK(!is_connected(1));
        OK(ferry_connect(job.comm, (int[]){1, FERRY_NO_PEER}, 2));
        CHECK(is_connected(1) && !is_connected(2));
    }
    test_barrier();
    EQUAL(is_connected(0), job.rank == 1);
    test_barrier();
    if (job.rank == 2)
        OK(test_comm_destroy());
    test_barrier();
    if (job.rank == 0) {
        STATUS(ferry_connect(job.comm, (int[]){2}, 1), FERRY_ERR_PEER);
        ERROR_SAYS("rank 2");
    }
}

TEST(a_registered_buffer_travels_and_can_be_freed, .ranks = {2})
{
    for (int kind = 0; kind < memory_kinds(); kind++) {
        buffer_t buffer = buffer_new((memory_t)kind, MIB);
        OK(ferry_register(job.comm, buffer.data, buffer.bytes, &job.next, 1));
        if (job.rank == 0)
            fill(buffer, payload(0, kind), job.stream);
        else
            poison(buffer, job.stream);
        wait_ok(job.rank == 0 ? post_send(buffer, 1, 0) : post_recv(buffer, 0, 0));
        expect(buffer, buffer.bytes, payload(0, kind), job.stream);
        settle();
        buffer_free(buffer);
    }
    STATUS(ferry_register(job.comm, NULL, 1, &job.next, 1), FERRY_ERR_INVALID);
    ERROR_SAYS("buffer");
}

static void *post_and_flush(void *argument)
{
    int64_t tag = *(const int64_t *)argument, out[300], in[300];
    for (int i = 0; i < COUNT(out); i++) {
        out[i] = 1000 * tag + i;
        OK(ferry_send(job.comm, &out[i], sizeof *out, 0, tag, NO_STREAM));
        OK(ferry_irecv(job.comm, &in[i], sizeof *in, 0, tag, job.stream, NULL));
        OK(ferry_enqueue_flush(job.comm, job.stream));
        OK(ferry_stream_synchronize(job.stream));
        EQUAL(in[i], out[i]);
    }
    return NULL;
}

TEST(threads_may_post_and_flush_on_one_stream, .ranks = {1})
{
    pthread_t threads[3];
    int64_t tags[] = {1, 2, 3};
    for (int i = 0; i < COUNT(threads); i++)
        EQUAL(pthread_create(&threads[i], NULL, post_and_flush, &tags[i]), 0);
    for (int i = 0; i < COUNT(threads); i++)
        EQUAL(pthread_join(threads[i], NULL), 0);
}

/* The cancelled receive has borrowed the first one's staging, and must not pass it on. */
TEST(a_cancelled_receive_lends_nothing_to_another_stream, .ranks = {1},
     .flags = TEST_NO_COMM | TEST_OWN_QUEUES | TEST_ASYNC)
{
    ferry_config_t config = test_config();
    config.route = FERRY_ROUTE_STAGED;
    OK(ferry_comm_create(&config, &job.comm));
    buffer_t all = buffer_array(MEMORY_DEVICE, 2 * MIB, 4), host = buffer_new(MEMORY_HOST, 2 * MIB);
    buffer_t first = buffer_at(all, 0), other = buffer_at(all, 2);
    fill(host, payload(0, 1), NO_STREAM);
    fill(other, payload(0, 3), job.stream);
    poison(first, job.stream);
    settle();

    ferry_request_t requests[3];
    flag_t hold = stream_hold(job.stream);
    requests[0] = post_recv(first, 0, 1);
    OK(ferry_enqueue_wait(job.comm, &requests[0], 1, job.stream));
    requests[1] = post_recv(buffer_at(all, 1), 0, 2);
    OK(ferry_enqueue_wait(job.comm, &requests[1], 1, job.other_stream));
    OK(ferry_isend(job.comm, other.data, other.bytes, 0, 3, job.other_stream, &requests[2]));
    OK(ferry_send(job.comm, host.data, host.bytes, 0, 1, NO_STREAM));
    OK(ferry_cancel(job.comm, requests[1]));
    stream_sync(job.other_stream);
    stream_release(hold);
    wait_ok(requests[0]);
    expect(first, first.bytes, payload(0, 1), job.stream);
    wait_ok(post_recv(buffer_at(all, 3), 0, 3));
    wait_ok(requests[2]);
}
