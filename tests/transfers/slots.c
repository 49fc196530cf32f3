/* Short device messages, which wait for their receives in slots at the receiver. Rank 0 sends. */
#include "modes.h"

#include "pattern.h"

#define INBOX_UNITS 2048 /* A message takes at least one, and the longest takes eight. */

static const size_t sizes[] = {1, 16, 1008, 1009, 4099, SHORT_MAX};

static ferry_request_t send_payload(ferry_comm_t *comm, buffer_t buffer, int64_t tag)
{
    ferry_request_t request = {0};
    fill(buffer, payload(0, tag), job.stream);
    OK(ferry_isend(comm, buffer.data, buffer.bytes, 1, tag, job.stream, &request));
    return request;
}

/* Every rank calls it. Afterwards the only copy of the message is in its slot. */
static void leave_in_a_slot(size_t bytes, int64_t tag)
{
    if (job.rank == 0) {
        buffer_t buffer = buffer_view(pass_buffer(MEMORY_DEVICE, bytes), 0, bytes);
        wait_ok(send_payload(job.comm, buffer, tag));
        poison(buffer, NO_STREAM);
    }
    test_barrier();
}

static void receive_payload(form_t form, buffer_t buffer, int64_t tag)
{
    transfer_t t =
        receiving(form_that_must_finish(form, MEMORY_DEVICE, buffer.kind), buffer, 0, tag);
    poison(buffer, job.stream);
    OK(transfer_run(&t));
    expect(buffer, buffer.bytes, payload(0, tag), job.stream);
    settle();
    if (t.described && on_device(buffer.kind))
        EQUAL(t.got.route, expected_route(MEMORY_DEVICE, buffer.kind));
}

typedef enum {
    ISEND,
    POST,
    ENQUEUE_BATCH,
    ENQUEUE_SEND
} call_t;

static const char *const calls[] = {"isend", "post", "enqueue_batch", "enqueue_send", NULL};

static void send_to_the_end(call_t call, buffer_t buffer, int64_t tag)
{
    ferry_op_t op = op_for(FERRY_OP_SEND, buffer, 1, tag);
    ferry_request_t request = {0};
    fill(buffer, payload(0, tag), job.stream);
    if (call == ISEND)
        request = post_send(buffer, 1, tag);
    else if (call == POST)
        OK(ferry_post(job.comm, &op, 1, job.stream, &request));
    else if (call == ENQUEUE_BATCH)
        OK(ferry_enqueue_batch(job.comm, &op, 1, job.stream));
    else
        OK(ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, 1, tag, job.stream));
    if (request.id)
        EQUAL(wait_ok(request).route, expected_route(MEMORY_DEVICE, MEMORY_DEVICE));
    poison(buffer, job.stream);
    settle();
    OK(ferry_flush(job.comm));
}

TEST(a_short_send_ends_without_a_receive, .ranks = {2}, .variants = calls, .flags = TEST_NO_COMM)
{
    bool must_poll = job.variant == ENQUEUE_SEND;
    job.comm = comm_in_mode(must_poll ? FERRY_WAIT_POLL : FERRY_WAIT_DEFAULT, 0);
    if (!polling_holds(job.comm, must_poll))
        return;
    buffer_t buffer = buffer_new(MEMORY_DEVICE, SHORT_MAX);
    await_slots(0, 1);
    for (int tag = 0; job.rank == 0 && tag < 2 * FORMS; tag++)
        send_to_the_end((call_t)job.variant,
                        buffer_view(buffer, (size_t)tag % 5, sizes[tag % COUNT(sizes)]), tag);
    test_barrier();
    for (int tag = 0; job.rank == 1 && tag < 2 * FORMS; tag++)
        receive_payload((form_t)(tag / 2),
                        buffer_view(buffer, (size_t)tag % 4, sizes[tag % COUNT(sizes)]), tag);
}

static const char *const reasons[] = {"sync_sends", "too_long", "over_a_lower_limit", NULL};

