/* The pipeline for pageable memory. ferry_copy needs it only on a GPU, so these cases call it
 * themselves, which runs it on the CPU device too. */
#include "support.h"

#include "device/reclaim.h"
#include "runtime/backends.h"
#include "runtime/pageable.h"

static void copy_pageable(buffer_t device, buffer_t host, bool upload, ferry_stream_t stream)
{
    fy_stream_t on;
    OK(fy_stream_resolve(stream, NULL, &on));
    OK(fy_copy_pageable(
        &on, (fy_pageable_t){(char *)device.data, (char *)host.data, host.bytes, upload}));
}

TEST(every_count_of_chunks_arrives, ALONE)
{
    static const size_t sizes[] = {1,       512 * KIB, 512 * KIB + 1, 768 * KIB,
                                   MIB + 1, 2 * MIB,   5 * MIB - 1,   35 * MIB + 3};
    buffer_t host = buffer_new(MEMORY_HOST, 36 * MIB), device = buffer_new(MEMORY_DEVICE, 36 * MIB);
    for (int i = 0; i < COUNT(sizes); i++) {
        buffer_t here = buffer_view(host, 1, sizes[i]), there = buffer_view(device, 0, sizes[i]);
        test_note("%zu bytes", sizes[i]);
        fill(here, payload(0, i), job.stream);
        poison(there, job.stream);
        copy_pageable(there, here, true, job.stream);
        poison(here, job.stream);
        expect(there, sizes[i], payload(0, i), job.stream);
        copy_pageable(there, here, false, job.stream);
        poison(there, job.stream);
        expect(here, sizes[i], payload(0, i), job.stream);
        settle();
        EQUAL(fy_parks, 0);
    }
    await_no_poller_threads();
}

TEST(copies_queued_on_a_stream_share_one_ring, ALONE)
{
    buffer_t host = buffer_new(MEMORY_HOST, 4 * MIB), device = buffer_new(MEMORY_DEVICE, 4 * MIB);
    size_t first = 0, last = 0;
    fill(host, 1, NO_STREAM);
    ferry_event_t park = stream_park(job.stream);
    for (int i = 0; i < 4; i++) {
        copy_pageable(device, host, i % 2 == 0, job.stream);
        OK(ferry_pool_usage(job.device, FERRY_MEMORY_PINNED, i ? &last : &first, NULL));
    }
    stream_unpark(park);
    expect(host, host.bytes, 1, job.stream);
    EQUAL(last, first);
}

TEST(a_held_copy_does_not_hold_another_streams, ALONE_AND(TEST_OWN_QUEUES))
{
    buffer_t host = buffer_new(MEMORY_HOST, MIB);
    buffer_t late = buffer_new(MEMORY_DEVICE, MIB), early = buffer_new(MEMORY_DEVICE, MIB);
    fill(host, 1, NO_STREAM);
    poison(early, NO_STREAM);
    ferry_event_t park = stream_park(job.stream);
    for (int i = 0; i < 3; i++)
        copy_pageable(late, host, true, job.stream);
    copy_pageable(early, host, true, job.other_stream);
    expect(early, MIB, 1, job.other_stream);
    stream_sync(job.other_stream);
    stream_unpark(park);
}

/* Sets `lost` as a GPU's fault would. */
TEST(a_lost_device_ends_its_copies, ALONE_AND(TEST_CPU))
{
    buffer_t host = buffer_new(MEMORY_HOST, 4 * MIB), device = buffer_new(MEMORY_DEVICE, 4 * MIB);
    flag_t hold = stream_hold(job.stream);
    copy_pageable(device, host, false, job.stream);
    CHECK(fy_parks > 0);
    fy_device_cpu()->lost = true;
    await_no_poller_threads();
    fy_device_cpu()->lost = false;
    EQUAL(fy_parks, 0);
    stream_release(hold);
}
