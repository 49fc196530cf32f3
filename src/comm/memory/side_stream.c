#include "comm/memory/side_stream.h"

void fy_side_streams_init(fy_side_streams_t *sides)
{
    pthread_mutex_init(&sides->lock, NULL);
}

void fy_side_streams_close(fy_side_streams_t *sides, fy_device_t *device)
{
    for (unsigned i = 0; i < sides->count; i++) {
        device->ops->events->destroy(device, sides->each[i].event);
        device->ops->stream_destroy(device, sides->each[i].stream);
    }
}

static fy_side_stream_t *add(fy_side_streams_t *sides, fy_device_t *device)
{
    if (sides->count == FY_SIDE_STREAMS)
        return NULL;
    fy_side_stream_t *side = &sides->each[sides->count];
    if (device->ops->events->create(device, false, &side->event) != FERRY_OK)
        return NULL;
    if (device->ops->stream_create(device, true, &side->stream) != FERRY_OK) {
        device->ops->events->destroy(device, side->event);
        return NULL;
    }
    sides->count++;
    return side;
}

static fy_side_stream_t *find(fy_side_streams_t *sides, uint64_t beside)
{
    fy_side_stream_t *unused = NULL;
    for (unsigned i = 0; i < sides->count; i++) {
        if (sides->each[i].beside == beside)
            return &sides->each[i];
        if (!sides->each[i].users)
            unused = &sides->each[i];
    }
    return unused;
}

fy_side_stream_t *fy_side_stream_take(fy_side_streams_t *sides, const fy_stream_t *beside)
{
    if (!beside->device->ops->events || !beside->identity)
        return NULL;
    pthread_mutex_lock(&sides->lock);
    fy_side_stream_t *side = find(sides, beside->identity);
    if (!side)
        side = add(sides, beside->device);
    if (side) {
        side->beside = beside->identity;
        side->users++;
    }
    pthread_mutex_unlock(&sides->lock);
    return side;
}

void fy_side_stream_give(fy_side_stream_t *side)
{
    side->users--;
}

/* Another thread that posts on the same stream can only move the event to a later point of it. */
ferry_status_t fy_side_stream_fork(const fy_side_stream_t *side, fy_device_t *device, void *stream)
{
    ferry_status_t status = device->ops->events->record(device, stream, side->event);
    return status == FERRY_OK ? device->ops->events->await(device, side->stream, side->event)
                              : status;
}
