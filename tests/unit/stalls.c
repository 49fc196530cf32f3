/* A thread that is stuck in a launch, a mapping, a pack or the log holds nothing else up. */
#include "lock_check.h"
#include "pass.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#define TAG 3
#define OTHER_TAG 4

enum {
    STUCK,
    FREED
};

static _Atomic(const char *) stall_in;

static void stall(void)
{
    test_signal(STUCK);
    for (int64_t end = test_now_ms() + job.patience_ms; !test_signals(FREED); test_sleep_ms(1))
        AT_MOST(test_now_ms(), end);
}

static void stall_once(const char *name)
{
    const char *wanted = stall_in;
    if (wanted && !strcmp(name, wanted) && atomic_exchange(&stall_in, NULL))
        stall();
}

static void stall_in_next(const char *name)
{
    stall_in = name;
    before_slow_call = stall_once;
}

static void talk_to_self(ferry_comm_t *comm)
{
    int rank = ferry_rank(comm);
    send_number(comm, 42, rank, OTHER_TAG);
    EQUAL(recv_number(comm, rank, OTHER_TAG), 42);
}

static void *stand_by(void *unused)
{
    test_await(STUCK, 1);
    talk_to_self(job.comm);
    test_signal(FREED);
    return unused;
}

static pthread_t start_bystander(const char *name)
{
    pthread_t thread;
    stall_in_next(name);
    EQUAL(pthread_create(&thread, NULL, stand_by, NULL), 0);
    return thread;
}

static const char *const packs[] = {"send", "send_behind_a_stream", "receive", NULL};

TEST(calls_go_on_during_a_pack, .ranks = {1}, .variants = packs)
{
    buffer_t out = buffer_new(MEMORY_HOST, 3 * MIB);
    buffer_t in = buffer_new(MEMORY_HOST, 3 * MIB);
    ferry_op_t ops[] = {
        {sizeof *ops, FERRY_OP_SEND, .buffer = out.data, .bytes = out.bytes, .tag = TAG},
        {sizeof *ops, FERRY_OP_RECV, .buffer = in.data, .bytes = in.bytes, .tag = TAG},
    };
    ferry_op_t *scattered = &ops[job.variant == 2];
    ferry_segment_t halves[] = {{scattered->buffer, MIB + 1},
                                {(char *)scattered->buffer + MIB + 1, 2 * MIB - 1}};
    *scattered = (ferry_op_t){sizeof *ops, scattered->kind, .segments = halves, .segment_count = 2,
                              .tag = TAG};
    fill(out, payload(0, 0), NO_STREAM);
    poison(in, NO_STREAM);
    pthread_t bystander = start_bystander("pack");
    OK(ferry_post(job.comm, ops, 2, job.variant == 1 ? job.stream : NO_STREAM, NULL));
    OK(ferry_flush(job.comm));
    EQUAL(pthread_join(bystander, NULL), 0);
    expect(in, in.bytes, payload(0, 0), NO_STREAM);
}

static const char *const ipc_calls[] = {"map", "exists", NULL};

TEST(calls_go_on_during_a_call_about_ipc, .ranks = {2}, .variants = ipc_calls)
{
    bool stalls = job.rank == (job.variant ? 0 : 1);
    pthread_t bystander = stalls ? start_bystander(ipc_calls[job.variant]) : 0;
    pass((pass_t){.to = 1, .bytes = MIB, .from_memory = MEMORY_DEVICE, .to_memory = MEMORY_DEVICE});
    if (stalls)
        EQUAL(pthread_join(bystander, NULL), 0);
}

TEST(register_returns_only_once_the_peer_has_mapped, .ranks = {2})
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, MIB);
    OK(ferry_register(job.comm, buffer.data, buffer.bytes, &job.rank, 1));
    if (job.rank == 1)
        stall_in_next("map");
    test_barrier();
    if (job.rank == 0) {
        OK(ferry_register(job.comm, buffer.data, buffer.bytes, &job.next, 1));
        EQUAL(test_signals(FREED), 1);
        return;
    }
    test_await(STUCK, 1);
    STATUS(ferry_probe(job.comm, 0, TAG, 50, NULL), FERRY_PENDING); /* polls, and takes the ping */
    test_signal(FREED);
}

static void *post_stalling(void *buffer)
{
    post_recv(*(buffer_t *)buffer, 0, TAG);
    return NULL;
}

