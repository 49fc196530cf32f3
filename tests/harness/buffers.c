#include "internal.h"

#include "backend.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_BUFFERS 256
#define MAX_STREAMS 64
#define MAX_EXPECTATIONS 4096
#define MAX_FLAGS 256

typedef struct {
    picture_t picture;
    memory_t kind;
    char note[NOTE_MAX];
} expectation_t;

/* What the device and the host both read and write. */
typedef struct {
    uint64_t mismatches[MAX_EXPECTATIONS];
    uint64_t flags[MAX_FLAGS];
} pinned_t;

static const backend_t *backend;
static pinned_t *pinned;

/* Threads of a case may fill and expect. Only the main thread allocates and settles. */
static buffer_t buffers[MAX_BUFFERS];
static ferry_stream_t streams[MAX_STREAMS];
static expectation_t expectations[MAX_EXPECTATIONS];
static int buffer_count, stream_count;
static atomic_int expectation_count, flag_count;

const char *device_open(void)
{
    if (backend)
        return NULL;
#ifdef TEST_WITH_CUDA
    const backend_t *chosen = job.cuda ? &cuda_backend : &cpu_backend;
#else
    const backend_t *chosen = &cpu_backend;
#endif
    const char *missing = chosen->open();
    if (missing)
        return missing;
    backend = chosen;
    pinned = backend->alloc(MEMORY_PINNED, sizeof *pinned);
    job.stream = backend->stream_create();
    job.other_stream = backend->stream_create();
    return NULL;
}

bool test_open_device(void)
{
    const char *missing = device_open();
    if (missing)
        test_skip(missing);
    return !missing;
}

void device_end_case(void)
{
    if (!backend)
        return;
    settle();
    while (stream_count > 0)
        backend->stream_destroy(streams[--stream_count]);
    while (buffer_count > 0)
        buffer_free(buffers[buffer_count - 1]);
    atomic_store(&flag_count, 0);
}

void device_close(void)
{
    if (!backend)
        return;
    backend->stream_destroy(job.other_stream);
    backend->stream_destroy(job.stream);
    backend->free(MEMORY_PINNED, pinned, sizeof *pinned);
}

int memory_kinds(void)
{
    return backend->memory_kinds;
}

const char *memory_name(memory_t kind)
{
    static const char *const names[] = {"pageable", "pinned", "device", "managed", "pool", "VMM"};
    return names[kind];
}

bool on_device(memory_t kind)
{
    return kind >= MEMORY_DEVICE;
}

static size_t stride(size_t bytes)
{
    return (bytes + MAX_SHIFT + 3 * GUARD - 1) / GUARD * GUARD;
}

buffer_t buffer_array(memory_t kind, size_t bytes, int count)
{
    if (buffer_count == MAX_BUFFERS)
        test_fail("a case may hold at most %d allocations", MAX_BUFFERS);
    buffer_t buffer = {.bytes = bytes, .kind = kind, .allocated = stride(bytes) * (size_t)count};
    buffer.allocation = backend->alloc(kind, buffer.allocated);
    buffer.data = (unsigned char *)buffer.allocation + GUARD;
    buffers[buffer_count++] = buffer;
    return buffer;
}

buffer_t buffer_at(buffer_t first, int index)
{
    first.data += stride(first.bytes) * (size_t)index;
    return first;
}

buffer_t buffer_new(memory_t kind, size_t bytes)
{
    return buffer_array(kind, bytes, 1);
}

void buffer_free(buffer_t buffer)
{
    for (int i = 0; i < buffer_count; i++)
        if (buffers[i].allocation == buffer.allocation)
            buffers[i--] = buffers[--buffer_count];
    backend->free(buffer.kind, buffer.allocation, buffer.allocated);
}

buffer_t buffer_view(buffer_t buffer, size_t shift, size_t bytes)
{
    if (shift > MAX_SHIFT || bytes > buffer.bytes)
        test_fail("%zu bytes at %zu do not fit a buffer of %zu", bytes, shift, buffer.bytes);
    buffer.data += shift;
    buffer.bytes = bytes;
    return buffer;
}

uint64_t payload(int sender, int64_t sequence)
{
    return pattern_word((uint64_t)sender + 1, (uint64_t)sequence);
}

static picture_t picture_of(buffer_t buffer, size_t length, uint64_t seed)
{
    return (picture_t){buffer.data - GUARD, buffer.bytes + 2 * GUARD, GUARD, length, seed};
}

static bool host_can_touch(memory_t kind)
{
    return !job.cuda || !on_device(kind);
}

static void paint(buffer_t buffer, picture_t picture, ferry_stream_t stream)
{
    if (stream.kind != FERRY_STREAM_NONE) {
        backend->paint(stream, buffer.kind, picture);
    } else if (host_can_touch(buffer.kind)) {
        paint_task(picture_task_new(picture, NULL));
    } else {
        backend->paint(job.other_stream, buffer.kind, picture);
        backend->synchronize(job.other_stream);
    }
}

