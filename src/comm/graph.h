/* Transfers that have been captured into a CUDA graph.
 *
 * Capturing makes operations, gates and stations as usual, but only as models: nothing is sent and
 * nothing is watched but the first flag on each stream. When a replay sets one of those, the engine
 * posts a copy of every model, as a host that runs ahead of its stream would. */
#ifndef FERRY_COMM_GRAPH_H
#define FERRY_COMM_GRAPH_H

#include "comm/gate.h"
#include "comm/station.h"

/* A gate or a station of a graph. The model's slot serves every replay. */
struct fy_stop {
    fy_list_t node;
    fy_graph_t *graph;
    fy_gate_t *gate;
    fy_station_t *station;
    fy_slot_t *slot;
    const void *stream;
    bool opens;       /* it is the first on its stream */
    fy_watch_t *copy; /* while a replay has yet to pass it */
};

/* With the engine unlocked: the record of the capture that the stream is in. */
ferry_status_t fy_graph_get(ferry_comm_t *comm, const fy_stream_t *on, fy_graph_t **graph);

/* Makes room for `count` more gates and stations. */
ferry_status_t fy_graph_reserve(fy_graph_t *graph, size_t count);

/* These take the place of starting an operation, and of opening a gate or a station. */
void fy_graph_add_op(fy_graph_t *graph, fy_op_t *op);
void fy_graph_add_gate(fy_graph_t *graph, fy_gate_t *gate);
fy_itinerary_t fy_graph_add_station(fy_graph_t *graph, fy_station_t *station);

/* The models without a handle, linked by `flush_node`. */
fy_list_t *fy_graph_detached(fy_graph_t *graph);

/* A replay has passed the stop. */
void fy_stop_passed(fy_stop_t *stop);

/* Whether the operation could match what a replay's does. Nobody sees a graph being launched, so
 * such an operation takes its place in the order only when its stream reaches it. */
bool fy_graphs_defer(fy_op_t *op);

/* Starts a deferred operation that is ready, after those before it on its stream. */
void fy_graphs_resume(fy_op_t *ready);

/* Posts the replays that have begun. Returns whether there were any. */
bool fy_graphs_poll(fy_engine_t *engine);

/* Frees the records of graphs that have been destroyed. */
void fy_graphs_review(fy_engine_t *engine);

/* Lets the replays of a communicator's graphs run through. With `forget`, it is going away. */
void fy_graphs_close(ferry_comm_t *comm, bool forget);

#endif
