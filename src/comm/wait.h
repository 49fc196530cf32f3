/* Waiting on the host, and the handles by which users name operations. */
#ifndef FERRY_COMM_WAIT_H
#define FERRY_COMM_WAIT_H

#include "comm/op.h"

/* Waits until an operation with a handle ends, and retires it. */
ferry_status_t fy_wait_for(fy_op_t *op, ferry_message_t *got);

/* Checks that each request is live or none, and that no live one comes twice. */
ferry_status_t fy_requests_check(const ferry_comm_t *comm, const ferry_request_t *requests,
                                 size_t count);

/* NULL for the all-zero request, or one that is no longer live. */
fy_op_t *fy_request_op(const ferry_comm_t *comm, ferry_request_t request);

/* Returns the first failure among the operations detached up to the `last`, and forgets them. */
ferry_status_t fy_flush_report(ferry_comm_t *comm, uint64_t last);

ferry_status_t fy_check_timeout(const ferry_comm_t *comm, int64_t timeout_ms);
int64_t fy_deadline_in(int64_t timeout_ms);

/* Brackets a public call that waits: they lock and unlock the engine. */
void fy_call_enter(ferry_comm_t *comm, const char *name);
ferry_status_t fy_call_leave(ferry_comm_t *comm, ferry_status_t status);

#endif
