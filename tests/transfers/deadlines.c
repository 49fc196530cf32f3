/* A peer that is alive but never answers. */
#include "pass.h"

#include <signal.h>
#include <stdlib.h>

/* An emulated NIC takes longer than the usual one to connect. */
#define DEADLINE_MS (getenv("TEST_NIC") ? 2000 : 150)
#define TAG 7

static void create_with_deadline(int64_t ms)
{
    ferry_config_t config = test_config();
    config.timeout_ms = ms;
    OK(ferry_comm_create(&config, &job.comm));
}

static void await_peer_failure(int peer)
{
    int64_t end = test_now_ms() + job.patience_ms;
    while (ferry_peer_status(job.comm, peer) == FERRY_OK && test_now_ms() < end)
        test_sleep_ms(1);
    STATUS(ferry_peer_status(job.comm, peer), FERRY_ERR_PEER);
}

static void time_out(transfer_t transfer)
{
    poison(transfer.buffer, job.stream);
    int64_t start = test_now_ms();
    STATUS(transfer_run(&transfer), FERRY_ERR_TIMEOUT);
    CHECK(test_now_ms() - start >= DEADLINE_MS - 1);
    AT_MOST(test_now_ms() - start, job.patience_ms / 2);
    CONTAINS(transfer.error, "rank %d", transfer.peer);
    CONTAINS(transfer.error, "tag %d", TAG);
    CONTAINS(transfer.error, "%zu bytes", transfer.buffer.bytes);
}

static const char *const waits[] = {"recv",        "send",         "flush_recv",
                                    "flush_send",  "enqueue_recv", "enqueue_send",
                                    "stream_wait", "stream_flush", NULL};

TEST(a_deadline_names_the_transfer_and_cuts_the_pair, .ranks = {3}, .variants = waits,
     .flags = TEST_NO_COMM)
{
    static const form_t forms[] = {FORM_BLOCKING,    FORM_BLOCKING,    FORM_FLUSH,
                                   FORM_DETACH,      FORM_ENQUEUE,     FORM_ENQUEUE,
                                   FORM_STREAM_WAIT, FORM_STREAM_FLUSH};
    transfer_t transfer = receiving(forms[job.variant], buffer_new(MEMORY_DEVICE, 54321), 1, TAG);
    transfer.sending = job.variant % 2;
    bool fails_all = waits_on_stream(transfer.form);
    create_with_deadline(job.rank == 0 ? DEADLINE_MS : 0);
    if (job.rank == 0) {
        time_out(transfer);
        STATUS(ferry_comm_status(job.comm), fails_all ? FERRY_ERR_TIMEOUT : FERRY_OK);
        STATUS(ferry_send(job.comm, NULL, 0, 1, 0, NO_STREAM), FERRY_ERR_TIMEOUT);
        STATUS(ferry_send(job.comm, NULL, 0, 2, 0, NO_STREAM),
               fails_all ? FERRY_ERR_TIMEOUT : FERRY_OK);
    } else if (job.rank == 1 || fails_all) {
        await_peer_failure(0);
        STATUS(ferry_send(job.comm, NULL, 0, 0, 0, NO_STREAM), FERRY_ERR_PEER);
    } else {
        OK(ferry_recv(job.comm, NULL, 0, 0, 0, NO_STREAM, NULL));
    }
    if (job.rank > 0) {
        send_number(job.comm, job.rank, 3 - job.rank, 0);
        EQUAL(recv_number(job.comm, 3 - job.rank, 0), 3 - job.rank);
    }
    test_barrier();
    if (job.rank == 0 && fails_all)
        test_comm_destroy();
}

static const char *const memories[] = {"device", "host", NULL};

static memory_t chosen_memory(void)
{
    return job.variant == 0 ? MEMORY_DEVICE : MEMORY_HOST;
}

TEST(blocking_sends_that_cross_time_out, .ranks = {2}, .variants = memories, .flags = TEST_NO_COMM)
{
    buffer_t buffer = buffer_new(chosen_memory(), 3 * MIB);
    create_with_deadline(DEADLINE_MS);
    ferry_status_t status =
        ferry_send(job.comm, buffer.data, buffer.bytes, job.next, TAG, job.stream);
    ERROR_SAYS("rank %d", job.next);

    /* The rank whose deadline comes first cuts the pair. */
    CHECK(status == FERRY_ERR_TIMEOUT || status == FERRY_ERR_PEER);
    CHECK(!test_on_all_ranks(status == FERRY_ERR_PEER));
}

TEST(a_blocking_send_to_oneself_times_out, .ranks = {1}, .variants = memories,
     .flags = TEST_NO_COMM)
{
    create_with_deadline(DEADLINE_MS);
    time_out(sending(FORM_BLOCKING, buffer_new(chosen_memory(), MIB), 0, TAG));
}

