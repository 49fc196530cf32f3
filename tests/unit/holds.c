/* FERRY_CONFIG_HOLD_STREAMS, and the warning of a long wait. */
#include "pass.h"
#include "recorder.h"

#include <stdatomic.h>
#include <stdio.h>

static const char *const size_names[] = {"short", "long", NULL};
static const size_t sizes[] = {8, 300001};

/* Both ranks then have the other's buffer mapped, and slots. */
static buffer_t join_and_warm_up(void)
{
    ferry_config_t config = test_config();
    config.flags = FERRY_CONFIG_HOLD_STREAMS;
    OK(ferry_comm_create(&config, &job.comm));
    buffer_t buffer = buffer_new(MEMORY_DEVICE, sizes[job.variant]);
    for (int round = 0; round < 6; round++) {
        OK(job.rank == round % 2
               ? ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, job.next, 0, job.stream)
               : ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, job.next, 0, job.stream));
        await_mark(stream_mark(job.stream));
    }
    OK(ferry_flush(job.comm));
    test_barrier();
    return buffer;
}

/* Rank 0's whole part, once rank 1 has signalled. False on that. */
static bool sends_too_little(buffer_t buffer, int64_t tag)
{
    if (job.rank != 0)
        return false;
    test_await(0, 1);
    OK(ferry_send(job.comm, buffer.data, buffer.bytes - 1, 1, tag, NO_STREAM));
    return true;
}

static void await_failure(ferry_status_t expected)
{
    for (int64_t end = test_now_ms() + job.patience_ms;
         ferry_comm_status(job.comm) == FERRY_OK && test_now_ms() < end;)
        test_sleep_ms(1);
    STATUS(ferry_comm_status(job.comm), expected);
}

static void expect_held_until_abort(flag_t mark)
{
    test_sleep_ms(30);
    CHECK(!reached(mark));
    OK(ferry_comm_abort(job.comm));
    await_mark(mark);
}

TEST(a_wrong_size_holds_a_stream_that_waits, .ranks = {2}, .variants = size_names,
     .flags = TEST_NO_COMM | TEST_ASYNC)
{
    buffer_t buffer = join_and_warm_up();
    if (sends_too_little(buffer, 0))
        return;
    OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, 0, job.stream));
    flag_t mark = stream_mark(job.stream);
    test_signal(0);
    await_failure(FERRY_ERR_SIZE);
    expect_held_until_abort(mark);
}

/* The hosts have released this wait before its stream gets there. */
TEST(a_late_stream_is_held_if_its_sender_has_aborted, .ranks = {2}, .variants = size_names,
     .flags = TEST_NO_COMM | TEST_ASYNC)
{
    buffer_t buffer = join_and_warm_up();
    buffer_t large = buffer_new(MEMORY_DEVICE, 100000);
    if (job.rank == 0) {
        OK(ferry_isend(job.comm, large.data, large.bytes, 1, 0, job.stream, NULL));
        test_await(0, 1);
        test_sleep_ms(30);
        OK(ferry_comm_abort(job.comm));
        return;
    }
    flag_t late = stream_hold(job.stream);
    OK(ferry_enqueue_recv(job.comm, large.data, large.bytes, 0, 0, job.stream));
    flag_t mark = stream_mark(job.stream);
    OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, 1, job.stream));
    test_signal(0);
    await_failure(FERRY_ERR_PEER);
    stream_release(late);
    test_sleep_ms(30);
    /* On the staged route the message has arrived whole, and the second wait is the one to fail. */
    CHECK(!reached(mark) || test_env_is("FERRY_ROUTE", "staged"));
    expect_held_until_abort(stream_mark(job.stream));
}

TEST(replays_are_held_and_pass_after_the_abort, .ranks = {2}, .variants = size_names,
     .flags = TEST_NO_COMM | TEST_ASYNC)
{
    buffer_t buffer = join_and_warm_up();
    if (sends_too_little(buffer, 0))
        return;
    record_begin();
    for (int i = 0; i < 2; i++)
        OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, 0, job.stream));
    recording_t *graph = record_end();
    replay(graph);
    flag_t mark = stream_mark(job.stream);
    test_signal(0);
    await_failure(FERRY_ERR_SIZE);
    expect_held_until_abort(mark);
    replay(graph);
    recording_destroy(graph);
}

TEST(a_replay_after_the_failure_is_held_until_the_destroy, .ranks = {2}, .variants = size_names,
     .flags = TEST_NO_COMM | TEST_ASYNC)
{
    buffer_t buffer = join_and_warm_up();
    if (sends_too_little(buffer, 1))
        return;
    record_begin();
    OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, 0, job.stream));
    recording_t *graph = record_end();
    OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, 1, job.other_stream));
    test_signal(0);
    await_failure(FERRY_ERR_SIZE);
    replay(graph);
    flag_t mark = stream_mark(job.stream);
    test_sleep_ms(30);
    CHECK(!reached(mark));
    OK(test_comm_destroy());
    await_mark(mark);
    recording_destroy(graph);
}

typedef struct {
    atomic_int count;
    char first[512];
} warnings_t;

static void keep_warning(void *context, ferry_log_level_t level, const char *line)
{
    warnings_t *warnings = context;
    if (level == FERRY_LOG_WARN && !warnings->count)
        snprintf(warnings->first, sizeof warnings->first, "%s", line);
    warnings->count += level == FERRY_LOG_WARN;
}

TEST(a_long_wait_is_named_and_goes_on, .ranks = {2}, .flags = TEST_NO_COMM)
{
    static warnings_t warnings;
    int word = job.rank ? 0 : 42;
    warnings.count = 0;
    test_setenv("FERRY_STALL_WARNING", "150ms");
    job.comm = test_comm_create();
    if (job.rank == 0) {
        test_await(0, 1);
        test_sleep_ms(450 * (int64_t)job.slowdown);
        OK(ferry_send(job.comm, &word, sizeof word, 1, 9, NO_STREAM));
        return;
    }
    ferry_set_log_callback(keep_warning, &warnings);
    test_signal(0);
    OK(ferry_recv(job.comm, &word, sizeof word, 0, 9, NO_STREAM, NULL));
    ferry_set_log_callback(NULL, NULL);
    EQUAL(word, 42);
    CONTAINS(warnings.first, " s for rank 0");
    CONTAINS(warnings.first, "waiting for tag 9 from rank 0 (4 bytes)");
}
