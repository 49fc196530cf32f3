/* A stream that runs beside one of the user's and stages the rest of a long send, so that the
 * kernels behind the post need not wait for that. Its copies are submitted by the post, ahead of
 * any park that waits for them. It serves one stream at a time, so none is held up by another. */
#ifndef FERRY_COMM_SIDING_H
#define FERRY_COMM_SIDING_H

#include "runtime/backends.h"

enum {
    FY_SIDINGS = 8
};

typedef struct {
    void *stream, *event;
    uint64_t beside;   /* the identity of the stream that it serves */
    atomic_uint users; /* gates whose last flag has yet to come */
} fy_siding_t;

typedef struct {
    pthread_mutex_t lock; /* never taken by the progress thread */
    unsigned count;
    fy_siding_t each[FY_SIDINGS];
} fy_sidings_t;

void fy_sidings_init(fy_sidings_t *sidings);
void fy_sidings_close(fy_sidings_t *sidings, fy_device_t *device);

/* With the engine unlocked. NULL if the device has none, or all serve other streams. */
fy_siding_t *fy_siding_take(fy_sidings_t *sidings, const fy_stream_t *beside);
void fy_siding_give(fy_siding_t *siding);

/* What the siding is given from here on runs after what `stream` has been given so far. */
ferry_status_t fy_siding_branch(const fy_siding_t *siding, fy_device_t *device, void *stream);

#endif
