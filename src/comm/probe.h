/* Claims. A claim is a receive without a buffer, which holds its message until it is used up. */
#ifndef FERRY_COMM_PROBE_H
#define FERRY_COMM_PROBE_H

#include "comm/op.h"

/* With the engine unlocked: gives the plan the peer and the tag of the claimed message. */
ferry_status_t fy_claim_read(ferry_comm_t *comm, ferry_claim_t claim, fy_plan_t *plan);

/* Checks that the claims among the plans are live, and that none comes twice. */
ferry_status_t fy_claims_check(ferry_comm_t *comm, const fy_plan_t *plans, size_t count);

/* Passes the message of the operation's claim on to it. */
void fy_claim_redeem(fy_op_t *op);

/* Uses a claim up, and tells the sender with a frame of that type. */
void fy_claim_drop(fy_op_t *holder, fy_frame_type_t answer);

#endif
