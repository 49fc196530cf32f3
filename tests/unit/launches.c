/* What transfers put on streams, and what they keep off them. */
#include "comm/memory/side_stream.h"
#include "pass.h"
#include "runtime/backends.h"

#include <signal.h>

#define BYTES (100 * KIB)
#define TAG 3

static const fy_device_ops_t *real;
static _Thread_local int parks, kernels;
static _Thread_local int64_t stall_ms;
static _Thread_local void *posting_on;
static _Thread_local size_t copied_in_line;
static atomic_size_t all_kernels, all_copied; /* by any thread */

/* The stall lets the receiver's answer in, however slow the host is. */
static ferry_status_t count_signal(fy_device_t *device, void *stream, fy_flag_value_t set,
                                   fy_flag_value_t await)
{
    ferry_status_t status = real->signal(device, stream, set, await);
    parks += await.flag != NULL;
    test_sleep_ms(stall_ms);
    return status;
}

static ferry_status_t count_serve(fy_device_t *device, void *stream, const fy_launch_t *launch,
                                  fy_grid_hint_t extent)
{
    kernels++;
    all_kernels++;
    return real->run_mailbox(device, stream, launch, extent);
}

static ferry_status_t count_copy(fy_device_t *device, void *stream, void *to, const void *from,
                                 size_t bytes)
{
    all_copied += bytes;
    copied_in_line += stream == posting_on ? bytes : 0;
    return real->copy(device, stream, to, from, bytes);
}

static void start_counting(void)
{
    static fy_device_ops_t counting;
    fy_device_t *device;
    OK(fy_device_get(job.device, &device));
    if (!real) {
        real = device->ops;
        counting = *real;
        counting.signal = count_signal;
        counting.run_mailbox = count_serve;
        counting.copy = count_copy;
        device->ops = &counting;
    }
    job.comm = test_comm_create();
    pass_some(0, 1);
}

static void send_stalling(buffer_t buffer, int64_t ms)
{
    parks = kernels = 0;
    stall_ms = ms;
    OK(ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, 1, TAG, job.stream));
    stall_ms = 0;
}

/* The receiver's stream is late, so a sender that went on too early would spoil the message. */
static void receive_late(buffer_t buffer)
{
    poison(buffer, job.stream);
    stream_delay(job.stream, 150);
    OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, TAG, job.stream));
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
}

static const char *const orders[] = {"send_first", "receive_first", NULL};

TEST(the_kernel_is_left_out_after_an_early_answer, .ranks = {2}, .variants = orders,
     .flags = TEST_NO_COMM | TEST_FRESH, .env = "FERRY_WAIT=park")
{
    bool receive_first = job.variant;
    buffer_t buffer = buffer_new(MEMORY_DEVICE, BYTES);
    start_counting();
    if (job.rank == 1 && receive_first)
        receive_late(buffer);
    test_barrier();
    if (job.rank == 0) {
        fill(buffer, payload(0, 0), job.stream);
        send_stalling(buffer, receive_first ? 100 * job.slowdown : 0);
        fill(buffer, payload(0, 1), job.stream);
        EQUAL(kernels, receive_first ? 0 : 1);
        EQUAL(parks, receive_first ? 1 : 2);
    }
    test_barrier();
    if (job.rank == 1 && !receive_first)
        receive_late(buffer);
    settle();
    OK(ferry_flush(job.comm));
    pass_some(0, 1);
}

TEST(the_single_park_ends_when_the_receiver_dies, .ranks = {2}, .flags = TEST_NO_COMM | TEST_FRESH,
     .env = "FERRY_WAIT=park")
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, BYTES);
    start_counting();
    if (job.rank == 1) {
        stream_hold(job.stream);
        OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, TAG, job.stream));
        test_signal(0);
        test_linger();
    }
    test_await(0, 1);
    send_stalling(buffer, 100 * job.slowdown);
    EQUAL(kernels, 0);
    flag_t behind = stream_mark(job.stream);
    test_sleep_ms(50);
    CHECK(!reached(behind));
    test_kill(1, SIGKILL);
    await_mark(behind);
    STATUS(ferry_comm_status(job.comm), FERRY_ERR_PEER);
    test_comm_destroy();
}

