#include "comm/transport/link.h"

#include "comm/transport/channel.h"
#include "ucx/shortage.h"

#include <stdarg.h>
#include <stdio.h>

#define RECENTLY FY_SECOND

void fy_link_init(fy_link_t *link, fy_transport_t *transport, int place)
{
    *link = (fy_link_t){
        .transport = transport, .rank = place, .number = FY_NO_NUMBER, .alias = FY_NO_NUMBER};
    fy_list_init(&link->inflight);
    fy_list_init(&link->early);
    fy_list_init(&link->backlog);
    fy_list_init(&link->stalled);
}

void fy_link_fail(fy_link_t *link, ferry_status_t status, const char *format, ...)
{
    if (!fy_link_is_good(link))
        return;
    link->status = status;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&link->why, format, arguments) < 0)
        link->why = NULL;
    va_end(arguments);
    if (link->failed_sign)
        *link->failed_sign = true;
    fy_core_schedule(link->transport->core, FY_QUEUE_FAILED_LINKS, &link->failed_node);
}

void fy_link_fail_ended(fy_link_t *link)
{
    link->ended = true;
    fy_link_fail(link, FERRY_ERR_PEER, "its process (%d on %s) has ended or left the job",
                 link->pid, link->host);
}

void fy_link_fail_given_up(fy_link_t *link)
{
    fy_link_fail(link, FERRY_ERR_PEER,
                 "it has given up on this rank, after a deadline or an error of its own");
}

/* One shortage can keep UCX from ever accepting a connection again. */
static const char *own_shortage(const fy_link_t *link)
{
    return fy_ucx_shortage(link->frames_taken ? fy_now() - RECENTLY : link->transport->start);
}

bool fy_link_is_given_up(const fy_link_t *link)
{
    return link->control && *link->given_up;
}

static void fail_unreached(fy_link_t *link, ferry_status_t status, const char *cause)
{
    const char *obstacle = link->transport->paths.obstacle;
    fy_link_fail(
        link, status,
        "its process (%d on %s) has never been reached: %s; %s%sit may have ended, stopped or run "
        "out of descriptors, a firewall may stop UCX's ports (UCX_TCP_PORT_RANGE), or "
        "UCX_NET_DEVICES may name the wrong interface",
        link->pid, link->host, cause, obstacle, obstacle[0] ? ". Otherwise " : "");
}

void fy_link_fail_ucx(fy_link_t *link, ferry_status_t status, const char *cause)
{
    bool ended = link->control && !fy_control_alive(link->control);
    const char *shortage = ended && link->frames_taken ? NULL : own_shortage(link);
    if (shortage || status == FERRY_ERR_NOMEM)
        fy_link_fail(link, FERRY_ERR_NOMEM, "this rank cannot keep a connection to it: %s",
                     status == FERRY_ERR_NOMEM ? cause : shortage);
    else if (ended)
        fy_link_fail_ended(link);
    else if (fy_link_is_given_up(link))
        fy_link_fail_given_up(link);
    else if (link->control)
        fy_link_fail(link, status,
                     "its process (%d on %s) is alive, but the connection to it has failed: %s; it "
                     "may have run out of descriptors or memory",
                     link->pid, link->host, cause);
    else if (link->frames_taken)
        fy_link_fail(link, status, "its process (%d on %s) has died or cannot be reached: %s",
                     link->pid, link->host, cause);
    else
        fail_unreached(link, status, cause);
}

void fy_link_fail_silent(fy_link_t *link)
{
    char cause[128];
    double seconds = fy_seconds(link->transport->core->settings.peer_timeout);
    snprintf(cause, sizeof cause, "it has not answered for %.3g s (FERRY_PEER_TIMEOUT)", seconds);
    if (!link->frames_taken || own_shortage(link))
        fy_link_fail_ucx(link, FERRY_ERR_PEER, cause);
    else
        fy_link_fail(link, FERRY_ERR_PEER,
                     "its process (%d on %s) has not answered for %.3g s (FERRY_PEER_TIMEOUT): it "
                     "is stopped, or its host or the network is down",
                     link->pid, link->host, seconds);
}

