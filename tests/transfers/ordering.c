/* A transfer touches its buffer after the work that was on the stream, and before what follows. */
#include "ordering.h"

static void take_turn(transfer_t transfer, bool slow, int turn)
{
    buffer_t buffer = transfer.buffer;
    uint64_t old = payload(job.rank, -1), sent = payload(0, turn);
    fill(buffer, old, transfer.stream);
    test_barrier();
    if (slow)
        stream_delay(transfer.stream, job.full ? 200 : 10);
    if (transfer.sending)
        fill(buffer, sent, transfer.stream);
    else
        expect(buffer, buffer.bytes, old, transfer.stream);
    transfer_post(&transfer);
    transfer_wait(&transfer);
    if (transfer.sending)
        poison(buffer, transfer.stream);
    else
        expect(buffer, buffer.bytes, sent, transfer.stream);
    OK(transfer_end(&transfer));
    stream_sync(transfer.stream);
    settle();
}

void check_turns_on(ferry_stream_t stream)
{
    static const form_t forms[] = {FORM_ENQUEUE, FORM_STREAM_WAIT, FORM_BLOCKING, FORM_STREAM_FLUSH,
                                   FORM_WAIT};
    static const memory_t kinds[] = {MEMORY_DEVICE, MEMORY_PINNED, MEMORY_DEVICE, MEMORY_HOST};
    for (int turn = 0; turn < 4 * COUNT(kinds); turn++) {
        size_t bytes = turn & 2 ? 64 : 3 * MIB;
        buffer_t buffer = buffer_view(pass_buffer(kinds[turn / 4], bytes), 0, bytes);
        transfer_t transfer = receiving(forms[turn % COUNT(forms)], buffer, job.next, 0);
        transfer.sending = job.rank == 0;
        transfer.stream = stream;
        test_note("%zu bytes of %s memory, %s, rank %d is slow", bytes, memory_name(buffer.kind),
                  form_names[transfer.form], turn % 2);
        take_turn(transfer, job.rank == turn % 2, turn);
    }
}

TEST(a_transfer_takes_its_turn_on_the_stream, .ranks = {2}, .flags = TEST_SCALES)
{
    check_turns_on(job.stream);
}

/* The same checks would pass by luck if the work before a send were not really slow. */
TEST(a_send_without_the_stream_is_caught_overtaking, .ranks = {2}, .flags = TEST_ASYNC)
{
    buffer_t buffer = buffer_new(MEMORY_PINNED, 70000);
    poison(buffer, NO_STREAM);
    if (job.rank == 0) {
        flag_t hold = stream_hold(job.stream);
        fill(buffer, payload(0, 0), job.stream);
        OK(ferry_send(job.comm, buffer.data, buffer.bytes, 1, 0, NO_STREAM));
        stream_release(hold);
        return;
    }
    OK(ferry_recv(job.comm, buffer.data, buffer.bytes, 0, 0, NO_STREAM, NULL));
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
    CHECK(settle_finds_mismatch());
}

static const char *const memories[] = {"device", "pinned", NULL};

TEST(posts_and_stream_waits_return_while_the_stream_is_busy, .ranks = {2}, .variants = memories,
     .flags = TEST_ASYNC)
{
    memory_t kind = job.variant == 0 ? MEMORY_DEVICE : MEMORY_PINNED;
    buffer_t out = buffer_new(kind, 70000), in = buffer_new(kind, 70000);
    poison(in, job.stream);
    settle();
    flag_t hold = stream_hold(job.stream);
    flag_t past_hold = stream_mark(job.stream);
    fill(out, payload(job.rank, 0), job.stream);
    ferry_request_t send = post_send(out, job.next, 0);
    OK(ferry_enqueue_recv(job.comm, in.data, in.bytes, job.next, 0, job.stream));
    test_barrier();
    STATUS(ferry_wait(job.comm, send, 5, NULL), FERRY_PENDING);
    CHECK(!reached(past_hold));
    test_barrier();
    stream_release(hold);
    expect(in, in.bytes, payload(job.next, 0), job.stream);
    wait_ok(send);
}

/* Sends tag 1 to rank 1 at once, and tag 0 only after its signal. */
static void send_early_then_late(buffer_t early, buffer_t late)
{
    fill(early, payload(0, 1), job.stream);
    fill(late, payload(0, 0), job.stream);
    wait_ok(post_send(early, 1, 1));
    test_await(0, 1);
    wait_ok(post_send(late, 1, 0));
}

