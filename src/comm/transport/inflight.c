#include "comm/transport/inflight.h"

#include <stdlib.h>

static void finish(fy_inflight_t *inflight, const char *failure)
{
    fy_list_remove(&inflight->node);
    if (!inflight->done)
        return;
    inflight->done(inflight, failure);
    inflight->done = NULL;
    inflight->link->transport->inflight--;
}

void fy_inflight_end(fy_inflight_t *inflight, const char *failure)
{
    finish(inflight, failure);
    free(inflight);
}

static void complete(fy_completion_t *completion, const char *failure)
{
    fy_inflight_end(FY_OWNER(completion, fy_inflight_t, completion), failure);
}

void fy_inflight_begin(fy_inflight_t *inflight, fy_link_t *link,
                       void (*done)(fy_inflight_t *inflight, const char *failure))
{
    *inflight = (fy_inflight_t){.completion.done = complete, .link = link, .done = done};
    fy_list_append(&link->inflight, &inflight->node);
    link->transport->inflight++;
}

void fy_inflight_follow(fy_inflight_t *inflight, fy_outcome_t outcome)
{
    inflight->link->transport->core->wakeup.unarmed |= outcome == FY_STARTED;
    if (outcome != FY_STARTED)
        fy_inflight_end(inflight, outcome == FY_FINISHED ? NULL : ferry_last_error());
}

void fy_inflight_abandon(fy_transport_t *transport, fy_list_t *list)
{
    FY_EACH (node, list) {
        finish(FY_OWNER(node, fy_inflight_t, node), "the connection is closed");
        fy_list_append(&transport->abandoned, node);
    }
}
