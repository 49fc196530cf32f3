/* What the pools hold once a burst is over. All pools and flags are allocated through the calls
 * wrapped here, apart from the first mailboxes. */
#include "pass.h"
#include "runtime/backends.h"

#include <stdatomic.h>

#define IDLE_LIMIT (32 * MIB)
#define BURST 6

static atomic_llong held[FERRY_MEMORY_DEVICE + 1];

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
__typeof__(fy_memory_alloc) __real_fy_memory_alloc, __wrap_fy_memory_alloc;
__typeof__(fy_memory_alloc_for) __real_fy_memory_alloc_for, __wrap_fy_memory_alloc_for;
__typeof__(fy_memory_free) __real_fy_memory_free, __wrap_fy_memory_free;

ferry_status_t __wrap_fy_memory_alloc_for(fy_origin_t origin, fy_device_t *device,
                                          ferry_memory_kind_t kind, size_t bytes,
                                          fy_memory_t *memory)
{
    ferry_status_t status = __real_fy_memory_alloc_for(origin, device, kind, bytes, memory);
    held[kind] += status == FERRY_OK ? (long long)bytes : 0;
    return status;
}

ferry_status_t __wrap_fy_memory_alloc(fy_device_t *device, ferry_memory_kind_t kind, size_t bytes,
                                      fy_memory_t *memory)
{
    ferry_status_t status = __real_fy_memory_alloc(device, kind, bytes, memory);
    held[kind] += status == FERRY_OK ? (long long)bytes : 0;
    return status;
}

ferry_status_t __wrap_fy_memory_free(void *base)
{
    fy_memory_t memory;
    if (fy_memory_lookup(base, &memory))
        held[memory.kind] -= (long long)memory.bytes;
    return __real_fy_memory_free(base);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static const char *const pools[] = {"staging", "bounce_buffers", NULL};

TEST(a_burst_is_given_back, .ranks = {3, 8}, .variants = pools, .flags = TEST_NO_COMM | TEST_FRESH)
{
    ferry_memory_kind_t kind = job.variant ? FERRY_MEMORY_DEVICE : FERRY_MEMORY_PINNED;
    test_setenv("FERRY_POOL_IDLE", "200ms");
    test_setenv("FERRY_IPC", job.variant ? "stand-in" : "off");
    buffer_t buffers = buffer_array(MEMORY_DEVICE, 10 * MIB, 2 * BURST);
    long long before = held[kind] - (long long)(FY_SLAB_MAILBOXES * sizeof(fy_mailbox_t));
    job.comm = test_comm_create();

    ferry_request_t requests[2 * BURST];
    for (int i = 0; i < BURST; i++) {
        fill(buffer_at(buffers, i), payload(job.rank, i), job.stream);
        requests[i] = post_send(buffer_at(buffers, i), job.next, i);
    }
    CHECK(held[kind] - before > (long long)IDLE_LIMIT);
    test_barrier();
    for (int i = BURST; i < 2 * BURST; i++) {
        poison(buffer_at(buffers, i), job.stream);
        requests[i] = post_recv(buffer_at(buffers, i), job.previous, i - BURST);
    }
    wait_all_ok(requests, 2 * BURST);
    for (int i = 0; i < BURST; i++)
        expect(buffer_at(buffers, BURST + i), buffers.bytes, payload(job.previous, i), job.stream);
    settle();

    int64_t end = test_now_ms() + job.patience_ms;
    while (held[kind] - before > (long long)IDLE_LIMIT && test_now_ms() < end)
        test_sleep_ms(10);
    AT_MOST(held[kind] - before, IDLE_LIMIT);
}
