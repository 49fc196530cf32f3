/* Any of the collectives with equal blocks, as a value. */
#ifndef COLLECTIVES_CALL_H
#define COLLECTIVES_CALL_H

#include "model.h"

#include <stdbool.h>

typedef enum {
    BROADCAST,
    GATHER,
    SCATTER,
    ALL_GATHER,
    ALL_TO_ALL,
    REDUCE,
    ALL_REDUCE,
    REDUCE_SCATTER,
    BARRIER,
    COLLECTIVES
} collective_t;

/* Those that only move data take `count` elements as bytes, and a broadcast uses `recv`. */
typedef struct {
    collective_t collective;
    size_t count;
    ferry_type_t type;
    ferry_reduction_t reduction;
    int root;
} call_t;

static inline const char *call_name(collective_t collective)
{
    static const char *const names[] = {"broadcast",  "gather",         "scatter",
                                        "all_gather", "all_to_all",     "reduce",
                                        "all_reduce", "reduce_scatter", "barrier"};
    return names[collective];
}

static inline bool call_has_root(collective_t collective)
{
    return collective <= SCATTER || collective == REDUCE;
}

static inline ferry_status_t call_run(call_t call, ferry_comm_t *comm, const void *send, void *recv,
                                      ferry_stream_t stream)
{
    size_t bytes = call.collective < REDUCE ? call.count * model_size(call.type) : 0;
    switch (call.collective) {
    case BROADCAST:
        return ferry_broadcast(comm, recv, bytes, call.root, stream);
    case GATHER:
        return ferry_gather(comm, send, recv, bytes, call.root, stream);
    case SCATTER:
        return ferry_scatter(comm, send, recv, bytes, call.root, stream);
    case ALL_GATHER:
        return ferry_all_gather(comm, send, recv, bytes, stream);
    case ALL_TO_ALL:
        return ferry_all_to_all(comm, send, recv, bytes, stream);
    case REDUCE:
        return ferry_reduce(comm, send, recv, call.count, call.type, call.reduction, call.root,
                            stream);
    case ALL_REDUCE:
        return ferry_all_reduce(comm, send, recv, call.count, call.type, call.reduction, stream);
    case REDUCE_SCATTER:
        return ferry_reduce_scatter(comm, send, recv, call.count, call.type, call.reduction,
                                    stream);
    default:
        return ferry_barrier(comm, stream);
    }
}

#endif