void fill(buffer_t buffer, uint64_t seed, ferry_stream_t stream)
{
    paint(buffer, picture_of(buffer, buffer.bytes, seed), stream);
}

void poison(buffer_t buffer, ferry_stream_t stream)
{
    paint(buffer, picture_of(buffer, 0, 0), stream);
}

static void check_outcome(const picture_t *picture, memory_t kind, uint64_t mismatch,
                          const char *note)
{
    if (mismatch == NO_MISMATCH)
        return;
    size_t at = mismatch >> 8;
    unsigned found = mismatch & 0xFF;
    test_fail("%s memory at %p, expected to hold %zu bytes of payload: byte %td is 0x%02x%s, "
              "not 0x%02x%s (%s)",
              memory_name(kind), (void *)(picture->base + picture->start), picture->length,
              (ptrdiff_t)(at - picture->start), found, found == POISON ? " (poison)" : "",
              picture_byte(picture, at), picture_byte(picture, at) == POISON ? " (poison)" : "",
              note);
}

static void compare(memory_t kind, picture_t picture, ferry_stream_t stream)
{
    bool now = stream.kind == FERRY_STREAM_NONE;
    if (now && host_can_touch(kind)) {
        uint64_t mismatch = NO_MISMATCH;
        compare_task(picture_task_new(picture, &mismatch));
        check_outcome(&picture, kind, mismatch, "just now");
        return;
    }
    int slot = atomic_fetch_add(&expectation_count, 1);
    if (slot >= MAX_EXPECTATIONS)
        test_fail("settle at least once in %d expectations", MAX_EXPECTATIONS);
    expectations[slot].picture = picture;
    expectations[slot].kind = kind;
    snprintf(expectations[slot].note, NOTE_MAX, "check %d: %s", slot, test_current_note());
    pinned->mismatches[slot] = NO_MISMATCH;
    backend->compare(now ? job.other_stream : stream, kind, picture, &pinned->mismatches[slot]);
    if (now) {
        backend->synchronize(job.other_stream);
        check_outcome(&picture, kind, pinned->mismatches[slot], "just now");
    }
}

void expect(buffer_t buffer, size_t length, uint64_t seed, ferry_stream_t stream)
{
    compare(buffer.kind, picture_of(buffer, length, seed), stream);
}

void expect_guards(buffer_t buffer, ferry_stream_t stream)
{
    compare(buffer.kind, (picture_t){.base = buffer.data - GUARD, .total = GUARD}, stream);
    compare(buffer.kind, (picture_t){.base = buffer.data + buffer.bytes, .total = GUARD}, stream);
}

/* Returns how many expectations now have an outcome. */
static int finish_expectations(void)
{
    backend->synchronize(job.stream);
    backend->synchronize(job.other_stream);
    for (int i = 0; i < stream_count; i++)
        backend->synchronize(streams[i]);
    return atomic_exchange(&expectation_count, 0);
}

void settle(void)
{
    for (int i = 0, count = finish_expectations(); i < count; i++)
        check_outcome(&expectations[i].picture, expectations[i].kind, pinned->mismatches[i],
                      expectations[i].note);
}

bool settle_finds_mismatch(void)
{
    for (int i = 0, count = finish_expectations(); i < count; i++)
        if (pinned->mismatches[i] != NO_MISMATCH)
            return true;
    return false;
}

ferry_stream_t stream_new(void)
{
    if (stream_count == MAX_STREAMS)
        test_fail("a case may make at most %d streams", MAX_STREAMS);
    streams[stream_count] = backend->stream_create();
    return streams[stream_count++];
}

void stream_sync(ferry_stream_t stream)
{
    backend->synchronize(stream);
}

void stream_delay(ferry_stream_t stream, int64_t ms)
{
    backend->delay(stream, ms, NULL);
}

static flag_t flag_new(void)
{
    int slot = atomic_fetch_add(&flag_count, 1);
    if (slot >= MAX_FLAGS)
        test_fail("a case may use at most %d holds and marks", MAX_FLAGS);
    __atomic_store_n(&pinned->flags[slot], 0, __ATOMIC_RELEASE);
    return (flag_t){&pinned->flags[slot]};
}

flag_t stream_hold(ferry_stream_t stream)
{
    flag_t hold = flag_new();
    backend->delay(stream, job.patience_ms, hold.word);
    return hold;
}

void stream_release(flag_t hold)
{
    __atomic_store_n(hold.word, 1, __ATOMIC_RELEASE);
}

flag_t stream_mark(ferry_stream_t stream)
{
    flag_t mark = flag_new();
    backend->mark(stream, mark.word);
    return mark;
}

bool reached(flag_t mark)
{
    return __atomic_load_n(mark.word, __ATOMIC_ACQUIRE) != 0;
}

void await_mark(flag_t mark)
{
    /* A little longer than Ferry's deadline, which should release the stream first. */
    int64_t end = test_now_ms() + job.patience_ms * 5 / 4;
    for (; !reached(mark); test_sleep_us(200))
        if (test_now_ms() > end)
            test_fail("the stream did not reach its mark");
}
