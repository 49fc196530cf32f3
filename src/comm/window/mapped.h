/* An access that the origin's device makes alone, through its mapping of the window. */
#ifndef FERRY_COMM_WINDOW_MAPPED_H
#define FERRY_COMM_WINDOW_MAPPED_H

#include "comm/window/rkey.h"

/* The rkey covers the access. FERRY_PENDING: it cannot be done this way, and nothing has begun.
 */
ferry_status_t fy_mapped_access_unlocked(fy_access_t *access, fy_rkey_t *rkey);

#endif
