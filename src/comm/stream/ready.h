/* The ready signal that a post puts on its stream: the copies to staging and bounce buffers, its
 * put, and a flag that tells the engine that the stream has come this far. It never parks. */
#ifndef FERRY_COMM_STREAM_READY_H
#define FERRY_COMM_STREAM_READY_H

#include "comm/stream/put.h"
#include "comm/stream/replay.h"

typedef struct fy_ready {
    fy_watch_t watch;
    struct fy_ready *next;
    fy_core_t *core;
    fy_replay_t *replay; /* set in an instance */
    void *stream;
    fy_side_stream_t *side; /* if set, it takes the chunks after the first */
    uint32_t base;          /* the flag counts up from here */
    unsigned steps;         /* one, or one for each chunk of a large staged send */
    fy_put_t put;
    size_t count;
    fy_op_t *ops[];
} fy_ready_t;

/* Whether a send is staged in chunks, which leave as they arrive. It needs a signal to itself. */
bool fy_ready_is_chunked(const fy_buffer_t *buffer);

/* The signal has room for `capacity` operations. `put` gives the size of its put, or is NULL. */
ferry_status_t fy_ready_create_unlocked(fy_core_t *core, fy_device_t *device, void *stream,
                                        size_t capacity, const fy_put_t *put, fy_ready_t **ready);

/* Frees a signal of which the stream has nothing, or nothing left. */
void fy_ready_discard(fy_ready_t *ready);

void fy_ready_add(fy_ready_t *ready, fy_op_t *op);

/* Starts to watch it. From here on it frees itself, once the stream has passed it. */
void fy_ready_open(fy_ready_t *ready);

/* Opens an instance of a template, for the instances of its operations. NULL without memory. */
fy_watch_t *fy_ready_replay(const fy_ready_t *template, fy_replay_t *replay);

/* A put shares its kernel with the poll in `exchange`, if there is one. After a failure, the signal
 * is the caller's to discard. */
ferry_status_t fy_ready_enqueue_unlocked(const fy_ready_t *ready, fy_exchange_t exchange);

#endif
