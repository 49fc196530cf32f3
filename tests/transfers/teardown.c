/* Destroy and abort, with transfers and callers still in flight. */
#include "pass.h"
#include "process.h"

#include <pthread.h>

#define TAG 7

static const char *const memories[] = {"device", "host", NULL};

static memory_t chosen_memory(void)
{
    return job.variant == 0 ? MEMORY_DEVICE : MEMORY_HOST;
}

TEST(buffered_messages_outlive_their_senders_destroy, .ranks = {2}, .flags = TEST_CPU)
{
    const int count = 500;
    if (job.rank == 0) {
        for (int i = 0; i < count; i++)
            send_number(job.comm, i, 1, TAG);
        OK(test_comm_destroy());
        test_leave();
    }
    test_reap(0);
    test_sleep_ms(50);
    for (int i = 0; i < count; i++)
        EQUAL(recv_number(job.comm, 0, TAG), i);
    STATUS(ferry_recv(job.comm, NULL, 0, 0, TAG, NO_STREAM, NULL), FERRY_ERR_PEER);
    ERROR_SAYS("rank 0");
}

TEST(destroy_finishes_a_send_whose_receiver_is_late, .ranks = {2}, .variants = memories)
{
    buffer_t buffer = buffer_new(chosen_memory(), 3 * MIB);
    fill(buffer, payload(job.rank, 0), job.stream);
    if (job.rank == 0) {
        OK(ferry_isend(job.comm, buffer.data, buffer.bytes, 1, TAG, job.stream, NULL));
        OK(test_comm_destroy());
        poison(buffer, job.stream);
        return;
    }
    test_sleep_ms(100);
    wait_ok(post_recv(buffer, 0, TAG));
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
}

TEST(destroy_finishes_what_streams_wait_for, .ranks = {2}, .variants = memories)
{
    buffer_t buffer = buffer_new(chosen_memory(), 3 * MIB);
    fill(buffer, payload(job.rank, 0), job.stream);
    if (job.rank == 0) {
        stream_delay(job.stream, 20);
        OK(ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, 1, TAG, job.stream));
    } else {
        await_message(0, TAG);
        OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, TAG, job.stream));
    }
    OK(test_comm_destroy());
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
}

TEST(destroy_cancels_receives_and_fails_the_peers_transfers, .ranks = {2}, .variants = memories)
{
    buffer_t buffers = buffer_array(chosen_memory(), 70000, 2), second = buffer_at(buffers, 1);
    poison(buffers, job.stream);
    if (job.rank == 0) {
        post_recv(buffers, 1, 1);
        OK(ferry_irecv(job.comm, second.data, second.bytes, FERRY_ANY_PEER, 2, job.stream, NULL));
        await_message(1, TAG);
        OK(test_comm_destroy());
        expect(buffers, 0, 0, job.stream);
        return;
    }
    ferry_request_t requests[] = {post_recv(buffers, 0, TAG), post_send(second, 0, TAG)};
    for (int i = 0; i < 2; i++) {
        STATUS(ferry_wait(job.comm, requests[i], job.patience_ms, NULL), FERRY_ERR_PEER);
        ERROR_SAYS("rank 0");
    }
    STATUS(ferry_peer_status(job.comm, 0), FERRY_ERR_PEER);
}

TEST(destroy_gives_up_on_a_send_at_the_deadline, .ranks = {2}, .env = "FERRY_TIMEOUT=150ms")
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 70000);
    if (job.rank == 0) {
        OK(ferry_isend(job.comm, buffer.data, buffer.bytes, 1, TAG, job.stream, NULL));
        STATUS(test_comm_destroy(), FERRY_ERR_TIMEOUT);
        ERROR_SAYS("tag %d", TAG);
    }
}

TEST(ranks_that_destroy_with_sends_to_each_other_do_not_wait, .ranks = {2})
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 70000);
    OK(ferry_isend(job.comm, buffer.data, buffer.bytes, job.next, TAG, job.stream, NULL));
    test_barrier();
    STATUS(test_comm_destroy(), FERRY_ERR_PEER);
}

TEST(a_rank_may_exit_without_destroy, .ranks = {3}, .flags = TEST_CPU)
{
    pass_some(0, 1);
    test_barrier();
    if (job.rank == 0)
        test_leave();
    STATUS(ferry_recv(job.comm, NULL, 0, 0, TAG, NO_STREAM, NULL), FERRY_ERR_PEER);
    ERROR_SAYS("rank 0");
    pass_some(1, 2);
}

/* The harness's ranks return from main, so this runs the exit handlers with threads still up. */
TEST(a_process_ends_cleanly_with_a_live_communicator, .ranks = {2},
     .flags = TEST_FRESH | TEST_UNSANITIZED)
{
    static int64_t never_written;
    pass_some(0, 1);
    OK(ferry_irecv(job.comm, &never_written, 8, job.next, TAG, NO_STREAM, NULL));
    job.comm = NULL;
}

typedef struct {
    ferry_comm_t *comm;
    int call;
    ferry_status_t status;
    pthread_t thread;
} blocked_t;