TEST(a_wildcard_receive_times_out_too, .ranks = {2}, .flags = TEST_NO_COMM | TEST_CPU)
{
    create_with_deadline(DEADLINE_MS);
    if (job.rank == 0) {
        STATUS(ferry_recv(job.comm, NULL, 0, FERRY_ANY_PEER, TAG, NO_STREAM, NULL),
               FERRY_ERR_TIMEOUT);
        ERROR_SAYS("tag %d", TAG);
    }
}

TEST(waits_probes_and_unwatched_requests_outlive_the_deadline, .ranks = {2}, .flags = TEST_NO_COMM)
{
    buffer_t buffers = buffer_array(MEMORY_DEVICE, 70000, 2);
    create_with_deadline(40);
    fill(buffers, payload(job.rank, 0), job.stream);
    poison(buffer_at(buffers, 1), job.stream);
    ferry_request_t requests[2] = {post_send(buffers, job.next, 0)};
    STATUS(ferry_wait(job.comm, requests[0], 80, NULL), FERRY_PENDING);
    STATUS(ferry_probe(job.comm, job.next, 1, 80, NULL), FERRY_PENDING);
    test_sleep_ms(80);
    test_barrier();
    requests[1] = post_recv(buffer_at(buffers, 1), job.next, 0);
    wait_all_ok(requests, 2);
    expect(buffer_at(buffers, 1), buffers.bytes, payload(job.next, 0), job.stream);
}

static const char *const waiters[] = {"host", "stream", NULL};

TEST(the_deadline_starts_when_the_stream_gets_there, .ranks = {2}, .variants = waiters,
     .flags = TEST_NO_COMM)
{
    const int64_t deadline_ms = 400 * job.slowdown;
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 70000);
    create_with_deadline(job.rank == 0 ? deadline_ms : 0);
    fill(buffer, payload(job.rank, 0), job.stream);
    if (job.rank == 0) {
        transfer_t send = sending(job.variant ? FORM_ENQUEUE : FORM_BLOCKING, buffer, 1, TAG);
        stream_delay(job.stream, deadline_ms * 5 / 4);
        OK(transfer_run(&send));
    } else {
        wait_ok(post_recv(buffer, 0, TAG));
    }
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
}

/* Rank 1 has posted both halves when it is stopped, and carries on with them when resumed. */
static void resume_too_late(buffer_t in, buffer_t out, bool held)
{
    ferry_request_t requests[2];
    ferry_message_t got[2];
    flag_t hold = {0};
    if (held)
        hold = stream_hold(job.stream);
    requests[0] = post_recv(in, 0, TAG);
    requests[1] = post_send(out, 0, TAG);
    test_sleep_ms(20);
    test_signal(0);
    test_await(1, 1);
    if (held)
        stream_release(hold);
    CHECK(ferry_wait_all(job.comm, requests, 2, job.patience_ms, got) != FERRY_PENDING);
    if (got[0].status == FERRY_OK)
        expect(in, in.bytes, payload(0, 0), job.stream);
    else
        STATUS(got[0].status, FERRY_ERR_PEER);
    settle();
}

static const char *const stops[] = {"device", "host", "device_not_ready", "host_not_ready", NULL};

TEST(buffers_are_untouched_once_destroy_returns, .ranks = {2}, .variants = stops,
     .flags = TEST_NO_COMM | TEST_ASYNC)
{
    /* The posts behind a hold must fit a bounded queue, and a long one has many chunks. */
    size_t bytes = job.variant < 2 ? 8 * MIB : MIB;
    buffer_t in = buffer_array(job.variant % 2 ? MEMORY_HOST : MEMORY_DEVICE, bytes, 2);
    buffer_t out = buffer_at(in, 1);
    create_with_deadline(job.rank == 0 ? DEADLINE_MS : 0);
    /* An emulated NIC may still be connecting at the stop, and UCX 1.13 aborts if it closes then.
     */
    if (getenv("TEST_NIC"))
        OK(ferry_connect(job.comm, &job.next, 1));
    poison(in, job.stream);
    fill(out, payload(job.rank, 0), job.stream);
    settle();
    if (job.rank == 1) {
        resume_too_late(in, out, job.variant >= 2);
        test_barrier();
        return;
    }
    test_await(0, 1);
    test_kill(1, SIGSTOP);
    OK(ferry_isend(job.comm, out.data, out.bytes, 1, TAG, job.stream, NULL));
    OK(ferry_irecv(job.comm, in.data, in.bytes, 1, TAG, job.stream, NULL));

    /* If the peer was ready, this side may manage both copies alone. */
    ferry_status_t status = ferry_flush(job.comm);
    CHECK(status == FERRY_ERR_TIMEOUT || (status == FERRY_OK && job.variant < 2));
    test_comm_destroy();
    fill(in, payload(0, 1), job.stream);
    fill(out, payload(0, 2), job.stream);
    settle();
    test_kill(1, SIGCONT);
    test_signal(1);
    test_barrier();
    expect(in, in.bytes, payload(0, 1), job.stream);
}
