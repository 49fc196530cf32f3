/* Memory that UCX holds while it sends or fetches something on a link. */
#ifndef FERRY_COMM_TRANSPORT_INFLIGHT_H
#define FERRY_COMM_TRANSPORT_INFLIGHT_H

#include "comm/transport/link.h"

/* The start of a block from malloc, which is freed when UCX lets go of it. */
typedef struct fy_inflight {
    fy_completion_t completion;
    fy_list_t node;
    fy_link_t *link;
    void (*done)(struct fy_inflight *inflight, const char *failure); /* called once */
} fy_inflight_t;

/* Call it before the completion goes to UCX, and fy_inflight_follow with UCX's answer. */
void fy_inflight_begin(fy_inflight_t *inflight, fy_link_t *link,
                       void (*done)(fy_inflight_t *inflight, const char *failure));
void fy_inflight_follow(fy_inflight_t *inflight, fy_outcome_t outcome);

/* What its completion does, unless that has been replaced. */
void fy_inflight_end(fy_inflight_t *inflight, const char *failure);

/* UCX never completes what was in flight on a closed link if the peer's queue stays full. This
 * fails all on the list, and keeps their memory until the worker is gone. */
void fy_inflight_abandon(fy_transport_t *transport, fy_list_t *list);

#endif
