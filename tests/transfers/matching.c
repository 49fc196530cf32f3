/* Messages match by communicator, sender and tag, in posting order. */
#include "pass.h"

#include <stdlib.h>

static const char *const memories[] = {"device", "host", NULL};

static memory_t chosen_memory(void)
{
    return job.variant == 0 ? MEMORY_DEVICE : MEMORY_HOST;
}

/* Some pairs differ only in bits that a narrower tag would lose. */
TEST(tags_are_received_in_any_order, .ranks = {2}, .variants = memories)
{
    static const int64_t tags[] = {0,
                                   1,
                                   (int64_t)1 << 31,
                                   (int64_t)1 << 32,
                                   ((int64_t)1 << 48) + 1,
                                   (int64_t)1 << 62,
                                   FERRY_TAG_MAX >> 1,
                                   FERRY_TAG_MAX};
    for (size_t bytes = 100; bytes <= 100000; bytes *= 1000) {
        buffer_t buffers = buffer_array(chosen_memory(), bytes, COUNT(tags));
        ferry_request_t requests[COUNT(tags)];
        if (job.rank == 0) {
            for (int i = 0; i < COUNT(tags); i++) {
                fill(buffer_at(buffers, i), payload(0, i), job.stream);
                requests[i] = post_send(buffer_at(buffers, i), 1, tags[i]);
            }
            wait_all_ok(requests, COUNT(tags));
            continue;
        }
        for (int i = COUNT(tags) - 1; i >= 0; i--) {
            poison(buffer_at(buffers, i), job.stream);
            EQUAL(wait_ok(post_recv(buffer_at(buffers, i), 0, tags[i])).tag, tags[i]);
            expect(buffer_at(buffers, i), bytes, payload(0, i), job.stream);
        }
    }
}

TEST(senders_that_share_a_tag_are_told_apart, .ranks = {3}, .variants = memories)
{
    buffer_t buffer = buffer_new(chosen_memory(), 50000);
    if (job.rank > 0) {
        fill(buffer, payload(job.rank, 0), job.stream);
        test_await(0, job.rank - 1);
        wait_ok(post_send(buffer, 0, 5));
        return;
    }
    await_message(1, 5);
    test_signal(0);
    for (int peer = 2; peer > 0; peer--) {
        poison(buffer, job.stream);
        EQUAL(wait_ok(post_recv(buffer, peer, 5)).peer, peer);
        expect(buffer, buffer.bytes, payload(peer, 0), job.stream);
    }
}

TEST(communicators_do_not_see_each_other, .ranks = {2})
{
    ferry_comm_t *comms[2] = {job.comm, test_comm_create()};
    buffer_t buffers = buffer_array(MEMORY_DEVICE, 50000, 2);
    ferry_request_t requests[2] = {{0}};
    for (int turn = 0; turn < 2; turn++) {
        int i = job.rank == 0 ? turn : 1 - turn;
        buffer_t buffer = buffer_at(buffers, i);
        if (job.rank == 0) {
            fill(buffer, payload(0, i), job.stream);
            OK(ferry_isend(comms[i], buffer.data, buffer.bytes, 1, 5, job.stream, &requests[i]));
        } else {
            poison(buffer, job.stream);
            OK(ferry_recv(comms[i], buffer.data, buffer.bytes, 0, 5, job.stream, NULL));
            expect(buffer, buffer.bytes, payload(0, i), job.stream);
        }
    }
    for (int i = 0; i < 2 && job.rank == 0; i++)
        OK(ferry_wait(comms[i], requests[i], job.patience_ms, NULL));
    settle();
    OK(ferry_comm_destroy(comms[1]));
}

