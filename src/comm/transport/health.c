#include "comm/transport/health.h"

#include "comm/transport/channel.h"
#include "comm/transport/tcp_lane.h"

#define PING_AFTER FY_SECOND
#define DISCONNECT_AFTER (200 * FY_MS)
#define ABANDON_AFTER (600 * FY_MS)

void fy_link_ping(fy_link_t *link)
{
    fy_link_tell(link, FY_FRAME_PING, ++link->pings);
}

void fy_link_hold_pong(fy_link_t *link, int change)
{
    link->pong_holds += (unsigned)change;
    if (link->pong_holds || !link->pong_owed)
        return;
    fy_link_tell(link, FY_FRAME_PONG, link->pong_owed);
    link->pong_owed = 0;
}

void fy_link_take_health(fy_link_t *link, const fy_frame_t *frame)
{
    if (frame->type == FY_FRAME_PING) {
        link->pong_owed = frame->id;
        fy_link_hold_pong(link, 0);
    } else if (frame->type == FY_FRAME_PONG) {
        link->pongs = frame->id;
        fy_core_notify(link->transport->core);
    } else {
        fy_link_fail_given_up(link);
    }
}

/* The endpoint stays a little longer: closing one that UCX 1.13 is wiring up aborts the peer. */
void fy_link_close(fy_link_t *link)
{
    if (link->closed)
        return;
    fy_channel_close(link, link->status != FERRY_OK && link->status != FERRY_ERR_PEER);
    fy_list_remove(&link->failed_node);
    fy_control_close(link->control);
    link->control = NULL;
    link->failed_sign = NULL;
    fy_list_remove(&link->dynamic.reader_node);
    fy_pair_block_close(&link->dynamic.own);
    fy_pair_block_close(&link->dynamic.theirs);
    if (!link->opened)
        fy_list_append(&link->transport->opened, &link->opened_node);
    link->opened = link->closed = true;
    link->silence = 0;
    fy_core_notify(link->transport->core);
}

/* Closing an endpoint puts its queue pair in the error state twice. Soft RoCE in Linux 6.12 reports
 * both times, and UCX crashes on the second report. Destroying the worker does it once. */
void fy_link_disconnect(fy_link_t *link)
{
    if (link->medium != FY_MEDIUM_OTHER || !fy_list_empty(&link->inflight))
        fy_endpoint_close(&link->endpoint);
}

/* A progress thread answers pings however busy its rank is, so only silence counts. */
static void listen_for(fy_link_t *link, int64_t elapsed)
{
    int64_t timeout = link->transport->core->settings.peer_timeout;
    bool needed = link->pending || link->watched || link->transport->listeners ||
                  (fy_link_is_dynamic(link) && !link->holds); /* so that its place comes back */
    link->silence = link->heard || !needed ? 0 : link->silence + elapsed;
    link->heard = false;
    if (link->silence >= timeout)
        fy_link_fail_silent(link);
    else if (link->silence >= FY_MIN(PING_AFTER, timeout / 4) && link->pings == link->pongs)
        fy_link_ping(link);
}

static void wind_down(fy_link_t *link, int64_t elapsed)
{
    link->silence += elapsed;
    if (link->silence >= DISCONNECT_AFTER) {
        fy_link_disconnect(link);
        fy_lanes_close(link, link->silence >= ABANDON_AFTER);
    }
    if (link->silence < ABANDON_AFTER)
        return;
    fy_inflight_abandon(link->transport, &link->inflight);
    link->transport->links_on_ucx -= link->on_ucx;
    fy_list_remove(&link->opened_node);
}

void fy_link_check(fy_link_t *link, int64_t elapsed)
{
    if (link->closed)
        wind_down(link, elapsed);
    if (fy_link_is_self(link) || link->status != FERRY_OK)
        return;
    fy_lanes_check(link);
    if (!link->control)
        listen_for(link, elapsed);
    else if (!fy_control_alive(link->control))
        fy_link_fail_ended(link);
    else if (fy_link_is_given_up(link))
        fy_link_fail_given_up(link);
}
