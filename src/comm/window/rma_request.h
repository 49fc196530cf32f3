/* An access that the owner serves (serve.h), at its origin.
 *
 * The data is an ordinary message on the pair's route. Beside it goes an operation that sends the
 * *RMA request* once the stream has reached the post. A put ends with the owner's answer, and a get
 * with its receive. */
#ifndef FERRY_COMM_WINDOW_RMA_REQUEST_H
#define FERRY_COMM_WINDOW_RMA_REQUEST_H

#include "comm/window/rma_op.h"

ferry_status_t fy_rma_request_unlocked(fy_access_t *access);

void fy_rma_request_take_answer(ferry_comm_t *comm, int owner, const fy_answer_t *answer);

/* Leaves the flush a put that has failed for the thread's last error. */
void fy_rma_request_report(const fy_access_t *access, ferry_status_t status);

#endif
