#include "comm/siding.h"

void fy_sidings_init(fy_sidings_t *sidings)
{
    pthread_mutex_init(&sidings->lock, NULL);
}

void fy_sidings_close(fy_sidings_t *sidings, fy_device_t *device)
{
    for (unsigned i = 0; i < sidings->count; i++) {
        device->ops->events->destroy(device, sidings->each[i].event);
        device->ops->stream_destroy(device, sidings->each[i].stream);
    }
}

static fy_siding_t *add(fy_sidings_t *sidings, fy_device_t *device)
{
    if (sidings->count == FY_SIDINGS)
        return NULL;
    fy_siding_t *siding = &sidings->each[sidings->count];
    if (device->ops->events->create(device, false, &siding->event) != FERRY_OK)
        return NULL;
    if (device->ops->stream_create(device, true, &siding->stream) != FERRY_OK) {
        device->ops->events->destroy(device, siding->event);
        return NULL;
    }
    sidings->count++;
    return siding;
}

static fy_siding_t *find(fy_sidings_t *sidings, uint64_t beside)
{
    fy_siding_t *unused = NULL;
    for (unsigned i = 0; i < sidings->count; i++) {
        if (sidings->each[i].beside == beside)
            return &sidings->each[i];
        if (!sidings->each[i].users)
            unused = &sidings->each[i];
    }
    return unused;
}

fy_siding_t *fy_siding_take(fy_sidings_t *sidings, const fy_stream_t *beside)
{
    if (!beside->device->ops->events || !beside->identity)
        return NULL;
    pthread_mutex_lock(&sidings->lock);
    fy_siding_t *siding = find(sidings, beside->identity);
    if (!siding)
        siding = add(sidings, beside->device);
    if (siding) {
        siding->beside = beside->identity;
        siding->users++;
    }
    pthread_mutex_unlock(&sidings->lock);
    return siding;
}

void fy_siding_give(fy_siding_t *siding)
{
    siding->users--;
}

/* Another thread that posts on the same stream can only move the event to a later point of it. */
ferry_status_t fy_siding_branch(const fy_siding_t *siding, fy_device_t *device, void *stream)
{
    ferry_status_t status = device->ops->events->record(device, stream, siding->event);
    return status == FERRY_OK ? device->ops->events->await(device, siding->stream, siding->event)
                              : status;
}
