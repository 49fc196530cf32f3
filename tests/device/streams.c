/* Waits between streams, spread tasks, and the current stream. */
#include "process.h"
#include "support.h"

#include <ferry/collectives.h>
#include <sched.h>

TEST(a_stream_waits_for_another, ALONE)
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, MIB);
    poison(buffer, NO_STREAM);
    ferry_event_t park = stream_park(job.stream);
    fill(buffer, 1, job.stream);
    OK(ferry_stream_wait(job.other_stream, job.stream));
    OK(ferry_stream_wait(job.stream, job.stream));
    OK(ferry_stream_wait(job.stream, NO_STREAM));
    expect(buffer, MIB, 1, job.other_stream);
    CHECK(is_held(job.other_stream));
    stream_unpark(park);
}

static void step_task(void *word)
{
    *(uint64_t *)word = *(uint64_t *)word * 3 + 1;
}

TEST(a_cpu_stream_and_the_devices_take_turns_without_the_caller, ALONE)
{
    uint64_t *word = (uint64_t *)(void *)buffer_new(MEMORY_PINNED, 16).data, expected = 0;
    buffer_t there = buffer_new(MEMORY_DEVICE, 8);
    ferry_stream_t host = {0};
    OK(ferry_stream_create(cpu, &host));
    word[0] = word[1] = 0;
    ferry_event_t park = stream_park(host);
    for (int turn = 0; turn < 20; turn++) {
        step_task(&expected);
        OK(ferry_stream_call(host, step_task, &word[turn % 2]));
        OK(ferry_stream_wait(job.stream, host));
        OK(ferry_copy(there.data, &word[turn % 2], 8, job.stream));
        OK(ferry_copy(&word[1 - turn % 2], there.data, 8, job.stream));
        OK(ferry_stream_wait(host, job.stream));
    }
    stream_unpark(park);
    OK(ferry_stream_destroy(host));
    EQUAL(word[0], expected);
}

static void count_part(void *counts, size_t part)
{
    count_task((int *)counts + part);
}

TEST(a_spread_task_runs_each_part_once, ALONE)
{
    static int counts[1000];
    ferry_stream_t stream = {0};
    OK(ferry_stream_create(job.device, &stream));
    OK(ferry_stream_spread(stream, count_part, counts, COUNT(counts)));
    STATUS(ferry_stream_set_threads(stream, 3, NULL), job.cuda ? FERRY_ERR_UNSUPPORTED : FERRY_OK);
    for (int i = 0; i < 9; i++)
        OK(ferry_stream_spread(stream, count_part, counts, COUNT(counts)));
    OK(ferry_stream_spread(stream, count_part, NULL, 0));
    OK(ferry_stream_destroy(stream));
    for (int i = 0; i < COUNT(counts); i++)
        EQUAL(counted(&counts[i]), 10);
}

typedef struct {
    int present;
    cpu_set_t cores[3];
} meeting_t;

/* No part ends before all have begun, so each has a thread of its own. */
static void meet(void *argument, size_t part)
{
    meeting_t *meeting = argument;
    sched_getaffinity(0, sizeof meeting->cores[part], &meeting->cores[part]);
    count_task(&meeting->present);
    while (counted(&meeting->present) < COUNT(meeting->cores))
        test_sleep_ms(1);
}

static meeting_t hold_meeting(ferry_stream_t stream, const int *cpus)
{
    meeting_t meeting = {0};
    OK(ferry_stream_set_threads(stream, COUNT(meeting.cores), cpus));
    OK(ferry_stream_spread(stream, meet, &meeting, COUNT(meeting.cores)));
    OK(ferry_stream_synchronize(stream));
    return meeting;
}

TEST(the_threads_of_a_cpu_stream_take_an_affinity, ALONE_AND(TEST_CPU))
{
    await_no_poller_threads();
    int before = process_threads(), core = sched_getcpu();
    ferry_stream_t stream = {0};
    OK(ferry_stream_create(cpu, &stream));
    meeting_t loose = hold_meeting(stream, NULL);
    meeting_t bound = hold_meeting(stream, (int[]){core, core, core});
    meeting_t freed = hold_meeting(stream, NULL);
    for (int i = 0; i < COUNT(bound.cores); i++) {
        CHECK(CPU_COUNT(&bound.cores[i]) == 1 && CPU_ISSET(core, &bound.cores[i]));
        CHECK(CPU_EQUAL(&freed.cores[i], &loose.cores[0]));
    }
    REFUSED(ferry_stream_set_threads(stream, 2, (int[]){core, 100000}), "core 100000");
    REFUSED(ferry_stream_set_threads(stream, 0, NULL), "threads");
    OK(ferry_stream_set_threads(stream, 4, NULL));
    OK(ferry_stream_destroy(stream));
    REFUSED(ferry_stream_destroy(stream), "destroyed already");
    await_threads(before);
}