TEST(other_streams_run_while_one_waits, .ranks = {2}, .flags = TEST_ASYNC | TEST_OWN_QUEUES)
{
    buffer_t buffers = buffer_array(MEMORY_DEVICE, 70000, 2);
    buffer_t late = buffer_at(buffers, 0), early = buffer_at(buffers, 1);
    if (job.rank == 0) {
        send_early_then_late(early, late);
        return;
    }
    OK(ferry_enqueue_recv(job.comm, late.data, late.bytes, 0, 0, job.stream));
    flag_t released = stream_mark(job.stream);
    poison(early, job.other_stream);
    OK(ferry_enqueue_recv(job.comm, early.data, early.bytes, 0, 1, job.other_stream));
    expect(early, early.bytes, payload(0, 1), job.other_stream);
    await_mark(stream_mark(job.other_stream));
    CHECK(!reached(released));
    test_signal(0);
    await_mark(released);
}

TEST(one_stream_posts_and_others_wait, .ranks = {2})
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 300000);
    ferry_stream_t waiters[] = {job.other_stream, stream_new(), job.stream};
    for (int turn = 0; turn < 2; turn++) {
        if (job.rank == turn)
            stream_delay(job.stream, 15);
        if (job.rank == 0)
            fill(buffer, payload(0, turn), job.stream);
        else
            poison(buffer, job.stream);
        ferry_request_t request = job.rank == 0 ? post_send(buffer, 1, 0) : post_recv(buffer, 0, 0);
        for (int i = 0; i < COUNT(waiters); i++) {
            OK(ferry_enqueue_wait(job.comm, &request, 1, waiters[i]));
            expect(buffer, buffer.bytes, payload(0, turn), waiters[i]);
        }
        settle();
        wait_ok(request);
    }
}

/* If a later wait copied again, it would undo what the stream wrote in between. */
TEST(only_the_first_wait_copies, .ranks = {2})
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 300000);
    fill(buffer, payload(job.rank, 0), job.stream);
    ferry_request_t request = job.rank == 0 ? post_send(buffer, 1, 0) : post_recv(buffer, 0, 0);
    OK(ferry_enqueue_wait(job.comm, &request, 1, job.stream));
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
    fill(buffer, payload(job.rank, 1), job.stream);
    OK(ferry_enqueue_wait(job.comm, &request, 1, job.stream));
    wait_ok(request);
    settle();
    test_barrier();
    expect(buffer, buffer.bytes, payload(job.rank, 1), job.stream);
}

TEST(transfers_end_in_another_order_than_they_began, .ranks = {2})
{
    ferry_request_t requests[6] = {{0}};
    buffer_t buffers = buffer_array(MEMORY_DEVICE, 100000, COUNT(requests));
    for (int i = 0; i < COUNT(requests) && job.rank == 1; i++) {
        poison(buffer_at(buffers, i), job.stream);
        requests[i] = post_recv(buffer_at(buffers, i), 0, i);
    }
    for (int i = COUNT(requests) - 1; i >= 0; i--) {
        buffer_t buffer = buffer_at(buffers, i);
        test_barrier();
        if (job.rank == 0) {
            test_sleep_ms(1);
            fill(buffer, payload(0, i), job.stream);
            wait_ok(post_send(buffer, 1, i));
            continue;
        }
        OK(ferry_enqueue_wait(job.comm, &requests[i], 1, job.stream));
        expect(buffer, buffer.bytes, payload(0, i), job.stream);
        settle();
        wait_ok(requests[i]);
        if (i > 0)
            STATUS(ferry_test(job.comm, requests[i - 1], NULL), FERRY_PENDING);
    }
}

TEST(a_stream_flush_leaves_other_streams_transfers_alone, .ranks = {2})
{
    buffer_t buffers = buffer_array(MEMORY_DEVICE, 70000, 2);
    buffer_t late = buffer_at(buffers, 0), early = buffer_at(buffers, 1);
    if (job.rank == 0) {
        send_early_then_late(early, late);
        return;
    }
    poison(late, job.other_stream);
    poison(early, job.stream);
    OK(ferry_irecv(job.comm, late.data, late.bytes, 0, 0, job.other_stream, NULL));
    OK(ferry_irecv(job.comm, early.data, early.bytes, 0, 1, job.stream, NULL));
    OK(ferry_enqueue_flush(job.comm, job.stream));
    expect(early, early.bytes, payload(0, 1), job.stream);
    settle();
    test_signal(0);
    OK(ferry_enqueue_flush(job.comm, job.other_stream));
    expect(late, late.bytes, payload(0, 0), job.other_stream);
}
