/* A stream wait at work: deciding what its kernels do, releasing its stream, and following that. */
#ifndef FERRY_COMM_STREAM_RELEASE_H
#define FERRY_COMM_STREAM_RELEASE_H

#include "comm/stream/wait.h"

/* A park whose flag stands at `level` until it is due. */
typedef struct {
    const fy_slot_t *slot; /* NULL: none */
    uint32_t level;
} fy_park_t;

/* ---- For routes ---- */

/* Lets a stream that waits for nothing else take the operation's copy now. */
void fy_copy_offer(fy_op_t *op);

/* True if no part of the copy is running or will be. */
bool fy_copy_recall(fy_op_t *op);

/* Puts a receive's whole copy in the mailbox before its data is in place. Returns the park that the
 * sender may then release, if that was possible. */
fy_park_t fy_copy_prime(fy_op_t *op);

/* The last park of a send's wait, if the receiver may release it when it has copied. */
fy_park_t fy_wait_last_park(const fy_op_t *op);

/* ---- For this folder and the engine ---- */

void fy_wait_grant(fy_wait_entry_t *entry, size_t bytes, uint32_t seq);
void fy_wait_advance(fy_wait_t *wait);
void fy_wait_on_flag(fy_watch_t *watch, bool reached);
void fy_wait_on_change(fy_waiter_t *waiter);

/* Frees a wait of which the stream has nothing, or nothing left. */
void fy_wait_retire(fy_wait_t *wait);

/* False if the operation has ended, for example just now because the peer's buffer has gone bad. */
bool fy_copy_verify(fy_op_t *op);

#endif