static void *block(void *argument)
{
    blocked_t *blocked = argument;
    ferry_comm_t *comm = blocked->comm;
    ferry_request_t request = {0};
    size_t index = 0;
    if (blocked->call == 2 || blocked->call == 3)
        OK(ferry_irecv(comm, NULL, 0, 1, TAG, NO_STREAM, &request));
    if (blocked->call == 4)
        OK(ferry_irecv(comm, NULL, 0, 1, TAG, NO_STREAM, NULL));
    test_signal(0);
    if (blocked->call == 0)
        blocked->status = ferry_recv(comm, NULL, 0, 1, TAG, NO_STREAM, NULL);
    else if (blocked->call == 1)
        blocked->status = ferry_probe(comm, 1, TAG, FERRY_FOREVER, NULL);
    else if (blocked->call == 2)
        blocked->status = ferry_wait(comm, request, FERRY_FOREVER, NULL);
    else if (blocked->call == 3)
        blocked->status = ferry_wait_any(comm, &request, 1, FERRY_FOREVER, &index, NULL);
    else
        blocked->status = ferry_flush(comm);
    return NULL;
}

static const char *const endings[] = {"abort", "destroy", NULL};

TEST(blocked_threads_are_released, .ranks = {2}, .variants = endings, .flags = TEST_CPU)
{
    if (job.rank == 1)
        return;
    blocked_t blocked[5];
    for (int i = 0; i < COUNT(blocked); i++) {
        blocked[i] = (blocked_t){.comm = job.comm, .call = i};
        EQUAL(pthread_create(&blocked[i].thread, NULL, block, &blocked[i]), 0);
    }
    test_await(0, COUNT(blocked));
    test_sleep_ms(150 * job.slowdown);
    if (job.variant == 0)
        OK(ferry_comm_abort(job.comm));
    else
        test_comm_destroy();
    for (int i = 0; i < COUNT(blocked); i++) {
        test_note("blocking call %d", i);
        EQUAL(pthread_join(blocked[i].thread, NULL), 0);
        STATUS(blocked[i].status, FERRY_ERR_ABORTED);
    }
    test_comm_destroy();
}

TEST(abort_releases_streams_and_fails_every_later_call, .ranks = {2}, .variants = memories,
     .flags = TEST_ASYNC)
{
    buffer_t in = buffer_array(chosen_memory(), 70000, 2), out = buffer_at(in, 1);
    if (job.rank == 1) {
        STATUS(ferry_recv(job.comm, NULL, 0, 0, 1, NO_STREAM, NULL), FERRY_ERR_PEER);
        return;
    }
    poison(in, job.stream);
    ferry_request_t request = post_send(out, 1, TAG);
    OK(ferry_enqueue_recv(job.comm, in.data, in.bytes, 1, TAG, job.stream));
    OK(ferry_enqueue_wait(job.comm, &request, 1, job.other_stream));
    flag_t released = stream_mark(job.stream);
    test_sleep_ms(10);
    CHECK(!reached(released));
    OK(ferry_comm_abort(job.comm));
    OK(ferry_comm_abort(job.comm));
    expect(in, 0, 0, job.stream);
    settle();
    STATUS(ferry_comm_status(job.comm), FERRY_ERR_ABORTED);
    STATUS(ferry_wait(job.comm, request, job.patience_ms, NULL), FERRY_ERR_ABORTED);
    STATUS(ferry_send(job.comm, NULL, 0, 0, TAG, NO_STREAM), FERRY_ERR_ABORTED);
    STATUS(ferry_irecv(job.comm, NULL, 0, 1, TAG, NO_STREAM, NULL), FERRY_ERR_ABORTED);
    STATUS(ferry_flush(job.comm), FERRY_ERR_ABORTED);
    test_comm_destroy();
}

/* A joined thread can stay listed for a moment. */
static int threads_once_settled(int expected)
{
    for (int i = 0; i < 200 && process_threads() > expected; i++)
        test_sleep_ms(1);
    return process_threads();
}

TEST(cycles_end_with_the_descriptors_and_threads_they_began_with, .ranks = {2},
     .flags = TEST_NO_COMM | TEST_SCALES, .seconds = 30)
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 70000);
    int descriptors = 0, threads = 0, mappings = 0;
    int cycles = job.full ? (job.cuda ? 100 : 1000) : job.cuda ? 5 : 20;
    for (int cycle = -2; cycle < cycles; cycle++) {
        test_note("cycle %d", cycle);
        if (cycle == 0) {
            descriptors = process_descriptors();
            threads = process_threads();
            mappings = process_mappings();
        }
        job.comm = test_comm_create();
        transfer_t transfer = receiving(FORM_ENQUEUE, buffer, job.next, TAG);
        transfer.sending = job.rank == 0;
        fill(buffer, payload(job.rank, cycle), job.stream);
        OK(transfer_run(&transfer));
        if (job.rank == 1)
            send_number(job.comm, cycle, 0, TAG);
        else
            EQUAL(recv_number(job.comm, 1, TAG), cycle);
        OK(test_comm_destroy());
        expect(buffer, buffer.bytes, payload(0, cycle), job.stream);
        settle();
    }
    EQUAL(process_descriptors(), descriptors);
    AT_MOST(threads_once_settled(threads), threads);
    if (!SANITIZED)
        AT_MOST(process_mappings(), mappings + 10 + cycles / 10);
}