static void send_large_and_small(buffer_t large, buffer_t small, int pairs)
{
    for (int i = 0; i < pairs; i++) {
        buffer_t a = buffer_at(large, i), b = buffer_at(small, i);
        stream_delay(job.stream, 10);
        fill(a, payload(0, 2 * i), job.stream);
        fill(b, payload(0, 2 * i + 1), NO_STREAM);
        OK(ferry_isend(job.comm, a.data, a.bytes, 1, 3, job.stream, NULL));
        OK(ferry_isend(job.comm, b.data, b.bytes, 1, 3, NO_STREAM, NULL));
    }
    OK(ferry_flush(job.comm));
}

TEST(a_small_message_never_overtakes_one_that_waits_for_its_stream, .ranks = {2},
     .variants = memories, .flags = TEST_SCALES)
{
    const int pairs = 3;
    size_t bytes = job.full ? 64 * MIB : 3 * MIB;
    buffer_t large = buffer_array(chosen_memory(), bytes, pairs);
    if (job.rank == 0) {
        send_large_and_small(large, buffer_array(MEMORY_HOST, 8, pairs), pairs);
        return;
    }
    for (int i = 0; i < 2 * pairs; i++) {
        size_t length = i % 2 ? 8 : bytes;
        poison(large, job.stream);
        EQUAL(wait_ok(post_recv(large, 0, 3)).bytes, length);
        expect(large, length, payload(0, i), job.stream);
    }
}

TEST(many_messages_on_one_tag_keep_their_order, .ranks = {2}, .variants = memories)
{
    ferry_request_t requests[120];
    buffer_t buffers = buffer_array(chosen_memory(), 12000, COUNT(requests));
    for (int i = 0; i < COUNT(requests); i++) {
        buffer_t buffer = buffer_at(buffers, i);
        size_t length = (size_t)i * 2741 % buffer.bytes;
        if (job.rank == 0) {
            /* Half of the receives are posted before their sends, and half after. */
            test_await(0, 1);
            fill(buffer_view(buffer, 0, length), payload(0, i), job.stream);
            requests[i] = post_send(buffer_view(buffer, 0, length), 1, 3);
            test_signal(1);
        } else {
            if (i == COUNT(requests) / 2) {
                test_signal(0);
                test_await(1, COUNT(requests));
            }
            poison(buffer, job.stream);
            requests[i] = post_recv(buffer, 0, 3);
        }
    }
    wait_all_ok(requests, COUNT(requests));
    for (int i = 0; i < COUNT(requests) && job.rank == 1; i++)
        expect(buffer_at(buffers, i), (size_t)i * 2741 % buffers.bytes, payload(0, i), job.stream);
}

TEST(an_empty_message_matches_exactly_one_receive, .ranks = {2}, .variants = memories)
{
    static const size_t sizes[] = {0, 8, 0, MIB, 0, 0};
    buffer_t buffer = buffer_new(chosen_memory(), MIB);
    for (int i = 0; i < COUNT(sizes); i++) {
        /* Empty messages go from and to both null and real pointers. */
        buffer_t nothing = {0}, part = buffer_view(buffer, 0, sizes[i]);
        if (job.rank == 0) {
            fill(part, payload(0, i), job.stream);
            wait_ok(post_send(i % 2 ? part : nothing, 1, 3));
        } else {
            poison(buffer, job.stream);
            EQUAL(wait_ok(post_recv(i == 2 || i == 5 ? nothing : buffer, 0, 3)).bytes, sizes[i]);
            expect(buffer, sizes[i], payload(0, i), job.stream);
        }
    }
    test_barrier();
    STATUS(ferry_probe(job.comm, FERRY_ANY_PEER, FERRY_ANY_TAG, 5, NULL), FERRY_PENDING);
}

