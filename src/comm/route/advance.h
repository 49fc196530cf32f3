/* One step in an operation's life. */
#ifndef FERRY_COMM_ROUTE_ADVANCE_H
#define FERRY_COMM_ROUTE_ADVANCE_H

#include "comm/request/op.h"

/* The handler of FY_QUEUE_OPS. */
void fy_op_advance(fy_op_t *op);

#endif
