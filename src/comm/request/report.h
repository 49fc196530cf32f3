/* Says in words what has failed and what is being waited for. */
#ifndef FERRY_COMM_REQUEST_REPORT_H
#define FERRY_COMM_REQUEST_REPORT_H

#include "comm/request/op.h"

/* Names a failed operation and the cause. */
void fy_report_failure(const fy_op_t *op, fy_text_t *text);

/* These two record that as the thread's last error, and return the status. */
ferry_status_t fy_report_error(const fy_op_t *op);
ferry_status_t fy_report_refusal(const fy_plan_t *plan, ferry_status_t status, const char *why);

/* Lists up to `most` pending operations, `first` first if given, and as many unmatched messages. */
void fy_report_comm(const ferry_comm_t *comm, const fy_op_t *first, size_t most, fy_text_t *text);

/* The same, followed by the ranks that are lost and the communicator's own failure. */
void fy_report_dump(const ferry_comm_t *comm, size_t most, fy_text_t *text);

#endif
