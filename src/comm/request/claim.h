/* A claim is a receive without a buffer, which holds its message until it is used up. */
#ifndef FERRY_COMM_REQUEST_CLAIM_H
#define FERRY_COMM_REQUEST_CLAIM_H

#include "comm/request/op.h"

/* Takes the unexpected message that has just been found. */
ferry_status_t fy_claim_create(ferry_comm_t *comm, const ferry_message_t *message,
                               ferry_claim_t *claim);

/* Fails if the claim is stale. */
ferry_status_t fy_claim_find(const ferry_comm_t *comm, uint64_t claim, fy_op_t **holder);

/* Checks that the claims among the plans are live, and that none comes twice. */
ferry_status_t fy_claims_check(ferry_comm_t *comm, const fy_plan_t *plans, size_t count);

/* Passes the message of the operation's claim on to it. */
void fy_claim_redeem(fy_op_t *op);

/* Uses a claim up, and tells the sender with a frame of that type. */
void fy_claim_drop(fy_op_t *holder, fy_frame_type_t answer);

#endif