TEST(a_rank_sends_to_itself, .ranks = {1, 3})
{
    static const size_t sizes[] = {0, 8, 8001, 3 * MIB + 1};
    buffer_t pairs[2] = {buffer_array(MEMORY_DEVICE, 3 * MIB + 1, 2),
                         buffer_array(MEMORY_HOST, 3 * MIB + 1, 2)};
    for (int turn = 0; turn < 64; turn++) {
        size_t bytes = sizes[turn % 4];
        buffer_t from = buffer_view(pairs[turn >> 2 & 1], 1, bytes);
        buffer_t to = buffer_view(buffer_at(pairs[turn >> 3 & 1], 1), 6, bytes);
        form_t form = turn & 32 ? FORM_ENQUEUE : FORM_BLOCKING;
        form = form_that_must_finish(form, from.kind, to.kind);
        bool send_first = turn & 16;
        transfer_t second =
            send_first ? receiving(form, to, job.rank, 2) : sending(form, from, job.rank, 2);
        test_note("%zu bytes from %s to %s memory, %s first, then %s", bytes,
                  memory_name(from.kind), memory_name(to.kind), send_first ? "send" : "receive",
                  form_names[form]);
        fill(from, payload(job.rank, turn), job.stream);
        poison(to, job.stream);
        ferry_request_t first =
            send_first ? post_send(from, job.rank, 2) : post_recv(to, job.rank, 2);
        OK(transfer_run(&second));
        EQUAL(wait_ok(first).peer, job.rank);
        expect(to, bytes, payload(job.rank, turn), job.stream);
        settle();
    }
}

TEST(wildcards_take_each_senders_messages_in_order, .ranks = {4}, .variants = memories)
{
    const int each = 6;
    buffer_t buffer = buffer_new(chosen_memory(), 20000);
    for (int i = 0; i < each && job.rank > 0; i++) {
        buffer_t part = buffer_view(buffer, 0, i % 2 ? 20000 : 20);
        fill(part, payload(job.rank, i), job.stream);
        wait_ok(post_send(part, 0, 10 * job.rank + i));
    }
    int seen[TEST_MAX_RANKS] = {0};
    for (int i = 0; i < each * (job.size - 1) && job.rank == 0; i++) {
        poison(buffer, job.stream);
        ferry_message_t got = wait_ok(post_recv(buffer, FERRY_ANY_PEER, FERRY_ANY_TAG));
        CHECK(got.peer > 0 && got.peer < job.size);
        int sequence = seen[got.peer]++;
        EQUAL(got.tag, 10 * got.peer + sequence);
        expect(buffer, sequence % 2 ? 20000 : 20, payload(got.peer, sequence), job.stream);
    }
}

TEST(the_oldest_receive_that_fits_gets_the_message, .ranks = {2}, .flags = TEST_CPU)
{
    static const struct {
        int peer;
        int64_t tag;
        int64_t number;
    } receives[] = {{0, 2, 3}, {FERRY_ANY_PEER, 1, 0},
                    {0, 1, 1}, {0, FERRY_ANY_TAG, 2},
                    {0, 1, 4}, {FERRY_ANY_PEER, FERRY_ANY_TAG, 5}};
    static const int64_t tags[] = {1, 1, 1, 2, 1, 9};
    int64_t numbers[COUNT(receives)] = {0};
    ferry_request_t requests[COUNT(receives)] = {{0}};
    for (int i = 0; i < COUNT(receives) && job.rank == 1; i++)
        OK(ferry_irecv(job.comm, &numbers[i], 8, receives[i].peer, receives[i].tag, NO_STREAM,
                       &requests[i]));
    test_barrier();
    for (int i = 0; i < COUNT(tags) && job.rank == 0; i++)
        send_number(job.comm, i, 1, tags[i]);
    wait_all_ok(requests, COUNT(requests));
    for (int i = 0; i < COUNT(receives) && job.rank == 1; i++)
        EQUAL(numbers[i], receives[i].number);
}

