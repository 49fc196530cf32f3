/* The eager protocol: a short message leaves without waiting for its receive, against credit. */
#ifndef FERRY_COMM_ROUTE_EAGER_H
#define FERRY_COMM_ROUTE_EAGER_H

#include "comm/request/op.h"

/* Whether a message of that length may, and paying for it if so. */
bool fy_eager_take_credit(fy_link_t *link, size_t bytes);

/* Sends host memory that has been paid for. The result and `notify` are as for fy_link_send. */
bool fy_eager_send(const fy_member_t *member, const fy_plan_t *plan, uint64_t notify);

/* Sends plain host memory that is ready, with no operation, if it can leave within the call. */
bool fy_eager_send_at_once(ferry_comm_t *comm, const fy_plan_t *plan);

#endif
