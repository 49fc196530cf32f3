/* One rank's part in one collective, as a series of steps.
 *
 * Once `status` is an error, the functions here do nothing, so an algorithm needs no checks. */
#ifndef FERRY_COLLECTIVES_CALL_H
#define FERRY_COLLECTIVES_CALL_H

#include "comm/engine/batch.h"

#include <ferry/collectives.h>

enum {
    FY_RADIX = 8, /* a step of a logarithmic algorithm joins this many ranks */
    FY_USUAL_TRANSFERS = 2 * FY_RADIX,
    FY_PIECE_ALIGNMENT = 256
};

static inline size_t fy_align(size_t bytes)
{
    return (bytes + FY_PIECE_ALIGNMENT - 1) / FY_PIECE_ALIGNMENT * FY_PIECE_ALIGNMENT;
}

/* A buffer with a chunk for each rank. Without `sizes` they are `step` bytes each, or what is left
 * of `bytes`. */
typedef struct {
    char *data;
    size_t bytes, step;
    const size_t *sizes, *offsets;
} fy_chunks_t;

static inline bool fy_chunks_overlap(const fy_chunks_t *a, const fy_chunks_t *b)
{
    uintptr_t from_a = (uintptr_t)b->data - (uintptr_t)a->data;
    return a->bytes && b->bytes && (from_a < a->bytes || -from_a < b->bytes);
}

typedef struct fy_call {
    /* What the caller asked for */
    fy_collective_t collective;
    ferry_comm_t *comm;
    ferry_stream_t stream;
    fy_chunks_t send, recv; /* `bytes` is zero for a buffer that this rank does not use */
    size_t bytes;           /* of one rank's block */
    ferry_type_t type;
    ferry_reduction_t reduction;
    fy_factor_t factor; /* for this rank's input */
    int root;

    ferry_status_t status;
    int rank, size;
    bool rooted;
    fy_stream_t local;   /* for copies and reductions; without a device this thread does them */
    fy_device_t *device; /* of the buffers; NULL for host memory */
    char *scratch[3];    /* the multiplied input, and the algorithm's */
    unsigned scratches;
    fy_alarm_t alarm;    /* of a reduction on a stream */
    bool unsealed;       /* no kernel has yet been told to put NaNs in `recv` after a failure */
    int64_t tag;         /* of every message: the signature */
    int64_t vouches_for; /* if the next step is one of the check: for how many ranks each does */
    fy_plan_t *plans;    /* the transfers of the next step */
    ferry_request_t *requests;
    size_t planned, capacity;
    /* If set, it takes the place of fy_batch_run, and a step is nothing but its transfers. */
    ferry_status_t (*run_batch)(struct fy_call *call);
} fy_call_t;

/* The rank `distance` places after this one, going round. */
static inline int fy_rank_after(const fy_call_t *call, int64_t distance)
{
    return (int)((call->rank + call->size + distance) % call->size);
}

/* ---- step.c ---- */

/* Spares a usual step an allocation. */
typedef struct {
    fy_plan_t plans[FY_USUAL_TRANSFERS];
    ferry_request_t requests[FY_USUAL_TRANSFERS];
} fy_step_room_t;

void fy_steps_open(fy_call_t *call, fy_step_room_t *room);
void fy_steps_close(fy_call_t *call);

void fy_step_send(fy_call_t *call, const void *from, size_t bytes, int peer);
void fy_step_recv(fy_call_t *call, void *to, size_t bytes, int peer);

/* Posts the transfers that have been planned, then has the stream or the thread wait for all. */
void fy_step_run(fy_call_t *call);

/* The same with the epilogue, in one kernel, for a step that has planned its receives first. False
 * where that cannot be: then nothing has been done, and the transfers are still planned. */
bool fy_step_run_joint(fy_call_t *call, fy_epilogue_t epilogue);

/* Whether that is worth trying. */
bool fy_step_may_join(const fy_call_t *call);

/* A barrier that fails on every rank unless all of them make the same call. Its last step is
 * left to the next fy_step_run, which must be the same step of the algorithm on every rank. */
void fy_signature_check(fy_call_t *call);

/* ---- local.c ---- */

/* Finds the device and checks that buffers and stream suit each other. Starts nothing. */
ferry_status_t fy_local_locate(fy_call_t *call);

/* Gets the device ready, before the first step. */
void fy_local_open(fy_call_t *call);

/* Memory of the buffers' kind that lasts until fy_local_close. An algorithm may ask twice. */
char *fy_local_scratch(fy_call_t *call, size_t count, size_t bytes);

/* Copies `count` blocks that lie `stride` apart, so that they follow each other. */
void fy_local_pick(fy_call_t *call, char *to, const char *from, size_t bytes, int count,
                   size_t stride);
void fy_local_copy(fy_call_t *call, char *to, const char *from, size_t bytes);

/* The call supplies the type and the reduction, and `bytes` of each input the count. */
void fy_local_reduce(fy_call_t *call, fy_reduce_desc_t desc, size_t bytes);

/* Runs the step as fy_step_run_joint does, with that reduction of what it receives. */
bool fy_local_reduce_joint(fy_call_t *call, fy_reduce_desc_t desc, size_t bytes);

/* Replaces `send` by its product with the factor, if there is one. */
void fy_local_premultiply(fy_call_t *call);

/* After the last step: keeps what a failure on the stream leaves from passing for a result. */
void fy_local_seal(fy_call_t *call);

/* Gives the scratch back, also after a failure. */
void fy_local_close(fy_call_t *call);

/* ---- reductions.c ---- */

/* Checks the type and the reduction, and sets them and the factor in `call`. */
ferry_status_t fy_reduction_resolve(fy_call_t *call, ferry_type_t type,
                                    ferry_reduction_t reduction);

/* ---- chain.c ---- */

/* For a broadcast or an all-gather, and for the three reductions. */
void fy_chain_relay(fy_call_t *call);
void fy_chain_reduce(fy_call_t *call);

/* ---- algorithms.c ---- */

/* The choice depends only on what the signature check compares, and on the hosts. */
void fy_algorithm_run(fy_call_t *call);

#endif
