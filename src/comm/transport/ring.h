/* A queue in shared memory, from one writer to one reader.
 *
 * UCX gives a rank one shared-memory queue for all of its senders, and reads it strictly in order.
 * A sender that dies between claiming a slot and filling it blocks the others for ever. With a ring
 * for each pair, a rank's death stops only its own messages. */
#ifndef FERRY_COMM_TRANSPORT_RING_H
#define FERRY_COMM_TRANSPORT_RING_H

#include "ucx/worker.h"

#include <stdatomic.h>

enum {
    FY_RING_BYTES = 512 << 10,
    FY_RING_LINE = 64
};

/* All zero is an empty ring. */
typedef struct {
    _Alignas(128) _Atomic uint64_t taken;
    _Alignas(128) char records[FY_RING_BYTES];
} fy_ring_t;

/* One side's private state. Both sides use the same random, odd `salt`. */
typedef struct {
    fy_ring_t *ring;
    uint64_t salt;
    uint64_t position;
    uint64_t limit; /* the writer's: how far it last knew it could go */
} fy_ring_end_t;

/* The header has at most 48 bytes, and the data at most a quarter of the ring. */
bool fy_ring_has_room(fy_ring_end_t *writer, size_t bytes);
bool fy_ring_write(fy_ring_end_t *writer, const void *header, size_t header_bytes, const void *data,
                   size_t bytes);

/* Points `arrival` to the next record, which stays in place until fy_ring_pop. */
bool fy_ring_peek(fy_ring_end_t *reader, fy_arrival_t *arrival);
void fy_ring_pop(fy_ring_end_t *reader, const fy_arrival_t *arrival);

#endif
