/* The stream-ordered pool. */
#include "support.h"

#include <pthread.h>

#define KIND FERRY_MEMORY_DEVICE

static void *take(size_t bytes, ferry_stream_t stream)
{
    void *memory = NULL;
    OK(ferry_alloc_async(KIND, bytes, stream, &memory));
    EQUAL((uintptr_t)memory % 256, 0);
    return memory;
}

static size_t held(void)
{
    size_t bytes = 0;
    OK(ferry_pool_usage(job.device, KIND, &bytes, NULL));
    return bytes;
}

static void empty_the_pool(void)
{
    settle();
    OK(ferry_pool_trim(job.device, KIND, 0));
    EQUAL(held(), 0);
}

TEST(a_block_is_reused_at_once_on_its_stream_and_later_elsewhere, ALONE)
{
    empty_the_pool();
    ferry_event_t park = stream_park(job.stream);
    void *first = take(3 * MIB, job.stream);
    for (int i = 0; i < 20; i++) {
        OK(ferry_free_async(first, job.stream));
        CHECK(take(3 * MIB, job.stream) == first);
    }
    OK(ferry_free_async(first, job.stream));
    void *second = take(3 * MIB, job.other_stream);
    CHECK(second != first);
    stream_unpark(park);
    stream_sync(job.stream);
    CHECK(take(3 * MIB, job.other_stream) == first);
    OK(ferry_free_async(first, job.other_stream));
    OK(ferry_free_async(second, job.stream));
    EQUAL(held(), 6 * MIB);
    empty_the_pool();
}

TEST(a_trim_spares_what_is_in_use_and_does_not_wait_for_a_park, ALONE)
{
    size_t used = 0;
    empty_the_pool();
    void *idle = take(4 * MIB, job.stream), *busy = take(4 * MIB, job.stream);
    OK(ferry_free_async(idle, job.stream));
    stream_sync(job.stream);
    OK(ferry_pool_trim(job.device, KIND, 8 * MIB));
    OK(ferry_pool_usage(job.device, KIND, NULL, &used));
    EQUAL(used, 4 * MIB);
    EQUAL(held(), 8 * MIB);

    ferry_event_t park = stream_park(job.stream);
    OK(ferry_free_async(busy, job.stream));
    OK(ferry_pool_trim(job.device, KIND, 0));
    EQUAL(held(), 4 * MIB);
    stream_unpark(park);
    empty_the_pool();
}

TEST(a_limit_refuses_more_and_lets_sizes_change, ALONE)
{
    void *refused = NULL;
    empty_the_pool();
    OK(ferry_pool_set_limit(job.device, KIND, MIB));
    void *small = take(100, job.stream), *half = take(MIB / 2, job.stream);
    STATUS(ferry_alloc_async(KIND, MIB, job.stream, &refused), FERRY_ERR_NOMEM);
    ERROR_SAYS("limit of %zu bytes", MIB);
    OK(ferry_free_async(small, job.stream));
    OK(ferry_free_async(half, job.stream));
    stream_sync(job.stream);
    OK(ferry_free_async(take(MIB, job.stream), job.stream));
    EQUAL(held(), MIB);
    OK(ferry_pool_set_limit(job.device, KIND, SIZE_MAX));
    empty_the_pool();
}

TEST(misuse_is_named, ALONE)
{
    void *plain = NULL, *block = take(4 * MIB, job.stream);
    OK(ferry_alloc(job.device, KIND, 8, &plain));
    REFUSED(ferry_free(block), "ferry_free_async");
    REFUSED(ferry_free_async(plain, job.stream), "did not come from ferry_alloc_async");
    REFUSED(ferry_free_async(block, NO_STREAM), "needs one");
    OK(ferry_free_async(block, job.stream));
    REFUSED(ferry_free_async(block, job.stream), "freed already");
    REFUSED(ferry_alloc_async(9, 8, job.stream, &block), "kind");
    STATUS(ferry_alloc_async(KIND, SIZE_MAX, job.stream, &block), FERRY_ERR_NOMEM);
    CHECK(!take(0, job.stream));
    OK(ferry_free_async(NULL, job.stream));
    OK(ferry_free(plain));
}

/* If another stream got a block too early, the two would overwrite each other's payloads. */
static void *churn(void *argument)
{
    const buffer_t *pair = argument;
    ferry_stream_t stream = {0};
    OK(ferry_stream_create(job.device, &stream));
    for (int round = 0; round < 200; round++) {
        void *block = take(pair[0].bytes, stream);
        OK(ferry_copy(block, pair[!!round].data, pair[0].bytes, stream));
        OK(ferry_copy(pair[1].data, block, pair[0].bytes, stream));
        OK(ferry_free_async(block, stream));
        if (round % 7 == 0)
            OK(ferry_pool_trim(job.device, KIND, round % 70 ? SIZE_MAX : 0));
    }
    OK(ferry_stream_destroy(stream));
    return NULL;
}

TEST(threads_share_the_pool, ALONE)
{
    pthread_t threads[3];
    buffer_t pairs[3][2];
    for (int i = 0; i < COUNT(threads); i++) {
        fill(pairs[i][0] = buffer_new(MEMORY_DEVICE, 64 * KIB), payload(i, 0), NO_STREAM);
        poison(pairs[i][1] = buffer_new(MEMORY_DEVICE, 64 * KIB), NO_STREAM);
    }
    for (int i = 0; i < COUNT(threads); i++)
        EQUAL(pthread_create(&threads[i], NULL, churn, pairs[i]), 0);
    for (int i = 0; i < COUNT(threads); i++)
        EQUAL(pthread_join(threads[i], NULL), 0);
    for (int i = 0; i < COUNT(threads); i++)
        expect(pairs[i][1], 64 * KIB, payload(i, 0), NO_STREAM);
    empty_the_pool();
}
