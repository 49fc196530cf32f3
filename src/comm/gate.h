/* What a post puts on its stream: the copies to staging and stand-ins, and a flag that tells the
 * engine that the stream has come this far. A gate never parks. */
#ifndef FERRY_COMM_GATE_H
#define FERRY_COMM_GATE_H

#include "comm/op.h"
#include "comm/watch.h"

typedef struct fy_gate {
    fy_watch_t watch;
    struct fy_gate *next;
    fy_engine_t *engine;
    fy_stop_t *stop; /* set in a replay */
    void *stream;
    fy_siding_t *siding; /* if set, it takes the chunks after the first */
    uint32_t base;       /* the flag counts up from here */
    unsigned marks;      /* one, or one for each chunk of a large staged send */
    size_t count;
    fy_op_t *ops[];
} fy_gate_t;

/* Whether a send is staged in chunks, which leave as they arrive. It needs a gate to itself. */
bool fy_gate_is_chunked(const fy_plan_t *plan);

/* With the engine unlocked. The gate has room for `capacity` operations. */
ferry_status_t fy_gate_create(fy_engine_t *engine, fy_device_t *device, void *stream,
                              size_t capacity, fy_gate_t **gate);

/* Frees a gate of which the stream has nothing, or nothing left. */
void fy_gate_discard(fy_gate_t *gate);

void fy_gate_add(fy_gate_t *gate, fy_op_t *op);

/* Starts to watch it. From here on it frees itself, once the stream has passed it. */
void fy_gate_open(fy_gate_t *gate);

/* Opens a copy of a model, for the replicas of its operations. NULL without memory. */
fy_watch_t *fy_gate_replay(const fy_gate_t *model, fy_stop_t *stop);

/* With the engine unlocked. After a failure, the gate is the caller's to discard. */
ferry_status_t fy_gate_enqueue(const fy_gate_t *gate);

#endif
