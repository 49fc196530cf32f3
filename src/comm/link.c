#include "comm/link.h"

#include "base/log.h"
#include "comm/comm.h"
#include "comm/parcel.h"
#include "comm/share.h"
#include "comm/trail.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PING_AFTER FY_SECOND
#define CLOSE_AFTER (200 * FY_MS)
#define WRITE_OFF_AFTER (600 * FY_MS)

static void doom_ended(fy_link_t *link)
{
    fy_link_doom(link, FERRY_ERR_PEER, "its process (%d on %s) has ended or left the job",
                 link->pid, link->host);
}

void fy_link_break(fy_link_t *link, ferry_status_t status, const char *cause)
{
    if (link->board && !fy_board_alive(link->board))
        doom_ended(link);
    else
        fy_link_doom(
            link, status, "its process (%d on %s) has died or cannot be reached: %s%s", link->pid,
            link->host, cause,
            link->frames_taken || link->relation.same_host
                ? ""
                : "; nothing has ever come from it, so check UCX_NET_DEVICES and the firewall");
}

static void on_endpoint_error(fy_endpoint_t *endpoint, const char *cause)
{
    fy_link_break(FY_OWNER(endpoint, fy_link_t, endpoint), FERRY_ERR_PEER, cause);
}

void fy_link_open(fy_link_t *link)
{
    fy_engine_t *engine = link->engine;
    if (link->opened)
        return;
    link->opened = true;
    fy_list_append(&engine->opened, &link->opened_node);

    bool gone = false;
    if (link->relation.same_zone && link->board_name.cookie)
        link->board = fy_board_open(link->board_name, engine->size, &gone);
    if (gone) {
        doom_ended(link);
        return;
    }
    link->endpoint.on_error = on_endpoint_error;
    ferry_status_t status = fy_endpoint_open(engine->worker, link->address, &link->endpoint);
    if (status != FERRY_OK)
        fy_link_break(link, status == FERRY_ERR_NOMEM ? status : FERRY_ERR_PEER,
                      ferry_last_error());
    engine->unarmed = true;
    link->medium = fy_endpoint_medium(&link->endpoint);
    if (link->medium == FY_MEDIUM_SHARED_MEMORY && link->board && engine->settings.rings)
        link->ring = fy_board_claim_ring(link->board, engine->size);
    engine->links_on_ucx += !link->ring.ring;
}

void fy_link_doom(fy_link_t *link, ferry_status_t status, const char *format, ...)
{
    if (link->status != FERRY_OK || link->cut)
        return;
    link->status = status;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&link->why, format, arguments) < 0)
        link->why = NULL;
    va_end(arguments);
    if (link->engine->board)
        link->engine->board->cut[link->rank] = true;
    fy_list_append(&link->engine->doomed, &link->doomed_node);
}

const char *fy_link_why(const fy_link_t *link)
{
    return link->why ? link->why : ferry_status_string(link->status);
}

static void let_go(fy_link_t *link)
{
    fy_channel_close(link, link->status != FERRY_OK && link->status != FERRY_ERR_PEER);
    link->cut = true;
    fy_list_remove(&link->doomed_node);
    fy_share_drop_link(link);
    fy_bells_close(link);
    fy_board_close(link->board);
    link->board = NULL;
}

void fy_link_close(fy_link_t *link)
{
    if (!link->cut)
        let_go(link);
    fy_list_remove(&link->opened_node);
    fy_endpoint_close(&link->endpoint);
}

/* The endpoint stays a little longer: closing one that UCX 1.13 is still wiring up aborts the peer.
 */
void fy_link_cut(fy_link_t *link)
{
    fy_log(FERRY_LOG_INFO, "rank %d has lost rank %d: %s", link->engine->rank, link->rank,
           fy_link_why(link));
    FY_EACH (node, &link->engine->comms) {
        ferry_comm_t *comm = FY_OWNER(node, ferry_comm_t, node);
        if (comm->rank_of[link->rank] >= 0)
            fy_member_lose(comm, comm->rank_of[link->rank], link->status, fy_link_why(link));
    }
    let_go(link);
    if (!link->opened)
        fy_list_append(&link->engine->opened, &link->opened_node);
    link->opened = true;
    link->silence = 0;
    fy_progress_notify(link->engine);
}

void fy_link_ping(fy_link_t *link)
{
    fy_link_tell(link, FY_PING, ++link->pings);
}

/* A progress thread answers pings however busy its rank is, so only silence counts. */
static void listen_for(fy_link_t *link, int64_t elapsed)
{
    fy_engine_t *engine = link->engine;
    bool needed = link->pending || link->watched || engine->wildcards;
    link->silence = link->heard || !needed ? 0 : link->silence + elapsed;
    link->heard = false;
    if (link->silence >= engine->settings.peer_timeout)
        fy_link_doom(link, FERRY_ERR_PEER,
                     "its process (%d on %s) has not answered for %.3g s (FERRY_PEER_TIMEOUT): it "
                     "or the network is down, or UCX_NET_DEVICES names the wrong interface",
                     link->pid, link->host, fy_seconds(engine->settings.peer_timeout));
    else if (link->silence >= FY_MIN(PING_AFTER, engine->settings.peer_timeout / 4) &&
             link->pings == link->pongs)
        fy_link_ping(link);
}

static void wind_down(fy_link_t *link, int64_t elapsed)
{
    link->silence += elapsed;
    if (link->silence >= CLOSE_AFTER) {
        fy_endpoint_close(&link->endpoint);
        fy_trails_close(link, link->silence >= WRITE_OFF_AFTER);
    }
    if (link->silence < WRITE_OFF_AFTER)
        return;
    fy_parcels_write_off(link->engine, &link->parcels);
    fy_list_remove(&link->opened_node);
}

void fy_link_check(fy_link_t *link, int64_t elapsed)
{
    if (link->cut)
        wind_down(link, elapsed);
    if (link->rank == link->engine->rank || link->status != FERRY_OK)
        return;
    fy_trails_check(link);
    if (!link->board)
        listen_for(link, elapsed);
    else if (!fy_board_alive(link->board))
        doom_ended(link);
    else if (link->board->cut[link->engine->rank])
        fy_dispatch(link, &(fy_frame_t){.type = FY_CUT}, NULL);
}
