#include "modes.h"

#include <string.h>

#define WARM_UP_TAG 2000
#define EXCHANGE_TAG 2001
#define ATTEMPT_MS 20

ferry_op_t op_for(ferry_op_kind_t kind, buffer_t buffer, int peer, int64_t tag)
{
    return (ferry_op_t){.struct_size = sizeof(ferry_op_t),
                        .kind = kind,
                        .buffer = buffer.data,
                        .bytes = buffer.bytes,
                        .peer = peer,
                        .tag = tag};
}

bool polls(ferry_comm_t *comm)
{
    char dump[4096];
    AT_MOST(ferry_comm_dump(comm, dump, sizeof dump), sizeof dump - 1);
    CONTAINS(dump, "Stream waits: ");
    return strstr(dump, "Stream waits: poll\n");
}

ferry_comm_t *comm_in_mode(ferry_wait_mode_t mode, int64_t timeout_ms)
{
    ferry_comm_t *comm = NULL;
    ferry_config_t config = test_config();
    config.wait = mode;
    config.timeout_ms = timeout_ms;
    OK(ferry_comm_create(&config, &comm));
    return comm;
}

bool polling_holds(ferry_comm_t *comm, bool asked)
{
    if (test_on_all_ranks(!asked || polls(comm)))
        return true;
    CHECK(job.cuda || test_host_waits());
    test_skip(test_host_waits() ? "the host does all waiting"
                                : "ranks that share a GPU without MPS do not poll");
    return false;
}

/* With `unreceived` the receive is posted only after the send has had its chance to end. */
static bool send_ends_alone(int from, int to, buffer_t buffer, int round, bool unreceived)
{
    ferry_request_t request = {0};
    ferry_status_t status = FERRY_OK;
    fill(buffer, payload(job.rank, round), job.stream);
    if (job.rank == to && !unreceived)
        request = post_recv(buffer, from, WARM_UP_TAG);
    test_barrier();
    if (job.rank == from) {
        request = post_send(buffer, to, WARM_UP_TAG);
        stream_sync(job.stream);
        status = ferry_wait(job.comm, request, ATTEMPT_MS * job.slowdown, NULL);
        CHECK(status == FERRY_OK || status == FERRY_PENDING);
    }
    bool ended = test_on_all_ranks(status == FERRY_OK);
    if (job.rank == to) {
        wait_ok(unreceived ? post_recv(buffer, from, WARM_UP_TAG) : request);
        expect(buffer, buffer.bytes, payload(from, round), job.stream);
    } else if (status == FERRY_PENDING) {
        wait_ok(request);
    }
    settle();
    return ended && unreceived;
}

static bool find_slots(int from, int to, int64_t attempts)
{
    buffer_t buffer = pass_buffer(MEMORY_DEVICE, SHORT_MAX);
    for (int round = 0; round <= attempts; round++) {
        if (send_ends_alone(from, to, buffer_view(buffer, 0, SHORT_MAX), round, round > 0))
            return true;
    }
    return false;
}

void warm_up(int from, int to)
{
    find_slots(from, to, 3);
}

void await_slots(int from, int to)
{
    if (!find_slots(from, to, 100))
        FAIL("no short send from rank %d to rank %d ends without its receive", from, to);
}

void enqueue_exchange(ferry_comm_t *comm, buffer_t pair, size_t bytes, int round,
                      ferry_stream_t stream)
{
    buffer_t in = buffer_view(pair, 0, bytes), out = buffer_view(buffer_at(pair, 1), 0, bytes);
    ferry_op_t ops[] = {op_for(FERRY_OP_RECV, in, job.previous, EXCHANGE_TAG),
                        op_for(FERRY_OP_SEND, out, job.next, EXCHANGE_TAG)};
    poison(in, stream);
    fill(out, payload(job.rank, round), stream);
    OK(ferry_enqueue_batch(comm, ops, 2, stream));
    poison(out, stream); /* A read after the wait would now send poison. */
    expect(in, bytes, payload(job.previous, round), stream);
}
