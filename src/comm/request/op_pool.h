/* The memory of operations, and the ids by which users and peers name them. */
#ifndef FERRY_COMM_REQUEST_OP_POOL_H
#define FERRY_COMM_REQUEST_OP_POOL_H

#include "comm/request/op.h"

/* After this, `count` calls of fy_op_create cannot fail. */
ferry_status_t fy_op_reserve(fy_requests_t *requests, size_t count);
fy_op_t *fy_op_create(ferry_comm_t *comm, const fy_plan_t *plan);

/* NULL if the id is stale or was never given out. */
fy_op_t *fy_op_find(const fy_requests_t *requests, uint64_t id);

/* Gives back what an ended operation no longer needs, and at last the operation itself. */
void fy_op_collect(fy_op_t *op);

/* Detaches from a communicator that is going away every operation that still points to it. */
void fy_ops_orphan(ferry_comm_t *comm);

void fy_op_pool_free(fy_requests_t *requests);

static inline void fy_op_ref(fy_op_t *op)
{
    op->refs++;
}

static inline void fy_op_unref(fy_op_t *op)
{
    if (--op->refs == 0)
        fy_op_collect(op);
}

#endif
