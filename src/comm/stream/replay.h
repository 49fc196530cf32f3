/* Ties a ready signal or a stream wait to the replay of a graph that it is an instance for. */
#ifndef FERRY_COMM_STREAM_REPLAY_H
#define FERRY_COMM_STREAM_REPLAY_H

#include "comm/core/watch.h"

typedef struct {
    fy_watch_t *instance; /* until the stream has passed it */
    size_t *unpassed;     /* counts those of the whole graph */
} fy_replay_t;

static inline void fy_replay_passed(fy_replay_t *replay)
{
    replay->instance = NULL;
    --*replay->unpassed;
}

#endif