TEST(other_sends_wait_for_their_receives, .ranks = {2}, .variants = reasons, .flags = TEST_NO_COMM)
{
    static const size_t lengths[] = {16, SHORT_MAX + 1, 101};
    if (job.variant == 0)
        test_setenv("FERRY_SYNC_SENDS", "on");
    if (job.variant == 2)
        test_setenv("FERRY_EAGER_LIMIT", "100");
    job.comm = test_comm_create();
    buffer_t buffer = buffer_new(MEMORY_DEVICE, lengths[job.variant]);
    for (int round = 0; round < 5; round++) {
        ferry_request_t request = {0};
        pass((pass_t){.to = 1,
                      .bytes = 16,
                      .from_memory = MEMORY_DEVICE,
                      .to_memory = MEMORY_DEVICE,
                      .receive_first = true});
        if (job.rank == 0) {
            request = send_payload(job.comm, buffer, round);
            settle();
            STATUS(ferry_wait(job.comm, request, 20, NULL), FERRY_PENDING);
        }
        test_barrier();
        if (job.rank == 0)
            wait_ok(request);
        else
            receive_payload(FORM_WAIT, buffer, round);
    }
}

enum {
    FLOOD = 3000,
    SHUFFLE = 1237, /* has no factor in common with FLOOD */
    WINDOW = 100
};

static const char *const floods[] = {"shortest", "mixed", NULL};

static buffer_t flood_buffer(buffer_t all, int tag)
{
    return buffer_view(buffer_at(all, tag), 0, job.variant ? sizes[tag % COUNT(sizes)] : 16);
}

static void send_a_flood(buffer_t all)
{
    static ferry_request_t requests[FLOOD];
    for (int tag = 0; tag < FLOOD; tag++)
        requests[tag] = send_payload(job.comm, flood_buffer(all, tag), tag);
    settle();
    wait_ok(requests[0]);
    int ended = 1;
    for (int tag = 1; tag < FLOOD; tag++) {
        ferry_status_t status = ferry_test(job.comm, requests[tag], NULL);
        CHECK(status == FERRY_OK || status == FERRY_PENDING);
        if (status == FERRY_OK) {
            requests[tag] = (ferry_request_t){0};
            poison(flood_buffer(all, tag), job.stream);
            ended++;
        }
    }
    AT_MOST(ended, INBOX_UNITS);
    send_to_the_end(ENQUEUE_BATCH, flood_buffer(all, 0), FLOOD);
    wait_all_ok(requests + 1, FLOOD - 1);
}

static void receive_a_flood(buffer_t all)
{
    receive_payload(FORM_ENQUEUE, flood_buffer(all, 0), FLOOD);
    for (int first = 0; first < FLOOD; first += WINDOW) {
        ferry_request_t requests[WINDOW];
        for (int i = 0; i < WINDOW; i++) {
            int tag = (first + i) * SHUFFLE % FLOOD;
            poison(flood_buffer(all, tag), job.stream);
            requests[i] = post_recv(flood_buffer(all, tag), 0, tag);
        }
        if (first / WINDOW % 2) {
            OK(ferry_enqueue_wait(job.comm, requests, WINDOW, job.stream));
            stream_sync(job.stream);
        }
        wait_all_ok(requests, WINDOW);
    }
    for (int tag = 0; tag < FLOOD; tag++)
        expect(flood_buffer(all, tag), flood_buffer(all, tag).bytes, payload(0, tag), job.stream);
    settle();
}

TEST(a_matched_message_passes_thousands_of_unmatched_ones, .ranks = {2}, .variants = floods,
     .seconds = 40)
{
    buffer_t all = buffer_array(MEMORY_DEVICE, job.variant ? SHORT_MAX : 16, FLOOD);
    await_slots(0, 1);
    if (job.rank == 0)
        send_a_flood(all);
    else
        receive_a_flood(all);
    await_slots(0, 1);
}

typedef enum {
    SIZE_ERROR,
    DISCARD,
    DESTROY,      /* of the receiver's communicator, once the messages have come */
    EARLY_DESTROY /* the same, while they may be on their way */
} fate_t;

static const char *const fates[] = {"size_error", "discard", "destroy", "early_destroy", NULL};

