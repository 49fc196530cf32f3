/* A stream that runs beside one of the user's and stages the rest of a long send, so that the
 * kernels behind the post need not wait for that. Its copies are submitted by the post, ahead of
 * any park that waits for them. It serves one stream at a time, so none is held up by another.
 * Only fy_side_stream_give may be called under the engine's lock. */
#ifndef FERRY_COMM_MEMORY_SIDE_STREAM_H
#define FERRY_COMM_MEMORY_SIDE_STREAM_H

#include "device/device.h"

enum {
    FY_SIDE_STREAMS = 8
};

typedef struct {
    void *stream, *event;
    uint64_t beside;   /* the identity of the stream that it serves */
    atomic_uint users; /* ready signals whose last flag has yet to come */
} fy_side_stream_t;

typedef struct {
    pthread_mutex_t lock; /* never taken by the progress thread */
    unsigned count;
    fy_side_stream_t each[FY_SIDE_STREAMS];
} fy_side_streams_t;

void fy_side_streams_init(fy_side_streams_t *sides);
void fy_side_streams_close(fy_side_streams_t *sides, fy_device_t *device);

/* NULL if the device has none, or all serve other streams. */
fy_side_stream_t *fy_side_stream_take(fy_side_streams_t *sides, const fy_stream_t *beside);
void fy_side_stream_give(fy_side_stream_t *side);

/* What the side stream is given from here on runs after what `stream` has been given so far. */
ferry_status_t fy_side_stream_fork(const fy_side_stream_t *side, fy_device_t *device, void *stream);

#endif
