#include "comm/request/member.h"

#include "comm/request/message.h"
#include "comm/request/op_state.h"
#include "comm/transport/channel.h"

#include <stdio.h>

/* A receive may have all of its data, although it has not been advanced since. A deferred one may
 * yet find a buffered message, and fails when it starts if not. */
static bool needs_peer(const fy_op_t *op)
{
    if (op->state == FY_OP_DEFERRED)
        return op->plan.sends;
    return op->state < FY_OP_DELIVERED && !(op->message && op->message->arrived);
}

void fy_member_lose(ferry_comm_t *comm, int peer, ferry_status_t status, const char *why)
{
    fy_member_t *member = &comm->members[peer];
    if (member->status != FERRY_OK)
        return;
    member->status = status;
    member->why = why;
    comm->lost += peer != comm->rank;

    const char *why_alone;
    bool alone = fy_member_status(comm, FERRY_ANY_PEER, &why_alone) != FERRY_OK;
    FY_EACH (node, &comm->ops) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        if (op->peer == peer && needs_peer(op))
            fy_op_end(op, status, why);
        else if (op->peer == FERRY_ANY_PEER && alone && needs_peer(op))
            fy_op_end(op, FERRY_ERR_PEER, why_alone);
    }
    fy_unexpected_purge(comm, peer, false);
    fy_core_notify(comm->core);
}

static void take_bye(ferry_comm_t *comm, int peer, ferry_status_t cause, int64_t culprit)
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

static void send_bye(fy_link_t *link, uint32_t context, const ferry_comm_t *comm /* or NULL */)
{
    fy_frame_t bye = {
        .type = FY_FRAME_BYE,
        .context = context,
        .tag = comm ? comm->culprit : -1,
        .id = comm ? comm->status : FERRY_OK,
    };
    fy_link_send(link, &bye, NULL, 0, 0);
}

void fy_members_take_frame(fy_requests_t *requests, fy_link_t *link, const fy_frame_t *frame)
{
    ferry_comm_t *comm = fy_comm_of_frame(requests, link, frame);
    if (frame->type == FY_FRAME_HELLO) {
        fy_link_open(link); /* an open link is told when this rank leaves */
        if (!comm || comm->status != FERRY_OK)
            send_bye(link, (uint32_t)frame->id, comm);
    } else if (comm) {
        take_bye(comm, comm->rank_of[link->rank], (ferry_status_t)frame->id, frame->tag);
    }
}

bool fy_member_listens(const ferry_comm_t *comm, int peer)
{
    const fy_member_t *member = &comm->members[peer];
    return peer != comm->rank && member->link->opened && member->status == FERRY_OK;
}

void fy_members_tell(ferry_comm_t *comm)
{
    for (int peer = 0; peer < comm->size; peer++) {
        if (fy_member_listens(comm, peer))
            send_bye(comm->members[peer].link, comm->members[peer].context, comm);
    }
}
