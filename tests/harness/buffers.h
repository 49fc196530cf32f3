/* Guarded buffers, and work on streams that fills and checks them, on either device.
 *
 * Buffers and streams last until the end of the case. Make them before any stream waits for a
 * peer: on a GPU, allocating or freeing can block until that wait ends. */
#ifndef HARNESS_BUFFERS_H
#define HARNESS_BUFFERS_H

#include "harness.h"

#define GUARD ((size_t)256)
#define MAX_SHIFT ((size_t)64)
#define NO_STREAM ferry_no_stream()

typedef enum {
    MEMORY_HOST,
    MEMORY_PINNED,
    MEMORY_DEVICE,
    MEMORY_MANAGED, /* This and the rest exist only on a GPU. */
    MEMORY_POOL,
    MEMORY_VMM,
    MEMORY_KINDS
} memory_t;

int memory_kinds(void);
const char *memory_name(memory_t kind);
bool on_device(memory_t kind);

/* `bytes` at `data`, with GUARD bytes on each side that belong to it too. */
typedef struct {
    unsigned char *data;
    size_t bytes;
    memory_t kind;
    void *allocation;
    size_t allocated;
} buffer_t;

buffer_t buffer_new(memory_t kind, size_t bytes);
void buffer_free(buffer_t buffer);

/* The start of `buffer`, moved up by at most MAX_SHIFT. */
buffer_t buffer_view(buffer_t buffer, size_t shift, size_t bytes);

/* One allocation for `count` buffers. It returns the first, and buffer_at gives the others. */
buffer_t buffer_array(memory_t kind, size_t bytes, int count);
buffer_t buffer_at(buffer_t first, int index);

/* The seed of a sender's so-manyth message. */
uint64_t payload(int sender, int64_t sequence);

/* With NO_STREAM these four take effect at once. Otherwise settle reports a failed expectation.
 * expect wants `length` bytes of payload, and poison in the rest and in the guards. */
void fill(buffer_t buffer, uint64_t seed, ferry_stream_t stream);
void poison(buffer_t buffer, ferry_stream_t stream);
void expect(buffer_t buffer, size_t length, uint64_t seed, ferry_stream_t stream);
void expect_guards(buffer_t buffer, ferry_stream_t stream);

/* Waits for the streams of the case, and checks every expectation so far. */
void settle(void);

/* Waits for job.stream and job.other_stream, and tells whether an expectation has failed. */
bool settle_finds_mismatch(void);

ferry_stream_t stream_new(void);
void stream_sync(ferry_stream_t stream);
void stream_delay(ferry_stream_t stream, int64_t ms);

typedef struct {
    uint64_t *word;
} flag_t;

/* Keeps the stream busy until stream_release, or for job.patience_ms at the most. */
flag_t stream_hold(ferry_stream_t stream);
void stream_release(flag_t hold);

/* A flag that rises when the stream gets here. */
flag_t stream_mark(ferry_stream_t stream);
bool reached(flag_t mark);
void await_mark(flag_t mark);

/* For a TEST_COLD case, when it is ready for the device. False if it was skipped for want of one.
 */
bool test_open_device(void);

#ifndef HARNESS_SOURCE
#define buffer_new(...) (HERE, buffer_new(__VA_ARGS__))
#define expect(...) (HERE, expect(__VA_ARGS__))
#define expect_guards(...) (HERE, expect_guards(__VA_ARGS__))
#define settle() (HERE, settle())
#define stream_sync(...) (HERE, stream_sync(__VA_ARGS__))
#define await_mark(...) (HERE, await_mark(__VA_ARGS__))
#endif

#endif