static ferry_stream_t supply(void *stream, ferry_device_t device)
{
    return device.kind == job.device.kind ? *(ferry_stream_t *)stream : NO_STREAM;
}

TEST(a_callback_supplies_the_current_stream, ALONE)
{
    ferry_stream_t supplied = job.other_stream, current;
    ferry_set_stream_callback(supply, &supplied);
    OK(ferry_stream_current(job.device, &current));
    CHECK(current.handle == job.other_stream.handle);

    supplied = NO_STREAM;
    OK(ferry_device_open(job.device));
    OK(ferry_stream_current(job.device, &current));
    CHECK(current.handle && current.handle != job.other_stream.handle);
    supplied.kind = job.cuda ? FERRY_STREAM_CPU : FERRY_STREAM_CUDA;
    REFUSED(ferry_stream_current(job.device, &current), "another kind");
    ferry_set_stream_callback(NULL, NULL);
    OK(ferry_device_close(job.device));
}

static void expect_refusal(ferry_status_t status)
{
    STATUS(status, FERRY_ERR_INVALID);
    ERROR_SAYS("destroyed already");
}

TEST(a_destroyed_cpu_stream_is_refused_even_once_another_has_its_place, .ranks = {1},
     .flags = TEST_CPU)
{
    int words[2] = {0};
    void *block = NULL;
    ferry_stream_t gone = {0}, heir = {0};
    ferry_event_t event = {0};
    OK(ferry_event_create(cpu, 0, &event));
    OK(ferry_alloc_async(FERRY_MEMORY_DEVICE, 64, job.stream, &block));
    OK(ferry_stream_create(cpu, &gone));
    OK(ferry_event_record(event, gone));
    OK(ferry_stream_destroy(gone));
    OK(ferry_stream_create(cpu, &heir));

    expect_refusal(ferry_stream_destroy(gone));
    expect_refusal(ferry_stream_synchronize(gone));
    expect_refusal(ferry_stream_call(gone, count_task, words));
    expect_refusal(ferry_stream_spread(gone, count_part, words, 2));
    expect_refusal(ferry_stream_set_threads(gone, 2, NULL));
    expect_refusal(ferry_stream_wait(heir, gone));
    expect_refusal(ferry_stream_wait(gone, heir));
    expect_refusal(ferry_copy(words, words + 1, sizeof *words, gone));
    expect_refusal(ferry_event_record(event, gone));
    expect_refusal(ferry_alloc_async(FERRY_MEMORY_DEVICE, 64, gone, &block));
    expect_refusal(ferry_free_async(block, gone));
    expect_refusal(ferry_isend(job.comm, words, sizeof words, 0, 0, gone, NULL));
    expect_refusal(ferry_enqueue_recv(job.comm, words, sizeof words, 0, 0, gone));
    expect_refusal(ferry_enqueue_flush(job.comm, gone));
    expect_refusal(ferry_all_reduce(job.comm, words, words, 2, FERRY_INT32, FERRY_SUM, gone));

    OK(ferry_free_async(block, job.stream));
    OK(ferry_stream_call(heir, count_task, words));
    OK(ferry_stream_destroy(heir));
    OK(ferry_event_destroy(event));
    EQUAL(words[0], 1);
}

typedef struct {
    ferry_stream_t stream;
    int runs;
} brood_t;

enum {
    BROOD = 20000
};

static void enqueue_brood(void *argument)
{
    brood_t *brood = argument;
    for (int i = 0; i < BROOD; i++)
        OK(ferry_stream_call(brood->stream, count_task, &brood->runs));
}

TEST(a_cpu_task_is_not_held_by_its_own_full_queue, ALONE)
{
    brood_t brood = {0};
    OK(ferry_stream_create(cpu, &brood.stream));
    OK(ferry_stream_call(brood.stream, enqueue_brood, &brood));
    OK(ferry_stream_synchronize(brood.stream));
    OK(ferry_stream_destroy(brood.stream));
    EQUAL(brood.runs, BROOD);
}