const char *fy_link_why(const fy_link_t *link)
{
    return link->why ? link->why : ferry_status_string(link->status);
}

static void on_endpoint_error(fy_endpoint_t *endpoint, const char *cause)
{
    fy_link_fail_ucx(FY_OWNER(endpoint, fy_link_t, endpoint), FERRY_ERR_PEER, cause);
}

/* Where the network only wakes the peer, it still carries the first frame, an empty one. The
 * answer to a goodbye then shows that the connection is complete, and UCX 1.13 can close it. */
static void claim_ring(fy_link_t *link)
{
    if (link->transport->wakes_by_network && !fy_link_is_self(link))
        fy_link_tell(link, FY_FRAME_CREDIT, 0);
    else if (link->medium != FY_MEDIUM_SHARED_MEMORY)
        return;
    link->ring = link->dynamic.theirs ? fy_pair_block_ring(link->dynamic.theirs)
                                      : fy_control_claim_ring(link->control, link->job_size);
    if (link->ring.ring)
        link->medium = FY_MEDIUM_SHARED_MEMORY;
}

/* Returns whether the peer has ended. A dynamic peer frees its pair block when it gives the link
 * up. */
static bool open_control(fy_link_t *link)
{
    static const atomic_bool always = true;
    bool gone = false;
    if (link->locality.same_zone && link->control_name.cookie)
        link->control = fy_control_open(link->control_name, link->job_size, &gone);
    if (!link->control)
        return gone;
    if (fy_link_is_dynamic(link)) {
        link->dynamic.theirs = fy_pair_block_open(link->dynamic.their_name);
        link->given_up = link->dynamic.theirs ? &link->dynamic.theirs->failed : &always;
    } else {
        link->given_up = &link->control->link_failed[link->alias];
    }
    return !fy_link_is_self(link) && !fy_control_alive(link->control);
}

void fy_link_open(fy_link_t *link)
{
    fy_transport_t *transport = link->transport;
    fy_core_t *core = transport->core;
    if (link->opened)
        return;
    link->opened = true;
    fy_list_append(&transport->opened, &link->opened_node);
    if (!link->address) {
        fy_link_fail(link, FERRY_ERR_PEER, "it has spoken before its rank info came");
        return;
    }

    bool gone = open_control(link);
    /* A peer that found no way in may have left for that reason. */
    ferry_status_t status = fy_link_is_self(link) ? FERRY_OK : fy_ucx_check_room(1);
    if (gone && status == FERRY_OK) {
        fy_link_fail_ended(link);
        return;
    }
    if (status == FERRY_OK && fy_link_is_given_up(link)) {
        fy_link_fail_given_up(link);
        return;
    }
    link->endpoint.on_error = on_endpoint_error;
    if (status == FERRY_OK)
        status = fy_endpoint_open(transport->worker, link->address, &link->endpoint);
    if (status != FERRY_OK)
        fy_link_fail_ucx(link, status == FERRY_ERR_NOMEM ? status : FERRY_ERR_PEER,
                         ferry_last_error());
    core->wakeup.unarmed = true;
    link->medium = fy_endpoint_medium(&link->endpoint);
    if (link->control && core->settings.rings)
        claim_ring(link);
    if (link->medium == FY_MEDIUM_TCP && (link->transports & fy_transports_of(FY_MEDIUM_OTHER)))
        fy_warn_once_later("rank %d on %s is reached over TCP: UCX finds no way between the two "
                           "ranks' RDMA ports. UCX_NET_DEVICES chooses others",
                           link->rank, link->host);
    link->on_ucx = !link->ring.ring;
    transport->links_on_ucx += link->on_ucx;
}
