/* The owner's side of an RMA request (rma_request.h). It checks the grant, and posts the receive or
 * the send that matches the origin's message. A grant's RMA requests are signalled and answered in
 * order. */
#ifndef FERRY_COMM_WINDOW_SERVE_H
#define FERRY_COMM_WINDOW_SERVE_H

#include "comm/window/grant.h"

/* It keeps the record. */
void fy_serve_take_request(ferry_comm_t *comm, int peer, fy_rma_request_t *rma);

/* Concludes the RMA requests that are done. Returns whether the next needs polling. */
bool fy_serve_advance(fy_grant_t *grant);

/* For a communicator that is closing: the first takes back the work that has not begun, and the
 * second, once no caller is left, drops the RMA requests. */
void fy_serve_withdraw(fy_grant_t *grant);
void fy_serve_drop(fy_grant_t *grant);

#endif
