/* The copy that a route needs an operation's device to make, and who makes it.
 *
 * A stream that waits for the operation makes it if it can, because that kernel was submitted
 * before the park. Otherwise it is launched on the private stream, where a park may hold it up
 * for ever; so it can be recalled from there until it starts. */
#ifndef FERRY_COMM_COPY_H
#define FERRY_COMM_COPY_H

#include "comm/op.h"

/* A new value for op->copy, of which nothing is running. It is final if all is available. */
fy_copy_t fy_copy_open(const fy_op_t *op, char *to, const char *from, size_t available);

/* The job for the next `bytes`. */
fy_copy_desc_t fy_copy_job(const fy_op_t *op, size_t bytes);

/* The part to copy next, if there is one worth a launch. `rest` accepts only the last part. */
bool fy_copy_next(const fy_op_t *op, bool rest, fy_copy_desc_t *job);

/* Lets a stream that waits for nothing else take the copy now. */
void fy_copy_offer(fy_op_t *op);

/* Launches it on the private stream if no other stream is about to take it. */
void fy_copy_advance(fy_op_t *op);

/* True if no part of it is running or will be. */
bool fy_copy_recall(fy_op_t *op);

/* True once the operation has staging for its message. Otherwise it is poked when it has. */
bool fy_copy_get_staging(fy_op_t *op);

/* Into how many parts a stream wait divides a staged receive. */
unsigned fy_copy_parts(size_t bytes);

#endif
