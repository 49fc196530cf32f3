/* The record of a graph (graph.h), and the posting of its replays.
 *
 * A throttle is a stream wait for no operation, which keeps its stream back until the nodes behind
 * it have been posted. Where streams poll, they would outrun the posting of a long graph. So its
 * throttles lie ever further apart, and the first steps run while the later ones are posted. */
#ifndef FERRY_COMM_ENGINE_REPLAY_H
#define FERRY_COMM_ENGINE_REPLAY_H

#include "comm/engine/graph.h"

#define FY_NO_THROTTLE SIZE_MAX

/* A ready signal or a stream wait of a graph. The template's slot serves every replay. */
typedef struct {
    fy_ready_t *ready;
    fy_wait_t *wait;
    fy_slot_t *slot;
    size_t ops;      /* captured up to here */
    size_t throttle; /* the node that is the last throttle on its stream so far */
    size_t last;     /* of a throttle: the last node that it keeps back; else zero */
    fy_replay_t replay;
} fy_node_t;

typedef struct {
    const void *stream;
    const fy_slot_t *opener; /* of its first node */
    size_t throttle;
    bool waits;
} fy_graph_stream_t;

typedef struct fy_graph_scratch {
    struct fy_graph_scratch *next;
    const void *stream;
    unsigned number;
    fy_block_t *block;
} fy_graph_scratch_t;

struct fy_graph {
    fy_capture_t capture;
    fy_list_t node;
    ferry_comm_t *comm;
    uint64_t id;
    atomic_int owners; /* the engine, and the CUDA graph */
    bool paced;        /* every wait and put is behind a throttle */
    bool closed;
    size_t op_count, node_count, stream_count, block_count;
    size_t capacity; /* of the first two arrays; the third has that many operations' blocks */
    fy_node_t *nodes;
    fy_graph_stream_t *streams;
    fy_block_t **blocks; /* that the CUDA graph's kernels use, also once the engine has let go */
    fy_graph_scratch_t *scratches; /* likewise */

    size_t unpassed; /* nodes of the current replay, and one more while it is being posted */
    struct {
        fy_list_t *next; /* template; NULL unless a replay is being posted */
        size_t ops, nodes;
    } posted;
};

/* Posts some more of the replays that have begun. Returns whether there were any. */
bool fy_replays_poll(fy_engine_t *engine);

/* Posts the rest of those, so that no call comes between a replay's transfers. */
void fy_replays_catch_up(fy_engine_t *engine);

/* Posts no more of the current replay. */
void fy_replay_stop(fy_graph_t *graph);

#endif
