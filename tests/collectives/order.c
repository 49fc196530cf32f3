/* When the collectives run, and what they leave alone. */
#include "trial.h"

#include <string.h>

TEST(a_barrier_waits_for_the_last_rank, .ranks = {3, 10}, .flags = TEST_CPU)
{
    if (job.rank == job.size - 1)
        test_sleep_ms(50);
    test_signal(0);
    OK(ferry_barrier(job.comm, NO_STREAM));
    EQUAL(test_signals(0), job.size);
}

TEST(a_barrier_waits_for_the_last_stream, .ranks = {3}, .flags = TEST_ASYNC)
{
    OK(ferry_barrier(job.comm, job.stream));
    stream_sync(job.stream);
    flag_t hold = job.rank == 1 ? stream_hold(job.stream) : (flag_t){0};
    OK(ferry_barrier(job.comm, job.stream));
    flag_t passed = stream_mark(job.stream);
    test_barrier();
    test_sleep_ms(50);
    CHECK(!reached(passed));
    test_barrier();
    if (job.rank == 1)
        stream_release(hold);
    await_mark(passed);
}

/* Each all-reduce feeds the next, and all are enqueued before any rank's stream may start. */
TEST(the_host_runs_ahead_of_its_stream, .ranks = {2, 3}, .flags = TEST_ASYNC | TEST_OWN_QUEUES)
{
    enum {
        ROUNDS = 6,
        ELEMENTS = 100000
    };
    site_t site = site_of(MEMORY_DEVICE, job.stream, ELEMENTS * sizeof(uint32_t));
    trial(&site, (call_t){ALL_REDUCE, ELEMENTS, FERRY_UINT32, FERRY_SUM, 0}, 0);
    uint32_t *input = (uint32_t *)site.image, *expected = (uint32_t *)site.expected;
    model_input(input, FERRY_UINT32, 1, job.rank, 0, ELEMENTS);
    model_reduce(expected, FERRY_UINT32, FERRY_SUM, 1, job.size, 0, ELEMENTS);

    flag_t hold = stream_hold(job.stream);
    site_load(&site, ELEMENTS * sizeof *input);
    for (int round = 0; round < ROUNDS; round++) {
        size_t count = round % 2 ? 1000 : ELEMENTS;
        OK(ferry_all_reduce(job.comm, site.arena.data, site.arena.data, count, FERRY_UINT32,
                            FERRY_SUM, job.stream));
        for (size_t i = 0; round && i < count; i++)
            expected[i] *= (uint32_t)job.size;
    }
    flag_t done = stream_mark(job.stream);
    test_barrier();
    CHECK(!reached(done));
    stream_release(hold);
    site_compare(&site, ELEMENTS * sizeof *input);
}

/* Rank 0's stream parks in the first collective of its process, before any reduction has run. */
TEST(the_first_reduction_does_not_block_the_host, .ranks = {2}, .flags = TEST_FRESH | TEST_ASYNC)
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 4000);
    fill(buffer, payload(0, 0), job.stream);
    stream_sync(job.stream);
    if (job.rank == 1)
        test_await(0, 1);
    OK(ferry_broadcast(job.comm, buffer.data, buffer.bytes, 1, job.stream));
    OK(ferry_all_reduce(job.comm, buffer.data, buffer.data, 1000, FERRY_INT32, FERRY_MAX,
                        job.stream));
    test_signal(0);
    stream_sync(job.stream);
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
    settle();
}

TEST(wildcards_and_collectives_do_not_meet, .ranks = {3}, .flags = TEST_CPU)
{
    site_t site = site_of(MEMORY_HOST, NO_STREAM, 4 * KIB);
    int64_t word = 0, mine = job.rank;
    ferry_request_t request;
    ferry_message_t got;
    OK(ferry_irecv(job.comm, &word, sizeof word, FERRY_ANY_PEER, FERRY_ANY_TAG, NO_STREAM,
                   &request));
    for (collective_t collective = 0; collective < BARRIER; collective++)
        trial(&site, (call_t){collective, 1, FERRY_INT64, FERRY_SUM, 0}, 0);
    STATUS(ferry_test(job.comm, request, NULL), FERRY_PENDING);
    OK(ferry_barrier(job.comm, NO_STREAM));
    OK(ferry_send(job.comm, &mine, sizeof mine, job.next, 4, NO_STREAM));
    OK(ferry_wait(job.comm, request, job.patience_ms, &got));
    EQUAL(word, job.previous);
    EQUAL(got.tag, 4);
    OK(ferry_flush(job.comm));
}
