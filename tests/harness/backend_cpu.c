/* The CPU device, through ferry/device.h. */
#define HARNESS_SOURCE
#include "backend.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) test_check_status(call, FERRY_OK, #call)

typedef struct {
    int64_t ms;
    const uint64_t *released;
} delay_task_t;

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        test_fail("malloc of %zu bytes failed", bytes);
    return memory;
}

picture_task_t *picture_task_new(picture_t picture, uint64_t *mismatch)
{
    picture_task_t *task = allocate(sizeof *task);
    task->picture = picture;
    task->mismatch = mismatch;
    return task;
}

void paint_task(void *task)
{
    picture_t picture = ((picture_task_t *)task)->picture;
    size_t words = picture.length / 8, end = picture.start + picture.length;
    memset(picture.base, POISON, picture.start);
    for (size_t i = 0; i < words; i++) {
        uint64_t word = htole64(pattern_word(picture.seed, i));
        memcpy(picture.base + picture.start + i * 8, &word, 8);
    }
    for (size_t at = picture.start + words * 8; at < end; at++)
        picture.base[at] = picture_byte(&picture, at);
    memset(picture.base + end, POISON, picture.total - end);
    free(task);
}

/* Skips what matches a word at a time, which is most of a large buffer. */
static size_t skip_good_words(const picture_t *picture, size_t at)
{
    size_t end = picture->start + picture->length;
    uint64_t word = 0;
    if (at == picture->start) {
        for (size_t i = 0; at + 8 <= end; at += 8, i++) {
            memcpy(&word, picture->base + at, 8);
            if (le64toh(word) != pattern_word(picture->seed, i))
                break;
        }
    }
    for (; at >= end && at + 8 < picture->total; at += 8) {
        memcpy(&word, picture->base + at, 8);
        if (word != POISON * 0x0101010101010101U)
            break;
    }
    return at;
}

void compare_task(void *task)
{
    const picture_task_t *compare = task;
    const picture_t *picture = &compare->picture;
    for (size_t at = 0; (at = skip_good_words(picture, at)) < picture->total; at++) {
        if (picture->base[at] != picture_byte(picture, at)) {
            *compare->mismatch = mismatch_code(at, picture->base[at]);
            break;
        }
    }
    free(task);
}

static void delay_task(void *task)
{
    const delay_task_t *delay = task;
    int64_t end = test_now_ms() + delay->ms;
    while (test_now_ms() < end &&
           !(delay->released && __atomic_load_n(delay->released, __ATOMIC_ACQUIRE)))
        test_sleep_us(500);
    free(task);
}

static void mark_task(void *reached)
{
    __atomic_store_n((uint64_t *)reached, 1, __ATOMIC_RELEASE);
}

static const char *cpu_open(void)
{
    return NULL;
}

static void *cpu_alloc(memory_t kind, size_t bytes)
{
    void *memory = NULL;
    if (kind == MEMORY_HOST)
        return allocate(bytes);
    MUST(ferry_alloc(job.device, kind == MEMORY_PINNED ? FERRY_MEMORY_PINNED : FERRY_MEMORY_DEVICE,
                     bytes, &memory));
    return memory;
}

static void cpu_free(memory_t kind, void *memory, size_t bytes)
{
    (void)bytes;
    if (kind == MEMORY_HOST)
        free(memory);
    else
        MUST(ferry_free(memory));
}

static ferry_stream_t cpu_stream_create(void)
{
    ferry_stream_t stream = {0};
    MUST(ferry_stream_create(job.device, &stream));
    return stream;
}

static void cpu_stream_destroy(ferry_stream_t stream)
{
    MUST(ferry_stream_destroy(stream));
}

static void cpu_synchronize(ferry_stream_t stream)
{
    MUST(ferry_stream_synchronize(stream));
}

static void cpu_paint(ferry_stream_t stream, memory_t kind, picture_t picture)
{
    (void)kind;
    MUST(ferry_stream_call(stream, paint_task, picture_task_new(picture, NULL)));
}

static void cpu_compare(ferry_stream_t stream, memory_t kind, picture_t picture, uint64_t *mismatch)
{
    (void)kind;
    MUST(ferry_stream_call(stream, compare_task, picture_task_new(picture, mismatch)));
}

static void cpu_delay(ferry_stream_t stream, int64_t ms, const uint64_t *released)
{
    delay_task_t *task = allocate(sizeof *task);
    *task = (delay_task_t){ms, released};
    MUST(ferry_stream_call(stream, delay_task, task));
}

static void cpu_mark(ferry_stream_t stream, uint64_t *reached)
{
    MUST(ferry_stream_call(stream, mark_task, reached));
}

const backend_t cpu_backend = {
    .memory_kinds = MEMORY_DEVICE + 1,
    .open = cpu_open,
    .alloc = cpu_alloc,
    .free = cpu_free,
    .stream_create = cpu_stream_create,
    .stream_destroy = cpu_stream_destroy,
    .synchronize = cpu_synchronize,
    .paint = cpu_paint,
    .compare = cpu_compare,
    .delay = cpu_delay,
    .mark = cpu_mark,
};
