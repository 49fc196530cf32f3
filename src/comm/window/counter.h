/* The waits for a grant's counter. Its value is the sum of what mapped peers have added on the
 * device, which they also add in host memory, and of what the host has added for the others. */
#ifndef FERRY_COMM_WINDOW_COUNTER_H
#define FERRY_COMM_WINDOW_COUNTER_H

#include "comm/window/grant.h"
#include "comm/window/rma_op.h"

ferry_status_t fy_counter_wait_unlocked(fy_access_t *access);

/* Adds the owner's part to a view. If the host serves the grant, it counts as a park until it is
 * revoked: a free would wait for a kernel that waits for a copy that the free holds. */
ferry_status_t fy_counter_view_unlocked(ferry_comm_t *comm, ferry_key_t key, fy_device_t *device,
                                        ferry_view_t *view);

/* Ends the waits that can end. Returns whether the others need polling. */
bool fy_counter_advance(fy_grant_t *grant);

#endif