TEST(staging_that_is_being_allocated_counts_against_the_limit, .ranks = {1}, .flags = TEST_FRESH,
     .env = "FERRY_ROUTE=staged FERRY_STAGING_LIMIT=6M")
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 4 * MIB);
    ferry_request_t request;
    pthread_t thread;
    OK(ferry_register(job.comm, buffer.data, 1, &job.rank, 1));
    stall_in_next("alloc");
    EQUAL(pthread_create(&thread, NULL, post_stalling, &buffer), 0);
    test_await(STUCK, 1);
    STATUS(ferry_irecv(job.comm, buffer.data, buffer.bytes, 0, TAG, NO_STREAM, &request),
           FERRY_ERR_NOMEM);
    test_signal(FREED);
    EQUAL(pthread_join(thread, NULL), 0);
}

static void stall_in_log(void *lines, ferry_log_level_t level, const char *line)
{
    if (level == FERRY_LOG_ERROR && strstr(line, "the communicator has failed")) {
        stall();
        ++*(atomic_int *)lines;
    }
}

TEST(a_blocked_log_holds_no_stream_and_no_call, .ranks = {2}, .flags = TEST_FRESH)
{
    static atomic_int lines;
    buffer_t buffer = buffer_new(MEMORY_DEVICE, KIB);
    ferry_comm_t *other;
    OK(ferry_comm_split(job.comm, job.rank, 0, &other));
    if (job.rank == 1)
        test_linger();
    ferry_set_log_callback(stall_in_log, &lines);
    OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 1, TAG, job.stream));
    flag_t behind = stream_mark(job.stream);
    test_kill(1, SIGKILL);
    test_await(STUCK, 1);
    await_mark(behind);
    STATUS(ferry_comm_status(job.comm), FERRY_ERR_PEER);
    talk_to_self(other);
    EQUAL(lines, 0);
    test_signal(FREED);
    ferry_set_log_callback(NULL, NULL);
    EQUAL(lines, 1);
    OK(ferry_comm_destroy(other));
    test_comm_destroy();
}

enum {
    QUEUE_DEPTH = 4,
    HOST_MESSAGES = 300
};

static void *release_when_freed(void *hold)
{
    test_await(FREED, 1);
    stream_release(*(flag_t *)hold);
    return NULL;
}

static const char *const waits[] = {"for_another", "with_timeout", "for_ever", NULL};

/* Rank 0 has a copy to launch while its queue is full. Rank 1's host messages need several answers
 * each, and only when all have arrived does the queue move. */
TEST(a_full_launch_queue_holds_no_timeout_and_no_message, .ranks = {2}, .variants = waits,
     .flags = TEST_CPU | TEST_FRESH, .env = "FERRY_CPU_QUEUE=4 FERRY_SPIN=20ms")
{
    buffer_t device = buffer_new(MEMORY_DEVICE, 4 * KIB);
    buffer_t host = buffer_array(MEMORY_HOST, 16 * KIB, HOST_MESSAGES);
    ferry_request_t copied;
    ferry_request_t never;
    if (job.rank == 1) {
        fill(device, payload(1, 0), NO_STREAM);
        OK(ferry_isend(job.comm, device.data, device.bytes, 0, TAG, NO_STREAM, NULL));
        test_await(STUCK, 1);
        for (int i = 0; i < HOST_MESSAGES; i++)
            OK(ferry_send(job.comm, host.data, host.bytes, 0, OTHER_TAG, NO_STREAM));
        test_signal(FREED);
        OK(ferry_flush(job.comm));
        return;
    }
    poison(device, NO_STREAM);
    OK(ferry_register(job.comm, device.data, device.bytes, &job.rank, 1));
    for (int i = 0; i < HOST_MESSAGES; i++)
        OK(ferry_irecv(job.comm, buffer_at(host, i).data, host.bytes, 1, OTHER_TAG, NO_STREAM,
                       NULL));
    OK(ferry_irecv(job.comm, NULL, 0, 1, 0, NO_STREAM, &never));
    await_message(1, TAG);
    flag_t hold = stream_hold(job.stream);
    flag_t behind = stream_mark(job.stream);
    for (int queued = 2; queued < QUEUE_DEPTH; queued++)
        stream_mark(job.stream);
    pthread_t releaser;
    EQUAL(pthread_create(&releaser, NULL, release_when_freed, &hold), 0);

    OK(ferry_irecv(job.comm, device.data, device.bytes, 1, TAG, NO_STREAM, &copied));
    if (job.variant < 2) {
        STATUS(ferry_wait(job.comm, job.variant ? copied : never, 50, NULL), FERRY_PENDING);
        CHECK(!reached(behind));
    }
    test_signal(STUCK);
    OK(ferry_wait(job.comm, copied, FERRY_FOREVER, NULL));
    EQUAL(test_signals(FREED), 1);
    EQUAL(pthread_join(releaser, NULL), 0);
    expect(device, device.bytes, payload(1, 0), NO_STREAM);
    OK(ferry_cancel(job.comm, never));
    OK(ferry_flush(job.comm));
}