TEST(a_stream_can_wait_for_any_peer_or_tag, .ranks = {3})
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 50000);
    for (int turn = 0; turn < 4; turn++) {
        int sender = 1 + turn % 2;
        test_barrier();
        if (job.rank == sender) {
            test_sleep_ms(turn < 2 ? 0 : 5);
            fill(buffer, payload(sender, turn), job.stream);
            wait_ok(post_send(buffer, 0, 4));
        } else if (job.rank == 0) {
            poison(buffer, job.stream);
            OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes,
                                  turn % 3 ? FERRY_ANY_PEER : sender, turn == 1 ? 4 : FERRY_ANY_TAG,
                                  job.stream));
            expect(buffer, buffer.bytes, payload(sender, turn), job.stream);
            settle();
        }
    }
}

TEST(a_probe_describes_a_message_and_leaves_it, .ranks = {2}, .variants = memories)
{
    buffer_t buffer = buffer_new(chosen_memory(), 70000);
    STATUS(ferry_probe(job.comm, job.next, 6, 0, NULL), FERRY_PENDING);
    test_barrier();
    if (job.rank == 0) {
        test_sleep_ms(5);
        fill(buffer, payload(0, 0), job.stream);
        ferry_request_t request = post_send(buffer, 1, 6);
        send_number(job.comm, 77, 1, 7);
        wait_ok(request);
        return;
    }
    ferry_message_t found = {0};
    OK(ferry_probe(job.comm, 0, 7, FERRY_FOREVER, &found));
    EQUAL(found.bytes, 8);
    for (int i = 0; i < 4; i++) {
        found = await_message(i & 1 ? FERRY_ANY_PEER : 0, i & 2 ? FERRY_ANY_TAG : 6);
        EQUAL(found.peer, 0);
        EQUAL(found.tag, 6);
        EQUAL(found.bytes, buffer.bytes);
    }
    STATUS(ferry_probe(job.comm, 0, 8, 5, &found), FERRY_PENDING);
    poison(buffer, job.stream);
    ferry_request_t request = post_recv(buffer, 0, 6);
    EQUAL(await_message(0, FERRY_ANY_TAG).tag, 7);
    wait_ok(request);
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
    EQUAL(recv_number(job.comm, 0, 7), 77);
}

TEST(no_peer_succeeds_at_once_and_moves_nothing, .ranks = {1})
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 50000);
    poison(buffer, job.stream);
    for (int turn = 0; turn < 2 * FORMS; turn++) {
        transfer_t transfer = receiving((form_t)(turn / 2), buffer, FERRY_NO_PEER, 3);
        transfer.sending = turn % 2;
        test_note("%s, %s", transfer.sending ? "send" : "receive", form_names[transfer.form]);
        OK(transfer_run(&transfer));
        if (transfer.described) {
            EQUAL(transfer.got.peer, FERRY_NO_PEER);
            EQUAL(transfer.got.bytes, 0);
            EQUAL(transfer.got.route, FERRY_ROUTE_AUTO);
        }
    }
    expect(buffer, 0, 0, job.stream);
    STATUS(ferry_probe(job.comm, FERRY_ANY_PEER, FERRY_ANY_TAG, 0, NULL), FERRY_PENDING);
}

TEST(thousands_of_tags_may_be_pending, .ranks = {2}, .flags = TEST_CPU | TEST_SCALES)
{
    int count = job.full ? 200000 : 5000;
    int64_t *numbers = calloc((size_t)count, sizeof *numbers);
    CHECK(numbers);
    for (int i = 0; i < count; i++) {
        if (job.rank == 0) {
            numbers[i] = 3 * (int64_t)i + 1;
            OK(ferry_isend(job.comm, &numbers[i], 8, 1, i, NO_STREAM, NULL));
        } else {
            int last = count - 1 - i;
            OK(ferry_irecv(job.comm, &numbers[last], 8, 0, last, NO_STREAM, NULL));
        }
    }
    OK(ferry_flush(job.comm));
    for (int i = 0; i < count; i++)
        EQUAL(numbers[i], 3 * (int64_t)i + 1);
    free(numbers);
}
