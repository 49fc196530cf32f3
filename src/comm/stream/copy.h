/* The copy that a route wants of an operation's device, and its division into parts.
 *
 * A stream that waits for the operation makes it if it can, because that kernel was submitted
 * before the park (release.h). Otherwise it is launched on the private stream (launch.h). */
#ifndef FERRY_COMM_STREAM_COPY_H
#define FERRY_COMM_STREAM_COPY_H

#include "comm/request/op.h"

/* Sets op->copy, of which nothing may be running. It is final if all is available. */
void fy_copy_open(fy_op_t *op, char *to, const char *from, size_t available);

/* The descriptor for the next `bytes`. */
fy_copy_desc_t fy_copy_desc(const fy_op_t *op, size_t bytes);

/* How many bytes to copy next; zero if they are not worth a launch. `rest` takes only the last. */
size_t fy_copy_next(const fy_op_t *op, bool rest);

/* Into how many parts a stream wait divides a staged receive. */
unsigned fy_copy_parts(size_t bytes);

static inline bool fy_needs_no_kernel(const fy_op_t *op)
{
    return fy_op_ended(op) ||
           (op->plan.sends && (op->stream.peer_copies || fy_plan_is_put(&op->plan) ||
                               op->state == FY_OP_DELIVERED || op->copy.done == op->length));
}

#endif
