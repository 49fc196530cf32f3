/* When both sides are ready, a wait on either one ends with no further help. */
#include "pass.h"

static const char *const memory_pairs[] = {"device_to_device", "host_to_host", "device_to_host",
                                           "host_to_device", NULL};

static memory_t memory_of(int rank)
{
    return job.variant % (rank == 0 ? 2 : 3) == 0 ? MEMORY_DEVICE : MEMORY_HOST;
}

/* Posts, and makes no call at all until the other side has finished. */
static void stay_away(buffer_t buffer, bool posts_first, int turn)
{
    if (!posts_first) {
        test_barrier();
        test_sleep_ms(1);
    }
    ferry_request_t request = job.rank == 0 ? post_send(buffer, 1, 0) : post_recv(buffer, 0, 0);
    if (posts_first)
        test_barrier();
    test_await(0, turn + 1);
    wait_ok(request);
    if (job.rank == 1)
        expect(buffer, buffer.bytes, payload(0, turn), job.stream);
}

static void wait_alone(buffer_t buffer, form_t form, int turn)
{
    transfer_t transfer = receiving(form, buffer, job.next, 0);
    transfer.sending = job.rank == 0;
    test_barrier();
    transfer_post(&transfer);
    transfer_wait(&transfer);
    if (transfer.sending)
        poison(buffer, job.stream);
    else
        expect(buffer, buffer.bytes, payload(0, turn), job.stream);
    OK(transfer_end(&transfer));
    settle();
    test_signal(0);
}

TEST(one_sides_wait_is_enough, .ranks = {2}, .variants = memory_pairs, .flags = TEST_SCALES)
{
    static const form_t forms[] = {FORM_BLOCKING, FORM_ENQUEUE, FORM_POLL};
    const size_t sizes[] = {job.full ? 256 * MIB : 5 * MIB + 1, 70001, 8};
    buffer_t whole = buffer_new(memory_of(job.rank), sizes[0]);
    for (int turn = 0; turn < 4 * COUNT(forms) * COUNT(sizes); turn++) {
        int waiter = turn % 2;
        bool absentee_first = turn & 2;
        form_t form = form_that_must_finish(forms[turn / 4 % 3], memory_of(0), memory_of(1));
        buffer_t buffer = buffer_view(whole, 0, sizes[turn / 12]);
        test_note("%zu bytes, only rank %d waits (%s), and it posts %s", buffer.bytes, waiter,
                  form_names[form], absentee_first ? "last" : "first");
        if (job.rank == 0)
            fill(buffer, payload(0, turn), job.stream);
        else
            poison(buffer, job.stream);
        if (job.rank == waiter)
            wait_alone(buffer, form, turn);
        else
            stay_away(buffer, absentee_first, turn);
        settle();
    }
}

static void shift_around_ring(buffer_t out, buffer_t in, int way, int turn)
{
    ferry_request_t requests[2] = {{0}, {0}};
    fill(out, payload(job.rank, turn), job.stream);
    poison(in, job.stream);
    if (way & 1)
        requests[1] = post_recv(in, job.previous, 0);
    requests[0] = post_send(out, job.next, 0);
    if (!(way & 1))
        requests[1] = post_recv(in, job.previous, 0);

    /* The send is waited for first, and alone, on every rank. */
    for (int i = 0; i < 2; i++) {
        if (way & 2)
            OK(ferry_enqueue_wait(job.comm, &requests[i], 1, job.stream));
        else
            wait_ok(requests[i]);
    }
    expect(in, in.bytes, payload(job.previous, turn), job.stream);
    settle();
    if (way & 2)
        wait_all_ok(requests, 2);
}

TEST(every_rank_may_send_first, .ranks = {2, 3, 4}, .flags = TEST_SCALES)
{
    const size_t sizes[] = {8, 70001, job.full ? 64 * MIB : 3 * MIB};
    buffer_t pairs[2] = {buffer_array(MEMORY_DEVICE, sizes[2], 2),
                         buffer_array(MEMORY_HOST, sizes[2], 2)};
    for (int turn = 0; turn < 8 * COUNT(sizes); turn++) {
        buffer_t pair = pairs[turn >> 2 & 1];
        size_t bytes = sizes[turn / 8];
        test_note("%zu bytes of %s memory, way %d", bytes, memory_name(pair.kind), turn % 4);
        shift_around_ring(buffer_view(pair, 0, bytes), buffer_view(buffer_at(pair, 1), 0, bytes),
                          turn % 4, turn);
    }
}

TEST(small_host_sends_are_buffered, .ranks = {2})
{
    buffer_t buffer = buffer_new(MEMORY_HOST, 8000);
    fill(buffer, payload(job.rank, 0), NO_STREAM);
    OK(ferry_send(job.comm, buffer.data, buffer.bytes, job.next, 0, NO_STREAM));
    poison(buffer, NO_STREAM);
    test_barrier();
    OK(ferry_recv(job.comm, buffer.data, buffer.bytes, job.next, 0, NO_STREAM, NULL));
    expect(buffer, buffer.bytes, payload(job.next, 0), NO_STREAM);
}

static const char *const connections[] = {"eager", "lazy", NULL};

TEST(two_ranks_need_no_third, .ranks = {4}, .variants = connections, .flags = TEST_NO_COMM)
{
    test_setenv("FERRY_CONNECT", connections[job.variant]);
    job.comm = test_comm_create();
    buffer_t buffer = buffer_new(MEMORY_DEVICE, MIB);
    if (job.rank == 0) {
        fill(buffer, payload(0, 0), job.stream);
        ferry_request_t request = post_send(buffer, 3, 0);
        test_signal(0); /* Rank 3 posts only after the post here has returned. */
        wait_ok(request);
    } else if (job.rank == 3) {
        test_await(0, 1);
        test_sleep_ms(30);
        poison(buffer, job.stream);
        wait_ok(post_recv(buffer, 0, 0));
        expect(buffer, buffer.bytes, payload(0, 0), job.stream);
    }
}

TEST(a_transfer_goes_on_while_its_sender_creates_a_communicator, .ranks = {2})
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 3 * MIB);
    ferry_request_t request = {0};
    if (job.rank == 0) {
        fill(buffer, payload(0, 0), job.stream);
        request = post_send(buffer, 1, 0);
    } else {
        poison(buffer, job.stream);
        wait_ok(post_recv(buffer, 0, 0));
        expect(buffer, buffer.bytes, payload(0, 0), job.stream);
    }
    ferry_comm_t *second = test_comm_create();
    wait_ok(request);
    OK(ferry_comm_destroy(second));
}

/* All the steps together are several times the limit, so staging has to be used again. */
TEST(a_host_far_ahead_of_its_stream_reuses_staging, .ranks = {2}, .flags = TEST_ASYNC,
     .env = "FERRY_STAGING_LIMIT=48M")
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 2 * MIB + 7);
    poison(buffer, job.stream);
    stream_delay(job.stream, 50);
    for (int step = 0; step < 120; step++) {
        test_note("step %d", step);
        if (job.rank == (step % 10 == 9)) {
            fill(buffer, payload(job.rank, step), job.stream);
            OK(ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, job.next, 0, job.stream));
        } else {
            OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, job.next, 0, job.stream));
            expect(buffer, buffer.bytes, payload(job.next, step), job.stream);
        }
    }
    settle();
    OK(ferry_flush(job.comm));
}
