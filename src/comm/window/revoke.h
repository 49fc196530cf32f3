/* Ends a grant. That has succeeded when the owner serves none of its RMA requests any more, and its
 * refcount is closed with nobody inside. Neither needs a word from the peer, unless that is in
 * mid-access. */
#ifndef FERRY_COMM_WINDOW_REVOKE_H
#define FERRY_COMM_WINDOW_REVOKE_H

#include "comm/window/grant.h"

ferry_status_t fy_revoke(ferry_comm_t *comm, ferry_key_t key, ferry_request_t *request);

/* Begins it for all of the window's grants, and waits for that until an uptime. */
void fy_revoke_all(ferry_window_t *window);
ferry_status_t fy_revoke_await_may_unlock(ferry_window_t *window, int64_t deadline);

/* Does what a revocation can do now, and returns whether it has succeeded. `polls` is set if it
 * needs polling. */
bool fy_revoke_advance(fy_grant_t *grant, bool *polls);

/* After that: tells those who wait and the peer, and frees the grant. */
void fy_revoke_conclude(fy_grant_t *grant);

#endif
