#include "comm/transport/ring.h"

#include "base/thread.h"

#include <string.h>

enum {
    LONGEST_FRAME = 2 * FY_RING_LINE,
    LOOK_AHEAD = 8 * FY_RING_LINE
};

/* The stamp is written last. It depends on the position and the salt, so neither an earlier lap's
 * record nor its data can pass for a new one. */
typedef struct {
    _Atomic uint64_t stamp;
    uint32_t header_bytes; /* zero: the next record is at the start of the ring */
    uint32_t bytes;
    char header[FY_RING_LINE - 16];
} record_t;

static record_t *record_at(const fy_ring_end_t *end)
{
    return (record_t *)(void *)(end->ring->records + end->position % FY_RING_BYTES);
}

static size_t left_in_lap(const fy_ring_end_t *end)
{
    return FY_RING_BYTES - end->position % FY_RING_BYTES;
}

static size_t whole_lines(size_t bytes)
{
    return (bytes + FY_RING_LINE - 1) / FY_RING_LINE * FY_RING_LINE;
}

/* Short data shares the header's cache line. */
static size_t data_offset(size_t header_bytes, size_t bytes)
{
    size_t offset = offsetof(record_t, header) + header_bytes;
    return offset + bytes <= FY_RING_LINE ? offset : FY_RING_LINE;
}

static size_t record_bytes(size_t header_bytes, size_t bytes)
{
    return whole_lines(data_offset(header_bytes, bytes) + bytes);
}

bool fy_ring_has_room(fy_ring_end_t *writer, size_t bytes)
{
    size_t needed = FY_RING_LINE + whole_lines(bytes);
    uint64_t end =
        writer->position + needed + (needed > left_in_lap(writer) ? left_in_lap(writer) : 0);
    if (end > writer->limit)
        writer->limit =
            atomic_load_explicit(&writer->ring->taken, memory_order_acquire) + FY_RING_BYTES;
    return end <= writer->limit;
}

static void publish(fy_ring_end_t *writer, size_t header_bytes, size_t bytes, size_t span)
{
    record_t *record = record_at(writer);
    record->header_bytes = (uint32_t)header_bytes;
    record->bytes = (uint32_t)bytes;
    atomic_store_explicit(&record->stamp, writer->position ^ writer->salt, memory_order_release);
    writer->position += span;
    /* The reader has had these lines last, and a burst of frames would wait for each in turn. */
    if (span <= LONGEST_FRAME)
        fy_prefetch(writer->ring->records + (writer->position + LOOK_AHEAD) % FY_RING_BYTES, span);
}

bool fy_ring_write(fy_ring_end_t *writer, const void *header, size_t header_bytes, const void *data,
                   size_t bytes)
{
    size_t span = record_bytes(header_bytes, bytes);
    if (!fy_ring_has_room(writer, bytes))
        return false;
    if (span > left_in_lap(writer))
        publish(writer, 0, 0, left_in_lap(writer));
    record_t *record = record_at(writer);
    if (bytes)
        memcpy((char *)record + data_offset(header_bytes, bytes), data, bytes);
    memcpy(record->header, header, header_bytes);
    publish(writer, header_bytes, bytes, span);
    return true;
}

bool fy_ring_peek(fy_ring_end_t *reader, fy_arrival_t *arrival)
{
    for (;;) {
        const record_t *record = record_at(reader);
        if (atomic_load_explicit(&record->stamp, memory_order_acquire) !=
            (reader->position ^ reader->salt))
            return false;
        size_t header_bytes = record->header_bytes;
        size_t bytes = record->bytes;
        if (header_bytes && header_bytes <= sizeof record->header &&
            record_bytes(header_bytes, bytes) <= left_in_lap(reader)) {
            *arrival = (fy_arrival_t){
                .header = record->header,
                .header_bytes = header_bytes,
                .data = (const char *)record + data_offset(header_bytes, bytes),
                .bytes = bytes,
            };
            return true;
        }
        reader->position += left_in_lap(reader);
    }
}

void fy_ring_pop(fy_ring_end_t *reader, const fy_arrival_t *arrival)
{
    reader->position += record_bytes(arrival->header_bytes, arrival->bytes);
    atomic_store_explicit(&reader->ring->taken, reader->position, memory_order_release);
}
