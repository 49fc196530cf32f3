/* The operations of windows. Each is an empty send with a table of its own in place of a route, so
 * it has the engine's requests, waits, deadlines and replays. Its descriptor lies in its plan's
 * key.
 */
#ifndef FERRY_COMM_WINDOW_RMA_OP_H
#define FERRY_COMM_WINDOW_RMA_OP_H

#include "comm/engine/post.h"
#include "comm/request/route.h"
#include "comm/window/record.h"

/* It starts something that a call, operations and a CUDA graph hold together. */
typedef struct fy_shared {
    atomic_int holders;
    void (*free)(struct fy_shared *shared); /* on any thread, with or without the lock */
} fy_shared_t;

void fy_shared_drop(void *shared);

typedef enum {
    FY_RMA_PUT,
    FY_RMA_GET,
    FY_RMA_WAIT,
    FY_RMA_REVOKE
} fy_rma_opcode_t;

typedef struct {
    fy_rma_opcode_t opcode;
    int peer;
    uint64_t key;
    uint32_t amount; /* to signal, or to wait for */
    size_t bytes;
    fy_shared_t *shared; /* may be NULL */
} fy_rma_desc_t;

/* A public call. */
typedef struct {
    ferry_comm_t *comm;
    fy_rma_desc_t desc;
    const ferry_block_t *blocks;
    size_t count;
    ferry_stream_t stream;
    fy_stream_t on;
    fy_form_t form; /* one of the first three; the stream waits only if there is one */
    ferry_request_t *request;
} fy_access_t;

typedef struct {
    fy_list_t node; /* in a list of its grant */
    fy_shared_t *held;
    uint64_t companion; /* the send that has a put's data */
    bool sent, answered;
} fy_rma_op_state_t;

FY_ASSERT_ROUTE_STATE(fy_rma_op_state_t);

static inline const fy_rma_desc_t *fy_rma_desc_of(const fy_op_t *op)
{
    return (const fy_rma_desc_t *)(const void *)op->plan.key;
}

static inline fy_rma_op_state_t *fy_rma_op_state(const fy_op_t *op)
{
    return (fy_rma_op_state_t *)(void *)op->route_state;
}

static inline fy_op_t *fy_rma_op_at(fy_list_t *node)
{
    return FY_OWNER(FY_OWNER(node, fy_rma_op_state_t, node), fy_op_t, route_state);
}

/* A tag that no other access between the two ranks has. It needs no lock. */
int64_t fy_access_tag(const fy_access_t *access);

/* The operation ends when `peer` is lost. One that must decide that itself names its own rank. */
void fy_rma_op_plan(fy_plan_t *plan, const fy_rma_desc_t *desc, const fy_route_t *table, int peer,
                    int64_t tag);

/* Makes one that has started, with no post. */
ferry_status_t fy_rma_op_create(ferry_comm_t *comm, const fy_rma_desc_t *desc,
                                const fy_route_t *table, int peer, fy_op_t **op);

/* For the tables. The first is, or begins, `start_send`. */
void fy_rma_op_start(fy_op_t *op);
void fy_rma_op_abort(fy_op_t *op);
void fy_rma_op_release(fy_op_t *op);
void fy_rma_op_name(const fy_plan_t *plan, fy_text_t *text);

void fy_rma_op_end(fy_op_t *op, ferry_status_t status, const char *why);

/* Posts one or two plans, and has the call's waiter wait for the one at `chief`. The other ends
 * unseen. */
ferry_status_t fy_access_post_unlocked(const fy_access_t *access, fy_plan_t *plans, size_t count,
                                       size_t chief);

/* Gives the operation to the call's request or to the flush, or else waits for it on the host. */
ferry_status_t fy_access_conclude_may_unlock(const fy_access_t *access, fy_op_t *op);

#endif
