/* Transfers that have been captured into a CUDA graph.
 *
 * Capturing makes operations, ready signals and stream waits as usual, but only as templates:
 * nothing is sent, and nothing is watched but the first flag on each stream. When a replay sets one
 * of those, the engine posts an instance of every template, as a host that runs ahead would. */
#ifndef FERRY_COMM_ENGINE_GRAPH_H
#define FERRY_COMM_ENGINE_GRAPH_H

#include "comm/engine/engine.h"
#include "comm/stream/ready.h"
#include "comm/stream/wait.h"

typedef struct fy_graph fy_graph_t;

/* The record of the capture that the stream is in. */
ferry_status_t fy_graph_get_unlocked(ferry_comm_t *comm, const fy_stream_t *on, fy_graph_t **graph);

/* NULL for NULL. */
fy_capture_t *fy_graph_capture(fy_graph_t *graph);

/* Makes room for `count` more of each of the following. */
ferry_status_t fy_graph_reserve(fy_graph_t *graph, size_t count);

/* These take the place of starting an operation, and of opening a ready signal or a wait. */
void fy_graph_add_op(fy_graph_t *graph, fy_op_t *op);
void fy_graph_add_ready(fy_graph_t *graph, fy_ready_t *ready);
fy_wait_params_t fy_graph_add_wait(fy_graph_t *graph, fy_wait_t *wait);

/* Call it before a wait or a put is added. Where streams poll, it gives this one a throttle if that
 * is due; see replay.h. */
ferry_status_t fy_graph_throttle_unlocked(fy_graph_t *graph, const fy_stream_t *on);

/* Device memory that lasts as long as the graph. Work that follows other work on a stream gets the
 * same for the same `number`, if that is large enough. */
ferry_status_t fy_graph_scratch_unlocked(fy_graph_t *graph, const fy_stream_t *on, unsigned number,
                                         size_t bytes, void **memory);

/* Frees the records of graphs that have been destroyed. */
void fy_graphs_review(fy_engine_t *engine);

/* Lets the replays of a communicator's graphs run through. With `forget`, it is going away. */
void fy_graphs_close(ferry_comm_t *comm, bool forget);

#endif
