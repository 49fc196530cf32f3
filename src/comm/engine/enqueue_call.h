/* One call of enqueue.h: it gathers operations, and then puts waits for them on its stream. */
#ifndef FERRY_COMM_ENGINE_ENQUEUE_CALL_H
#define FERRY_COMM_ENGINE_ENQUEUE_CALL_H

#include "comm/engine/graph.h"

/* The operations go into stream waits in this order, so that copies share launches and no wait
 * depends on a copy that the peer's wait depends on in turn. */
typedef enum {
    FY_RECEIVES,       /* that need one kernel */
    FY_LARGE_RECEIVES, /* that need several */
    FY_SENDS,          /* that may need one; the last such wait takes the rest too */
    FY_THE_REST,
    FY_GROUPS
} fy_group_t;

enum {
    FY_WAITS_AT_ONCE = 4
};

typedef struct {
    ferry_comm_t *comm;
    fy_stream_t on;
    fy_graph_t *graph; /* if the stream is being captured */
    const fy_wait_kind_t *kind;
    fy_op_t **ops; /* each with a reference */
    size_t count, room;
    size_t placed;              /* the operations before this index */
    size_t searched[FY_GROUPS]; /* none of the others before this index was in the group */
    uint64_t epoch;
    bool contained; /* a verdict follows */
    size_t opened;  /* waits that the stream has yet to be given */
    fy_wait_params_t waits[FY_WAITS_AT_ONCE];
} fy_enqueue_t;

/* The first takes the lock if it succeeds, and the second releases it. */
ferry_status_t fy_enqueue_begin(fy_enqueue_t *call, ferry_stream_t stream, const char *name);
ferry_status_t fy_enqueue_finish(fy_enqueue_t *call, ferry_status_t status);

ferry_status_t fy_enqueue_add(fy_enqueue_t *call, fy_op_t *op);
ferry_status_t fy_enqueue_add_requests(fy_enqueue_t *call, const ferry_request_t *requests,
                                       size_t count);

/* For all that have been added. */
ferry_status_t fy_enqueue_wait_may_unlock(fy_enqueue_t *call);

/* After that, for up to FY_VERDICT_STATUSES of them. A failure is the communicator's. */
void fy_enqueue_verdict_may_unlock(fy_enqueue_t *call, fy_op_t *const *ops, size_t count,
                                   ferry_status_t *statuses);

#endif
