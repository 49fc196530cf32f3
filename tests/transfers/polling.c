/* The choice of the wait mode, ranks and communicators that differ in it, and what ends a polling
 * wait for a peer that never answers. */
#include "modes.h"

#include <signal.h>

#define TAG 7
#define SILENT 0 /* the rank that the others wait for */

static const size_t sizes[] = {16, SHORT_MAX, 70001, 5 * MIB + 3};

TEST(the_field_wins_over_the_variable_and_splits_inherit_it, .ranks = {1},
     .flags = TEST_NO_COMM | TEST_ASYNC)
{
    static const char *const values[] = {NULL, "park", "poll"};
    for (int value = 0; value < COUNT(values); value++) {
        test_setenv("FERRY_WAIT", values[value]);
        for (int field = FERRY_WAIT_DEFAULT; field <= FERRY_WAIT_POLL; field++) {
            test_note("FERRY_WAIT=%s, wait = %d", value ? values[value] : "", field);
            ferry_comm_t *comm = comm_in_mode((ferry_wait_mode_t)field, 0), *part = NULL;
            OK(ferry_comm_split(comm, 0, 0, &part));
            EQUAL(polls(comm), (field ? field : value) == FERRY_WAIT_POLL);
            EQUAL(polls(part), polls(comm));
            OK(ferry_comm_destroy(part));
            OK(ferry_comm_destroy(comm));
        }
    }
}

TEST(one_rank_parks_and_the_other_polls, .ranks = {2}, .flags = TEST_NO_COMM, .seconds = 30)
{
    static const form_t forms[] = {FORM_WAIT, FORM_BLOCKING, FORM_ENQUEUE, FORM_STREAM_WAIT};
    job.comm = comm_in_mode(job.rank ? FERRY_WAIT_POLL : FERRY_WAIT_PARK, 0);
    if (!polling_holds(job.comm, job.rank == 1))
        return;
    EQUAL(polls(job.comm), job.rank);
    buffer_t pair = buffer_array(MEMORY_DEVICE, sizes[3], 2);
    pass_buffer(MEMORY_DEVICE, sizes[3]);
    for (int size = 0; size < COUNT(sizes); size++) {
        for (int turn = 0; turn < 2 * COUNT(forms) * COUNT(forms); turn++)
            pass((pass_t){.from = turn % 2,
                          .to = 1 - turn % 2,
                          .bytes = sizes[size],
                          .from_memory = MEMORY_DEVICE,
                          .to_memory = MEMORY_DEVICE,
                          .send_form = forms[turn / 2 % COUNT(forms)],
                          .recv_form = forms[turn / 2 / COUNT(forms)],
                          .receive_first = (turn / 2 + size) % 3 == 0});
    }
    test_note("exchanges");
    for (int round = 0; round < 5 * COUNT(sizes); round++)
        enqueue_exchange(job.comm, pair, sizes[round % COUNT(sizes)], round, job.stream);
    settle();
}

static const char *const stream_counts[] = {"one_stream", "two_streams", NULL};

TEST(a_process_has_a_communicator_of_each_kind, .ranks = {2}, .variants = stream_counts,
     .flags = TEST_NO_COMM)
{
    job.comm = comm_in_mode(FERRY_WAIT_POLL, 0);
    if (!polling_holds(job.comm, true))
        return;
    ferry_comm_t *parking = comm_in_mode(FERRY_WAIT_PARK, 0);
    CHECK(polls(job.comm) && !polls(parking));
    buffer_t pairs = buffer_array(MEMORY_DEVICE, sizes[3], 4);
    for (int round = 0; round < 5 * COUNT(sizes); round++) {
        enqueue_exchange(job.comm, pairs, sizes[round % COUNT(sizes)], 2 * round, job.stream);
        enqueue_exchange(parking, buffer_at(pairs, 2), sizes[round / 5], 2 * round + 1,
                         job.variant ? job.other_stream : job.stream);
    }
    settle();
    OK(ferry_flush(parking));
    test_barrier();
    OK(ferry_comm_destroy(parking));
}

static const char *const mode_names[] = {"park", "poll", NULL};

static void send_one_and_then_the_rest(buffer_t buffers, int count, int first, int round)
{
    ferry_request_t requests[8];
    for (int i = 0; i < count; i++) {
        int tag = (first + i) % count;
        fill(buffer_at(buffers, tag), payload(round, tag), job.stream);
        requests[i] = post_send(buffer_at(buffers, tag), 1, tag);
        if (i == 0)
            test_await(0, round + 1);
    }
    wait_all_ok(requests, count);
}

static void wait_for_one_and_then_the_rest(buffer_t buffers, int count, int first, int round)
{
    ferry_request_t requests[8];
    for (int tag = 0; tag < count; tag++)
        poison(buffer_at(buffers, tag), job.stream);
    settle();
    for (int tag = 0; tag < count; tag++)
        requests[tag] = post_recv(buffer_at(buffers, tag), 0, tag);
    OK(ferry_enqueue_wait(job.comm, requests, (size_t)count, job.stream));
    flag_t released = stream_mark(job.stream);
    test_signal(1);
    EQUAL(wait_ok(requests[first]).tag, first);
    requests[first] = (ferry_request_t){0};
    if (!test_one_queue())
        expect(buffer_at(buffers, first), buffers.bytes, payload(round, first), NO_STREAM);
    CHECK(!reached(released));
    test_signal(0);
    for (int tag = 0; tag < count; tag++)
        expect(buffer_at(buffers, tag), buffers.bytes, payload(round, tag), job.stream);
    settle();
    wait_all_ok(requests, count);
}

