/* What a communicator knows of each of its ranks, and what follows when one is gone. */
#include "comm/comm.h"
#include "comm/match.h"

#include <stdio.h>
#include <string.h>

static const char no_peer_left[] = "no other rank is left to send it";

void fy_member_contact(ferry_comm_t *comm, int peer)
{
    fy_member_t *member = &comm->members[peer];
    if (member->contacted)
        return;
    member->contacted = true;
    if (peer != comm->rank)
        fy_link_send(
            member->link,
            &(fy_frame_t){.type = FY_WATCH, .context = member->context, .id = comm->context}, NULL,
            0, 0);
}

void fy_members_contact(ferry_comm_t *comm)
{
    for (int peer = 0; !comm->all_contacted && peer < comm->size; peer++)
        fy_member_contact(comm, peer);
    comm->all_contacted = true;
}

ferry_status_t fy_member_status(const ferry_comm_t *comm, int peer, const char **why)
{
    if (peer >= 0) {
        *why = comm->members[peer].why;
        return comm->members[peer].status;
    }
    *why = no_peer_left;
    bool alone = peer == FERRY_ANY_PEER && comm->lost && comm->lost == comm->size - 1;
    return alone ? FERRY_ERR_PEER : FERRY_OK;
}

/* An operation may have everything from its peer, although it has not been advanced since. */
static bool needs_peer(const fy_op_t *op)
{
    if (op->delivered || op->plan.sends || !op->message)
        return !op->delivered;
    return !fy_message_is_here(op->message) && !(op->wire.sealed && op->wire.moved == op->length);
}

void fy_member_lose(ferry_comm_t *comm, int peer, ferry_status_t status, const char *why)
{
    fy_member_t *member = &comm->members[peer];
    if (member->status != FERRY_OK)
        return;
    member->status = status;
    member->why = why;
    comm->lost += peer != comm->rank;

    const char *ignored;
    bool alone = fy_member_status(comm, FERRY_ANY_PEER, &ignored) != FERRY_OK;
    FY_EACH (node, &comm->ops) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        /* A deferred receive may yet find a buffered message, and fails when it starts if not. */
        if (fy_list_linked(&op->deferred_node) && !op->plan.sends)
            continue;
        if (op->peer == peer && needs_peer(op))
            fy_op_end(op, status, why);
        else if (op->peer == FERRY_ANY_PEER && alone)
            fy_op_end(op, FERRY_ERR_PEER, no_peer_left);
    }
    fy_match_purge(comm, peer, false);
    fy_progress_notify(comm->engine);
}

void fy_member_leave(ferry_comm_t *comm, int peer, ferry_status_t cause, int64_t culprit)
{
    fy_member_t *member = &comm->members[peer];
    const char *why = "its communicator has failed; its own error has the cause";
    if (cause == FERRY_OK || cause == FERRY_ERR_CANCELED)
        why = "it has destroyed its communicator";
    else if (cause == FERRY_ERR_ABORTED)
        why = "it has aborted its communicator";
    if (cause == FERRY_ERR_PEER && culprit >= 0 && culprit < comm->size &&
        member->status == FERRY_OK) {
        member->culprit = (int)culprit;
        if (asprintf(&member->own_why, "its communicator has failed, since rank %d was lost",
                     member->culprit) < 0)
            member->own_why = NULL;
        why = member->own_why ? member->own_why : why;
    }
    fy_member_lose(comm, peer, FERRY_ERR_PEER, why);
}

void fy_members_tell(ferry_comm_t *comm)
{
    for (int peer = 0; peer < comm->size; peer++) {
        const fy_member_t *member = &comm->members[peer];
        fy_frame_t bye = {
            .type = FY_BYE, .context = member->context, .tag = comm->culprit, .id = comm->status};
        if (peer != comm->rank && member->link->opened && member->status == FERRY_OK)
            fy_link_send(member->link, &bye, NULL, 0, 0);
    }
}

static ferry_status_t check_peer(const ferry_comm_t *comm, int peer)
{
    if (peer == FERRY_ANY_PEER || peer == FERRY_NO_PEER)
        return fy_fail(FERRY_ERR_INVALID, "peer %d is not a rank", peer);
    return fy_check_address(comm, peer, 0, false);
}

ferry_status_t ferry_peer_status(ferry_comm_t *comm, int peer)
{
    ferry_status_t status = check_peer(comm, peer);
    if (status != FERRY_OK)
        return status;
    fy_engine_t *engine = comm->engine;
    fy_member_t *member = &comm->members[peer];
    fy_lock(engine);
    member->link->watched = true;
    fy_member_contact(comm, peer);
    if (member->link->board)
        fy_link_check(member->link, 0);
    fy_progress_settle(engine);
    fy_progress_hand_over(engine);
    status = member->status;
    if (status != FERRY_OK)
        fy_set_error("rank %d is lost: %s", peer, member->why);
    fy_unlock(engine);
    return status;
}

static void describe_route(const fy_engine_t *engine, const fy_link_t *link,
                           ferry_peer_info_t *info)
{
    const fy_verdict_t *verdict =
        fy_link_verdict(link, fy_gpus_count() ? FERRY_DEVICE_CUDA : FERRY_DEVICE_CPU);
    int forced = engine->settings.route;
    info->route = verdict->ipc ? FERRY_ROUTE_IPC : FERRY_ROUTE_STAGED;
    if (forced == FERRY_ROUTE_HOST || forced == FERRY_ROUTE_DIRECT)
        info->route = (ferry_route_t)forced;
    snprintf(info->reason, sizeof info->reason, "%s", verdict->reason);
}

ferry_status_t ferry_peer_info(ferry_comm_t *comm, int peer, ferry_peer_info_t *info)
{
    ferry_status_t status = check_peer(comm, peer);
    if (status != FERRY_OK)
        return status;
    if (!info)
        return fy_fail(FERRY_ERR_INVALID, "info is NULL");
    if (info->struct_size <= sizeof info->struct_size)
        return fy_fail(FERRY_ERR_INVALID, "info->struct_size is %zu, not sizeof(ferry_peer_info_t)",
                       info->struct_size);

    const fy_member_t *member = &comm->members[peer];
    const fy_link_t *link = member->link;
    ferry_peer_info_t found = {
        .struct_size = info->struct_size,
        .same_host = link->relation.same_host,
        .same_gpu = link->relation.same_gpu,
    };
    describe_route(comm->engine, link, &found);
    snprintf(found.host, sizeof found.host, "%s", link->host);
    fy_text_t transports = fy_text(found.transports, sizeof found.transports);

    fy_lock(comm->engine);
    fy_endpoint_transports(&link->endpoint, &transports);
    found.status = member->status;
    found.connected = link->endpoint.handle && !link->cut;
    found.messages_received = member->traffic[0].messages;
    found.bytes_received = member->traffic[0].bytes;
    found.messages_sent = member->traffic[1].messages;
    found.bytes_sent = member->traffic[1].bytes;
    fy_unlock(comm->engine);
    memcpy(info, &found, FY_MIN(info->struct_size, sizeof found));
    return FERRY_OK;
}
