/* Kinds of memory, pinning, and the two hooks. */
#include "support.h"

static ferry_memory_info_t info_of(const void *pointer)
{
    ferry_memory_info_t info;
    OK(ferry_memory_info(pointer, &info));
    return info;
}

TEST(every_pointer_has_a_kind, ALONE)
{
    for (ferry_memory_kind_t kind = 0; kind <= FERRY_MEMORY_DEVICE; kind++) {
        void *memory = NULL;
        test_note("kind %d", kind);
        OK(ferry_alloc(job.device, kind, 5000, &memory));
        ferry_memory_info_t info = info_of((char *)memory + 4999);
        EQUAL(info.kind, kind);
        EQUAL(info.device.kind, kind == FERRY_MEMORY_HOST ? FERRY_DEVICE_CPU : job.device.kind);
        CHECK(info.base == memory && info.bytes == 5000);
        REFUSED(ferry_free((char *)memory + 1), "inside an allocation");
        OK(ferry_free(memory));
        REFUSED(ferry_free(memory), "freed already");
    }
    for (memory_t kind = 0; (int)kind < memory_kinds(); kind++) {
        test_note("the harness's %s memory", memory_name(kind));
        EQUAL(info_of(buffer_new(kind, 100).data).kind,
              on_device(kind) ? FERRY_MEMORY_DEVICE : (int)kind);
    }
    EQUAL(info_of(NULL).kind, FERRY_MEMORY_HOST);
    CHECK(!info_of(&job).base);
}

TEST(the_callers_memory_can_be_pinned, ALONE)
{
    buffer_t host = buffer_new(MEMORY_HOST, MIB + 3), device = buffer_new(MEMORY_DEVICE, MIB + 3);
    OK(ferry_pin(job.device, NULL, 0));
    OK(ferry_unpin(NULL, 0));
    OK(ferry_pin(job.device, host.data, host.bytes));
    EQUAL(info_of(host.data + MIB).kind, FERRY_MEMORY_PINNED);
    REFUSED(ferry_pin(job.device, host.data + 1, 1), "pinned already");
    REFUSED(ferry_pin(job.device, host.data - 1, 2), "pinned already");
    REFUSED(ferry_pin(job.device, device.data, 1), "device memory");
    REFUSED(ferry_pin(job.device, NULL, 1), "no range");

    fill(host, 1, NO_STREAM);
    poison(device, job.stream);
    OK(ferry_copy(device.data, host.data, host.bytes, job.stream));
    expect(device, device.bytes, 1, job.stream);
    settle();

    REFUSED(ferry_unpin(host.data, 1), "ferry_pin");
    OK(ferry_unpin(host.data, host.bytes));
    REFUSED(ferry_unpin(host.data, host.bytes), "unpinned already");
    EQUAL(info_of(host.data).kind, FERRY_MEMORY_HOST);
}

TEST(pinned_memory_is_not_freed, ALONE)
{
    void *memory = NULL;
    OK(ferry_alloc(job.device, FERRY_MEMORY_HOST, MIB, &memory));
    OK(ferry_pin(job.device, memory, MIB));
    REFUSED(ferry_free(memory), "still pinned");
    OK(ferry_unpin(memory, MIB));
    OK(ferry_free(memory));
}

/* Hands out its arena piece by piece, as a framework's allocator does. */
typedef struct {
    char *next;
    size_t left, out;
} arena_t;

static void *arena_alloc(void *context, size_t bytes)
{
    arena_t *arena = context;
    if (bytes > arena->left)
        return NULL;
    arena->left -= bytes;
    arena->out += bytes;
    arena->next += bytes;
    return arena->next - bytes;
}

static void arena_free(void *context, void *memory, size_t bytes)
{
    (void)memory;
    ((arena_t *)context)->out -= bytes;
}

TEST(an_outside_allocator_supplies_allocations_and_the_pool, ALONE)
{
    const ferry_memory_kind_t kind = FERRY_MEMORY_DEVICE;
    char *start = (char *)buffer_new(job.cuda ? MEMORY_DEVICE : MEMORY_HOST, 9 * MIB).data;
    start += -(uintptr_t)start % 256;
    arena_t arena = {start, 8 * MIB, 0};
    ferry_allocator_t allocator = {arena_alloc, arena_free, &arena};
    void *plain = NULL, *pooled = NULL, *odd = NULL, *refused = NULL;
    OK(ferry_pool_trim(job.device, kind, 0));
    OK(ferry_set_allocator(job.device, kind, &allocator));

    OK(ferry_alloc(job.device, kind, KIB, &plain));
    OK(ferry_alloc_async(kind, 4 * MIB, job.stream, &pooled));
    CHECK(plain == start && pooled == start + KIB);
    EQUAL(info_of(plain).kind, kind);
    STATUS(ferry_alloc(job.device, kind, 8 * MIB, &refused), FERRY_ERR_NOMEM);
    ERROR_SAYS("outside allocator");
    OK(ferry_alloc(job.device, kind, 1, &odd));
    REFUSED(ferry_alloc(job.device, kind, 1, &refused), "not aligned");

    OK(ferry_set_allocator(job.device, kind, NULL));
    OK(ferry_free(odd));
    OK(ferry_free(plain));
    OK(ferry_free_async(pooled, job.stream));
    stream_sync(job.stream);
    OK(ferry_pool_trim(job.device, kind, 0));
    EQUAL(arena.out, 0);
    REFUSED(ferry_set_allocator(job.device, kind, &(ferry_allocator_t){0}), "alloc and free");
}

static void tally(void *bytes, ferry_memory_change_t change, const ferry_memory_info_t *memory)
{
    if (memory->kind == FERRY_MEMORY_DEVICE)
        ((size_t *)bytes)[change] += memory->bytes;
}

TEST(the_callback_sees_every_allocation_and_free, ALONE)
{
    const ferry_memory_kind_t kind = FERRY_MEMORY_DEVICE;
    size_t bytes[4] = {0};
    void *memory = NULL;
    OK(ferry_pool_trim(job.device, kind, 0));
    ferry_set_memory_callback(tally, bytes);
    OK(ferry_alloc(job.device, kind, 1000, &memory));
    OK(ferry_free(memory));
    for (int i = 0; i < 3; i++) {
        OK(ferry_alloc_async(kind, 4 * MIB, job.stream, &memory));
        OK(ferry_free_async(memory, job.stream));
    }
    stream_sync(job.stream);
    OK(ferry_pool_trim(job.device, kind, 0));
    ferry_set_memory_callback(NULL, NULL);
    EQUAL(bytes[FERRY_MEMORY_ALLOCATED], 1000 + 4 * MIB);
    EQUAL(bytes[FERRY_MEMORY_FREED], 1000 + 4 * MIB);
    EQUAL(bytes[FERRY_MEMORY_TAKEN], 12 * MIB);
    EQUAL(bytes[FERRY_MEMORY_RETURNED], 12 * MIB);
}
