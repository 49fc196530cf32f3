/* Makes a posted operation known: a send by its envelope, a receive to the matching. */
#ifndef FERRY_COMM_START_H
#define FERRY_COMM_START_H

#include "comm/op.h"

void fy_op_start(fy_op_t *op);

/* Sends host memory that is ready, if it can leave within the call. False: nothing was sent. */
bool fy_send_at_once(ferry_comm_t *comm, const fy_plan_t *plan);

#endif
