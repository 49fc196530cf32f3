/* The IPC route: one device copies straight between the two buffers.
 *
 * Either side's wait must be able to finish the transfer alone, so either side can copy. The right
 * to do so is the receiver's, which pulls if it can. Otherwise the sender asks for the right and
 * pushes, or yields it again if its copy does not get under way. */
#ifndef FERRY_COMM_IPC_H
#define FERRY_COMM_IPC_H

#include "comm/op.h"

/* Clears op->by_ipc if the transfer has to cross the wire after all. */
void fy_ipc_advance(fy_op_t *op);

/* Whether a send lacks nothing but the right to copy, and asking for that. */
bool fy_ipc_may_ask(const fy_op_t *op);
void fy_ipc_ask(fy_op_t *op);

/* A stream is about to run the operation's copy. */
void fy_ipc_claim(fy_op_t *op);

/* Ends the operation unless the peer still stands by its buffer. Returns whether it does. */
bool fy_ipc_verify(fy_op_t *op);

/* The operation has failed. */
void fy_ipc_abandon(fy_op_t *op);

#endif
