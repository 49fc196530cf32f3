/* How the layers below reach comm/window. All but the first two are for a communicator with
 * `windows`. */
#ifndef FERRY_COMM_REQUEST_WINDOW_HOOKS_H
#define FERRY_COMM_REQUEST_WINDOW_HOOKS_H

#include "comm/transport/link.h"

typedef struct {
    void (*take_frame)(ferry_comm_t *comm, fy_link_t *link, const fy_frame_t *frame,
                       const void *payload, size_t bytes);
    bool (*poll)(fy_list_t *polled); /* returns whether anything happened */
    /* It is about to fail, and no stream has been released yet. It is safe anywhere. */
    void (*fail)(ferry_comm_t *comm);
    /* It or a member may have failed; at each tick too. */
    void (*review)(ferry_comm_t *comm);
    /* Posts what kernels have queued. */
    void (*catch_up_may_unlock)(ferry_comm_t *comm);
    /* Before its operations are finished, and after. The deadline is an uptime. */
    void (*revoke_all)(ferry_comm_t *comm);
    ferry_status_t (*close_may_unlock)(ferry_comm_t *comm, int64_t deadline);
    void (*free)(ferry_comm_t *comm);
} fy_window_hooks_t;

#endif
