/* Acts on each frame. Handlers record what was said and poke the operation, which moves later. */
#include "comm/comm.h"
#include "comm/match.h"
#include "comm/share.h"
#include "comm/trail.h"

#include <string.h>

static void from_sender(fy_link_t *link, const fy_frame_t *frame, const void *payload)
{
    fy_message_t *message = fy_message_find(link, frame->id);
    if (!message || message->buffered != (frame->type == FY_PAYLOAD))
        return;
    if (message->buffered && frame->bytes != message->bytes)
        return;
    if (message->buffered)
        memcpy(message->payload, payload, message->bytes);
    message->ready = true;
    fy_op_t *op = message->op;
    if (!op)
        return;
    switch (frame->type) {
    case FY_READY:
        op->ipc.bell = fy_bell_take(link, frame);
        break;
    case FY_ASK:
        op->ipc.asked = true;
        op->ipc.unmapped = frame->flags & FY_FRAME_UNMAPPED;
        break;
    case FY_YIELD:
        op->ipc.granted = false;
        break;
    case FY_PUSHED:
        op->ipc.pushed = op->delivered = op->ipc.granted;
        break;
    case FY_SEAL:
        op->wire.sealed = true;
        break;
    default:
        break;
    }
    fy_op_poke(op);
}

static void from_receiver(fy_link_t *link, const fy_frame_t *frame, const void *payload)
{
    fy_op_t *op = fy_op_find(link->engine, frame->id);
    if (!op || op->status != FERRY_PENDING || op->graph || !op->plan.sends || op->link != link)
        return;
    op->matched = true;
    switch (frame->type) {
    case FY_CLEAR:
        op->route = frame->route;
        op->wire.cleared = true;
        op->wire.gpu_at_peer = frame->flags & FY_FRAME_GPU;
        break;
    case FY_PULL:
        op->ipc.pulled = true;
        link->pulls_early = frame->flags & FY_FRAME_BELL;
        op->ipc.bell = fy_bell_take(link, frame);
        break;
    case FY_OFFER:
        memcpy(&op->ipc.place, payload, sizeof op->ipc.place);
        op->ipc.offered = true;
        link->pulls_early = false;
        break;
    case FY_GRANT:
        op->ipc.granted = op->ipc.asked;
        break;
    case FY_DONE:
        op->route = frame->route;
        op->delivered = true;
        break;
    default:
        fy_op_end(op, FERRY_ERR_PEER, "it destroyed its communicator without receiving this");
        return;
    }
    fy_op_poke(op);
}

static void about_comm(fy_link_t *link, const fy_frame_t *frame)
{
    ferry_comm_t *comm = fy_comm_of_frame(link, frame);
    if (frame->type == FY_BYE) {
        if (comm)
            fy_member_leave(comm, comm->rank_of[link->rank], (ferry_status_t)frame->id, frame->tag);
        return;
    }
    /* An open link is told when this rank leaves. */
    fy_link_open(link);
    if (!comm || comm->status != FERRY_OK) {
        fy_frame_t bye = {
            .type = FY_BYE,
            .context = (uint32_t)frame->id,
            .tag = comm ? comm->culprit : -1,
            .id = comm ? comm->status : FERRY_OK,
        };
        fy_link_send(link, &bye, NULL, 0, 0);
    }
}

void fy_dispatch(fy_link_t *link, const fy_frame_t *frame, const void *payload)
{
    switch ((fy_frame_type_t)frame->type) {
    case FY_EAGER:
    case FY_ENVELOPE:
        fy_match_arrival(link, frame, payload);
        break;
    case FY_PAYLOAD:
    case FY_READY:
    case FY_ASK:
    case FY_YIELD:
    case FY_PUSHED:
    case FY_SEAL:
        from_sender(link, frame, payload);
        break;
    case FY_CLEAR:
    case FY_PULL:
    case FY_OFFER:
    case FY_GRANT:
    case FY_DONE:
    case FY_REFUSE:
        from_receiver(link, frame, payload);
        break;
    case FY_WATCH:
    case FY_BYE:
        about_comm(link, frame);
        break;
    case FY_CREDIT:
        link->credit += frame->bytes;
        break;
    case FY_PING:
        fy_link_tell(link, FY_PONG, frame->id);
        break;
    case FY_PONG:
        link->pongs = frame->id;
        fy_progress_notify(link->engine);
        break;
    case FY_EXPORT:
        fy_share_import(link, frame, payload);
        break;
    case FY_FORGET:
        fy_share_forget(link, frame->id);
        break;
    case FY_CUT:
        fy_link_doom(link, FERRY_ERR_PEER,
                     "it has given up on this rank, after a deadline or an error of its own");
        break;
    case FY_PORTER:
        fy_trail_add(link, frame, payload);
        if (frame->flags & FY_FRAME_MUTUAL)
            fy_trails_offer(link, false);
        break;
    case FY_DECLINE:
        fy_trail_expect_no_knock(link, frame);
        break;
    case FY_ADMIT:
        fy_trail_admit(link, frame);
        break;
    case FY_KNOCK:
    case FY_PIECE:
    case FY_WAKE:
    case FY_FRAME_TYPES:
        break;
    }
}
