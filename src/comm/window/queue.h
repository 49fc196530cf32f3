/* A device endpoint's queue, in which kernels leave their puts to a window that is not mapped. The
 * host makes RMA requests of them (rma_request.h), and frees each entry when its put has ended. */
#ifndef FERRY_COMM_WINDOW_QUEUE_H
#define FERRY_COMM_WINDOW_QUEUE_H

#include "comm/window/device_ep.h"

/* Makes it if need be. From then on the engine polls. */
ferry_status_t fy_queue_open_unlocked(fy_device_ep_t *ep, ferry_view_t *view);

/* These two take a device endpoint without a queue too. The first returns whether anything
 * happened, and the second when all that kernels have queued so far has been posted. */
bool fy_queue_poll(fy_device_ep_t *ep);
void fy_queue_catch_up_may_unlock(fy_device_ep_t *ep);

#endif