enum {
    BURST = 8
};

static void send_a_burst(ferry_comm_t *comm, buffer_t buffer, bool may_fail)
{
    ferry_op_t ops[BURST];
    ferry_request_t requests[BURST];
    for (int tag = 0; tag < BURST; tag++)
        ops[tag] = op_for(FERRY_OP_SEND, buffer, 1, tag);
    ferry_status_t status = ferry_post(comm, ops, BURST, job.stream, requests);
    if (status == FERRY_OK)
        status = ferry_wait_all(comm, requests, BURST, job.patience_ms, NULL);
    if (!may_fail || status != FERRY_ERR_PEER)
        OK(status);
}

static void drop_a_burst(ferry_comm_t *comm, buffer_t buffer, fate_t fate)
{
    for (int tag = 0; tag < BURST; tag++) {
        ferry_claim_t claim;
        ferry_message_t got;
        if (fate == SIZE_ERROR) {
            STATUS(ferry_recv(comm, buffer.data, buffer.bytes - 1, 0, tag, job.stream, &got),
                   FERRY_ERR_SIZE);
        } else if (fate == DISCARD) {
            OK(ferry_claim(comm, 0, tag, job.patience_ms, &claim, &got));
            OK(ferry_discard(comm, claim));
        } else {
            OK(ferry_probe(comm, 0, tag, job.patience_ms, &got));
        }
        EQUAL(got.bytes, buffer.bytes);
    }
}

/* The messages would fill the inbox twice. In every other round the sender's stream is late, so
 * that they are dropped before they are written. */
TEST(slots_come_back_from_messages_that_nobody_reads, .ranks = {2}, .variants = fates,
     .seconds = 40)
{
    fate_t fate = (fate_t)job.variant;
    buffer_t buffer = buffer_new(MEMORY_DEVICE, SHORT_MAX);
    await_slots(0, 1);
    fill(buffer, payload(job.rank, 0), job.stream);
    for (int round = 0; round < 2 * INBOX_UNITS / 8 / BURST + 8; round++) {
        ferry_comm_t *comm = job.comm;
        test_note("round %d", round);
        if (fate >= DESTROY)
            OK(ferry_comm_split(job.comm, 0, 0, &comm));
        if (job.rank == 0) {
            stream_delay(job.stream, round % 2 * 2);
            send_a_burst(comm, buffer, fate >= DESTROY);
        } else if (fate != EARLY_DESTROY) {
            drop_a_burst(comm, buffer, fate);
        }
        if (fate >= DESTROY)
            OK(ferry_comm_destroy(comm));
        settle();
        test_barrier();
    }
    expect(buffer, buffer.bytes, payload(job.rank, 0), job.stream);
    test_note("afterwards");
    await_slots(0, 1);
}

TEST(a_slot_is_received_into_any_memory, .ranks = {2})
{
    static const form_t forms[] = {FORM_WAIT, FORM_NO_STREAM, FORM_ENQUEUE, FORM_STREAM_WAIT};
    await_slots(0, 1);
    for (int kind = 0, tag = 0; kind < memory_kinds(); kind++) {
        buffer_t buffer = buffer_new((memory_t)kind, SHORT_MAX);
        for (int form = 0; form < COUNT(forms); form++, tag++) {
            size_t bytes = sizes[tag % COUNT(sizes)];
            test_note("%zu bytes into %s memory, %s", bytes, memory_name(buffer.kind),
                      form_names[forms[form]]);
            leave_in_a_slot(bytes, tag);
            if (job.rank == 1)
                receive_payload(forms[form], buffer_view(buffer, (size_t)form, bytes), tag);
        }
    }
}

enum {
    ROWS = 30,
    ROW = 101,
    PITCH = 160
};

