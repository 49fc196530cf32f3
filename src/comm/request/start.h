/* Gives a posted operation its place in the order: a send by its envelope, a receive by matching.
 *
 * Nobody sees a graph being launched. So an operation that could match what a replay's does is
 * deferred, and takes its place only when its stream reaches it. */
#ifndef FERRY_COMM_REQUEST_START_H
#define FERRY_COMM_REQUEST_START_H

#include "comm/request/op.h"

void fy_op_start(fy_op_t *op);
void fy_op_start_or_defer(fy_op_t *op);

/* Starts a deferred operation that is ready, after those before it on its stream. */
void fy_op_resume(fy_op_t *ready);

/* Makes a new operation a template, for whose sake later ones are deferred. */
void fy_op_capture(fy_op_t *op, fy_capture_t *capture);

#endif
