/* A set of messages that are in flight together, one way or both. Each has a buffer and a payload
 * of its own. The sources rotate from round to round, so what the receiver holds at the end can
 * only have come from the last round. */
#ifndef BENCH_WORKLOADS_WINDOW_H
#define BENCH_WORKLOADS_WINDOW_H

#include "workload.h"

/* Sources are the slots from 0, and destinations the slots from `destinations`. */
typedef struct {
    size_t messages; /* each way */
    bool sends, receives;
    size_t destinations;
    transfer_t transfers[TRANSFER_LIMIT];
} window_t;

/* Fills the sources and poisons the destinations. One way, the leader sends. */
void window_prepare(window_t *window, batch_t *batch, size_t messages, bool both_ways);

group_t window_round(window_t *window, const batch_t *batch, int round, ferry_stream_t stream);

/* The sender advanced its slot 0 by `steps` before the last round. */
void window_expect(const window_t *window, batch_t *batch, int steps);

#endif