/* The streams are held until all have posted, so the last finds every side stream in use. */
TEST(a_long_send_is_staged_beside_its_stream, .ranks = {2},
     .flags = TEST_NO_COMM | TEST_FRESH | TEST_CUDA, .env = "FERRY_ROUTE=staged")
{
    enum {
        STREAMS = FY_SIDE_STREAMS + 1
    };
    buffer_t buffers = buffer_array(MEMORY_DEVICE, 6 * MIB + 1, STREAMS);
    ferry_stream_t streams[STREAMS];
    flag_t holds[STREAMS];
    ferry_request_t requests[STREAMS];
    for (int i = 0; i < STREAMS; i++)
        streams[i] = stream_new();
    start_counting();
    for (int round = 0; round < 3 && job.rank == 0; round++) {
        for (int i = 0; i < STREAMS; i++) {
            buffer_t buffer = buffer_at(buffers, i);
            ferry_stream_t stream = streams[(i + round) % STREAMS];
            holds[i] = stream_hold(stream);
            fill(buffer, payload(round, i), stream);
            posting_on = stream.handle;
            copied_in_line = 0;
            OK(ferry_isend(job.comm, buffer.data, buffer.bytes, 1, i, stream, &requests[i]));
            EQUAL(copied_in_line, i < FY_SIDE_STREAMS ? 256 * KIB : buffer.bytes);
        }
        for (int i = 0; i < STREAMS; i++)
            stream_release(holds[i]);
        for (int i = 0; i < STREAMS; i++) {
            OK(ferry_enqueue_wait(job.comm, &requests[i], 1, job.stream));
            poison(buffer_at(buffers, i), job.stream);
        }
        wait_all_ok(requests, STREAMS);
        settle();
    }
    for (int message = 0; message < 3 * STREAMS && job.rank == 1; message++) {
        poison(buffers, job.stream);
        wait_ok(post_recv(buffers, 0, message % STREAMS));
        expect(buffers, buffers.bytes, payload(message / STREAMS, message % STREAMS), job.stream);
    }
    settle();
}

TEST(a_window_that_the_host_waits_for_shares_its_launches, .ranks = {2},
     .flags = TEST_NO_COMM | TEST_FRESH)
{
    enum {
        WINDOW = 100
    };
    buffer_t buffers = buffer_array(MEMORY_DEVICE, 9 * KIB, WINDOW);
    ferry_op_t ops[WINDOW];
    ferry_request_t requests[WINDOW];
    start_counting();
    for (int round = 0; round < 2; round++) { /* the first maps the buffers */
        for (int i = 0; i < WINDOW; i++) {
            buffer_t buffer = buffer_at(buffers, i);
            ops[i] = (ferry_op_t){sizeof *ops,
                                  job.rank ? FERRY_OP_RECV : FERRY_OP_SEND,
                                  .buffer = buffer.data,
                                  .bytes = buffer.bytes,
                                  .tag = i,
                                  .peer = job.next};
            if (job.rank == 0)
                fill(buffer, payload(round, i), NO_STREAM);
            else
                poison(buffer, NO_STREAM);
        }
        if (job.rank == 1)
            await_message(0, WINDOW - 1);
        all_kernels = 0;
        OK(ferry_post(job.comm, ops, WINDOW, NO_STREAM, requests));
        if (job.rank == 1)
            wait_all_ok(requests, WINDOW);
        test_barrier();
        if (job.rank == 0)
            wait_all_ok(requests, WINDOW);
        for (int i = 0; i < WINDOW; i++)
            expect(buffer_at(buffers, i), buffers.bytes, payload(round, i), NO_STREAM);
    }
    AT_MOST(all_kernels, WINDOW / 10);
}

static const char *const neighbours[] = {"alone", "beside_a_wait", NULL};

/* A copy engine's work could not be recalled from behind a stream wait. */
TEST(a_long_copy_that_nobody_waits_for_goes_to_a_copy_engine, .ranks = {2}, .variants = neighbours,
     .flags = TEST_NO_COMM | TEST_FRESH | TEST_OWN_QUEUES)
{
    bool beside_a_wait = job.variant;
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 32 * MIB + 3);
    buffer_t note = buffer_new(MEMORY_DEVICE, 16);
    start_counting();
    if (job.rank == 0)
        fill(buffer, payload(0, 0), NO_STREAM);
    else
        poison(buffer, NO_STREAM);
    if (job.rank == 1 && beside_a_wait)
        OK(ferry_enqueue_recv(job.comm, note.data, note.bytes, 0, 0, job.other_stream));
    all_copied = 0;
    OK(job.rank == 0 ? ferry_isend(job.comm, buffer.data, buffer.bytes, 1, TAG, NO_STREAM, NULL)
                     : ferry_irecv(job.comm, buffer.data, buffer.bytes, 0, TAG, NO_STREAM, NULL));
    ferry_peer_info_t info = {.struct_size = sizeof info};
    OK(ferry_peer_info(job.comm, job.next, &info));
    while (info.bytes_sent + info.bytes_received < buffer.bytes) {
        test_sleep_ms(1);
        OK(ferry_peer_info(job.comm, job.next, &info));
    }
    EQUAL(all_copied, job.rank == 1 && !beside_a_wait ? buffer.bytes : 0);
    if (job.rank == 0 && beside_a_wait)
        OK(ferry_send(job.comm, note.data, note.bytes, 1, 0, NO_STREAM));
    OK(ferry_flush(job.comm));
    settle();
    expect(buffer, buffer.bytes, payload(0, 0), NO_STREAM);
}
