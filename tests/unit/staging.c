/* FERRY_STAGING_LIMIT between host and device memory on one host, where the device's side learns
 * only from its peer that it must stage. */
#include "pass.h"

#include <stdatomic.h>

#define LIMIT "FERRY_STAGING_LIMIT=4M"
#define TAG 3

enum {
    MESSAGES = 12
};

static atomic_size_t pinned, peak;

static void count_pinned(void *unused, ferry_memory_change_t change,
                         const ferry_memory_info_t *memory)
{
    (void)unused;
    if (memory->kind != FERRY_MEMORY_PINNED)
        return;
    pinned += change == FERRY_MEMORY_ALLOCATED ? memory->bytes : -memory->bytes;
    peak = pinned > peak ? pinned : peak;
}

/* Rank 0 has the device's memory. The variant is the rank that sends. */
static const char *const directions[] = {"from_device", "to_device", NULL};

static buffer_t begin(size_t bytes, int count)
{
    buffer_t buffers = buffer_array(job.rank ? MEMORY_HOST : MEMORY_DEVICE, bytes, count);
    OK(ferry_register(job.comm, buffers.data, 1, &job.rank, 1)); /* allocates the flags */
    for (int i = 0; i < count; i++) {
        if (job.rank == job.variant)
            fill(buffer_at(buffers, i), payload(job.rank, i), NO_STREAM);
        else
            poison(buffer_at(buffers, i), NO_STREAM);
    }
    ferry_set_memory_callback(count_pinned, NULL);
    return buffers;
}

static ferry_request_t post(buffer_t buffer)
{
    ferry_request_t request;
    OK(job.rank == job.variant
           ? ferry_isend(job.comm, buffer.data, buffer.bytes, job.next, TAG, NO_STREAM, &request)
           : ferry_irecv(job.comm, buffer.data, buffer.bytes, job.next, TAG, NO_STREAM, &request));
    return request;
}

TEST(messages_take_turns_within_the_limit, .ranks = {2}, .variants = directions, .env = LIMIT,
     .flags = TEST_FRESH)
{
    buffer_t buffers = begin(2 * MIB, MESSAGES);
    ferry_request_t requests[MESSAGES];
    for (int i = 0; i < MESSAGES; i++)
        requests[i] = post(buffer_at(buffers, i));
    wait_all_ok(requests, MESSAGES);
    EQUAL(peak > 0, job.rank == 0);
    AT_MOST(peak, 4 * MIB);
    for (int i = 0; job.rank != job.variant && i < MESSAGES; i++)
        expect(buffer_at(buffers, i), buffers.bytes, payload(job.next, i), NO_STREAM);
}

TEST(a_message_beyond_the_limit_fails_alone, .ranks = {2}, .variants = directions, .env = LIMIT,
     .flags = TEST_FRESH)
{
    buffer_t buffer = begin(4 * MIB + 1, 1);
    STATUS(ferry_wait(job.comm, post(buffer), job.patience_ms, NULL),
           job.rank ? FERRY_ERR_PEER : FERRY_ERR_NOMEM);
    ERROR_SAYS("FERRY_STAGING_LIMIT");
    EQUAL(peak, 0);
    if (job.rank != job.variant)
        expect(buffer, 0, 0, NO_STREAM);
    buffer.bytes--;
    wait_ok(post(buffer));
    if (job.rank != job.variant)
        expect(buffer, buffer.bytes, payload(job.next, 0), NO_STREAM);
}

/* The first message's sender is not ready, and might never be until the second has arrived. */
TEST(nothing_waits_for_room_that_may_never_come, .ranks = {2}, .env = LIMIT,
     .flags = TEST_FRESH | TEST_OWN_QUEUES)
{
    buffer_t buffers = buffer_array(job.rank ? MEMORY_HOST : MEMORY_DEVICE, 3 * MIB, 2);
    ferry_request_t second;
    if (job.rank == 1) {
        flag_t hold = stream_hold(job.stream);
        ferry_request_t first = post_send(buffers, 0, TAG);
        STATUS(ferry_send(job.comm, buffer_at(buffers, 1).data, buffers.bytes, 0, TAG, NO_STREAM),
               FERRY_ERR_PEER);
        stream_release(hold);
        wait_ok(first);
        return;
    }
    ferry_request_t first;
    OK(ferry_register(job.comm, buffers.data, 1, &job.rank, 1));
    ferry_set_memory_callback(count_pinned, NULL);
    OK(ferry_irecv(job.comm, buffers.data, buffers.bytes, 1, TAG, NO_STREAM, &first));
    while (peak < buffers.bytes)
        test_sleep_ms(1);
    OK(ferry_irecv(job.comm, buffer_at(buffers, 1).data, buffers.bytes, 1, TAG, NO_STREAM,
                   &second));
    STATUS(ferry_wait(job.comm, second, job.patience_ms, NULL), FERRY_ERR_NOMEM);
    wait_ok(first);
}