static void check_rows(buffer_t buffer, bool reversed, int64_t tag)
{
    unsigned char seen[ROWS * PITCH];
    picture_t message = {.length = (size_t)ROWS * ROW, .seed = payload(0, tag)};
    OK(ferry_copy(seen, buffer.data, sizeof seen, job.stream));
    expect_guards(buffer, job.stream);
    settle();
    for (size_t at = 0; at < sizeof seen; at++) {
        size_t row = reversed ? ROWS - 1 - at / PITCH : at / PITCH;
        EQUAL(seen[at], at % PITCH < ROW ? picture_byte(&message, row * ROW + at % PITCH) : POISON);
    }
}

static const char *const layouts[] = {"rows", "segments", NULL};

TEST(a_slot_is_received_into_a_scattered_buffer, .ranks = {2}, .variants = layouts)
{
    ferry_segment_t segments[ROWS];
    await_slots(0, 1);
    for (int tag = 0; tag < 3; tag++) {
        buffer_t buffer = buffer_new(tag < 2 ? MEMORY_DEVICE : MEMORY_HOST, (size_t)ROWS * PITCH);
        leave_in_a_slot((size_t)ROWS * ROW, tag);
        if (job.rank == 0)
            continue;
        for (size_t row = 0; row < ROWS; row++)
            segments[row] = (ferry_segment_t){buffer.data + (ROWS - 1 - row) * PITCH, ROW};
        ferry_op_t op = op_for(FERRY_OP_RECV, job.variant ? (buffer_t){0} : buffer, 0, tag);
        if (job.variant) {
            op.segments = segments;
            op.segment_count = ROWS;
        } else {
            op.bytes = ROW;
            op.rows = ROWS;
            op.row_pitch = PITCH;
        }
        poison(buffer, NO_STREAM);
        OK(ferry_enqueue_batch(job.comm, &op, 1, tag == 0 ? job.stream : NO_STREAM));
        check_rows(buffer, job.variant, tag);
    }
}

TEST(a_slot_is_received_by_wildcard_or_claim_into_a_longer_buffer, .ranks = {2})
{
    const size_t bytes = 1009;
    buffer_t buffer = buffer_new(MEMORY_DEVICE, MIB);
    await_slots(0, 1);
    for (int tag = 0; tag < 4; tag++)
        leave_in_a_slot(bytes, tag);
    for (int tag = 0; job.rank == 1 && tag < 4; tag++) {
        ferry_request_t request = {0};
        ferry_op_t op = op_for(FERRY_OP_RECV, buffer, FERRY_ANY_PEER, FERRY_ANY_TAG);
        if (tag % 2)
            OK(ferry_claim(job.comm, op.peer, op.tag, job.patience_ms, &op.claim, NULL));
        poison(buffer, job.stream);
        OK(ferry_post(job.comm, &op, 1, job.stream, &request));
        if (tag >= 2)
            OK(ferry_enqueue_wait(job.comm, &request, 1, job.stream));
        ferry_message_t got = wait_ok(request);
        CHECK(got.peer == 0 && got.tag == tag && got.bytes == bytes);
        expect(buffer, bytes, payload(0, tag), job.stream);
    }
}

static const char *const departures[] = {"destroy", "exit", "exit_without_destroy", NULL};

TEST(a_slot_outlives_its_sender, .ranks = {2}, .variants = departures)
{
    buffer_t buffers[] = {buffer_new(MEMORY_DEVICE, 4099), buffer_new(MEMORY_HOST, 4099)};
    await_slots(0, 1);
    for (int tag = 0; tag < 2 * FORMS; tag++)
        leave_in_a_slot(buffers->bytes, tag);
    if (job.rank == 0) {
        if (job.variant < 2)
            OK(test_comm_destroy());
        if (job.variant > 0)
            test_leave();
        return;
    }
    if (job.variant > 0)
        test_reap(0);
    STATUS(ferry_recv(job.comm, NULL, 0, 0, FERRY_TAG_MAX, NO_STREAM, NULL), FERRY_ERR_PEER);
    for (int tag = 2 * FORMS - 1; tag >= 0; tag--) {
        test_note("message %d", tag);
        receive_payload((form_t)(tag / 2), buffers[tag % 2], tag);
    }
    STATUS(ferry_probe(job.comm, 0, FERRY_ANY_TAG, 0, NULL), FERRY_ERR_PEER);
}