TEST(a_host_wait_ends_before_the_stream_wait_that_it_is_part_of, .ranks = {2},
     .variants = mode_names, .flags = TEST_NO_COMM | TEST_ASYNC)
{
    const int count = 3;
    if (!job.variant && test_one_queue()) {
        test_skip("on one queue, a parked stream holds the copy that the host waits for");
        return;
    }
    job.comm = comm_in_mode(job.variant ? FERRY_WAIT_POLL : FERRY_WAIT_PARK, 0);
    if (!polling_holds(job.comm, job.variant))
        return;
    buffer_t buffers = buffer_array(MEMORY_DEVICE, 100, count);
    warm_up(0, 1);
    for (int round = 0; round < count; round++) {
        test_note("only message %d is sent", round);
        if (job.rank == 1) {
            wait_for_one_and_then_the_rest(buffers, count, round, round);
        } else {
            test_await(1, round + 1);
            send_one_and_then_the_rest(buffers, count, round, round);
        }
    }
}

/* False if the case is skipped. */
static bool prepare_to_poll(int64_t timeout_ms)
{
    job.comm = comm_in_mode(FERRY_WAIT_POLL, job.rank == SILENT ? 0 : timeout_ms);
    if (!polling_holds(job.comm, true))
        return false;
    warm_up(SILENT, 1);
    warm_up(2, SILENT);
    return true;
}

typedef struct {
    buffer_t in;
    flag_t released;
} vain_wait_t;

/* Rank 1 waits for a short message, rank 2 for a batch, and rank 3 for a long send. */
static vain_wait_t wait_in_vain(void)
{
    buffer_t pair = buffer_array(MEMORY_DEVICE, MIB, 2);
    buffer_t in = buffer_view(pair, 0, job.rank == 1 ? 16 : MIB);
    buffer_t out = buffer_view(buffer_at(pair, 1), 0, job.rank == 2 ? 16 : MIB);
    ferry_op_t ops[] = {op_for(FERRY_OP_SEND, out, SILENT, TAG),
                        op_for(FERRY_OP_RECV, in, SILENT, TAG)};
    poison(in, job.stream);
    fill(out, payload(job.rank, 0), job.stream);
    settle();
    if (job.rank == 1)
        OK(ferry_enqueue_recv(job.comm, in.data, in.bytes, SILENT, TAG, job.stream));
    else if (job.rank == 2)
        OK(ferry_enqueue_batch(job.comm, ops, 2, job.stream));
    else
        OK(ferry_enqueue_send(job.comm, out.data, out.bytes, SILENT, TAG, job.stream));
    return (vain_wait_t){in, stream_mark(job.stream)};
}

static void check_it_goes_on(vain_wait_t wait)
{
    test_sleep_ms(30);
    CHECK(!reached(wait.released));
    OK(ferry_comm_status(job.comm));
}

static void check_it_fails(vain_wait_t wait, ferry_status_t status)
{
    await_mark(wait.released);
    STATUS(ferry_comm_status(job.comm), status);
    if (status != FERRY_ERR_ABORTED)
        ERROR_SAYS("rank %d", SILENT);
    expect(wait.in, 0, 0, job.stream);
    settle();
}

/* The device is still of use, and so are the flags that the failed waits have given back. */
static void check_a_new_communicator_works(void)
{
    test_barrier();
    test_comm_destroy();
    job.comm = comm_in_mode(FERRY_WAIT_POLL, 0);
    buffer_t pair = buffer_array(MEMORY_DEVICE, 70001, 2);
    for (int round = 0; round < 6; round++)
        enqueue_exchange(job.comm, pair, round % 2 ? 70001 : 16, round, job.stream);
    settle();
}

TEST(abort_ends_a_polling_wait, .ranks = {4}, .flags = TEST_NO_COMM | TEST_ASYNC)
{
    if (!prepare_to_poll(FERRY_FOREVER))
        return;
    if (job.rank != SILENT) {
        vain_wait_t wait = wait_in_vain();
        check_it_goes_on(wait);
        OK(ferry_comm_abort(job.comm));
        check_it_fails(wait, FERRY_ERR_ABORTED);
    }
    check_a_new_communicator_works();
}

TEST(the_deadline_ends_a_polling_wait, .ranks = {4}, .flags = TEST_NO_COMM | TEST_ASYNC)
{
    const int64_t deadline_ms = 200;
    if (!prepare_to_poll(deadline_ms))
        return;
    if (job.rank != SILENT) {
        int64_t start = test_now_ms();
        check_it_fails(wait_in_vain(), FERRY_ERR_TIMEOUT);
        CHECK(test_now_ms() - start >= deadline_ms - 1);
    }
    check_a_new_communicator_works();
}

static const char *const victims[] = {"idle", "polling", NULL};

TEST(a_killed_peer_ends_a_polling_wait, .ranks = {4}, .variants = victims,
     .flags = TEST_NO_COMM | TEST_ASYNC)
{
    if (!prepare_to_poll(FERRY_FOREVER))
        return;
    if (job.rank == SILENT) {
        buffer_t buffer = buffer_new(MEMORY_DEVICE, 16);
        if (job.variant == 1)
            OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 1, TAG, job.stream));
        test_signal(0);
        test_linger();
    }
    vain_wait_t wait = wait_in_vain();
    check_it_goes_on(wait);
    test_signal(0);
    if (job.rank == 1) {
        test_await(0, job.size);
        test_kill(SILENT, SIGKILL);
    }
    check_it_fails(wait, FERRY_ERR_PEER);
    test_barrier();
    test_comm_destroy();
}
