#include "comm/request/match.h"

#include "comm/request/op_state.h"
#include "comm/request/route.h"
#include "comm/transport/channel.h"

#include <string.h>

static bool fits(const fy_plan_t *plan, int64_t tag, size_t bytes)
{
    if (tag <= FY_TAG_SIGNATURES && tag != plan->tag)
        return false;
    return plan->exact ? bytes == plan->buffer.bytes : bytes <= plan->buffer.bytes;
}

static void set_matched(fy_op_t *op, fy_link_t *link, int64_t tag, size_t bytes,
                        ferry_route_t route, uint8_t label)
{
    fy_posted_remove(op);
    fy_op_set_link(op, link);
    op->state = FY_OP_MATCHED;
    op->peer = op->comm->rank_of[link->rank];
    op->tag = tag;
    op->length = bytes;
    op->reported = route;
    if (label != op->plan.terms.label && op->comm->on_labels_differ)
        op->comm->on_labels_differ(op->comm->binding, op->peer, label, op->plan.terms.label);
}

/* A receive follows a sender whose route needs both sides, and otherwise goes by its own memory. */
static const fy_route_t *route_for(const fy_op_t *op, const fy_message_t *message)
{
    const fy_route_t *theirs = message->route;
    const fy_route_t *own = op->plan.route;
    if (theirs->fallback || theirs->buffers)
        return theirs;
    return own->fallback ? own->fallback : own;
}

void fy_match_bind(fy_op_t *op, fy_message_t *message)
{
    set_matched(op, message->link, message->tag, message->bytes, fy_route_name(message->route),
                message->label);
    op->message = message;
    message->op = op;
    if (op->owner == FY_OWNED_BY_CLAIM)
        return;
    if (fits(&op->plan, message->tag, message->bytes)) {
        op->route = route_for(op, message);
    } else {
        op->status = FERRY_ERR_SIZE;
        op->state = FY_OP_DELIVERED;
        if (message->id)
            fy_message_answer(message, FY_FRAME_FIN, op->reported);
    }
    fy_op_schedule(op);
}

static void refuse(fy_requests_t *requests, fy_link_t *link, const fy_frame_t *frame,
                   const void *payload)
{
    const fy_route_t *route = requests->routes[frame->route];
    if (frame->type == FY_FRAME_EAGER || (frame->flags & FY_FLAG_PREPAID))
        fy_credit_return(link, frame->bytes);
    else if (route->forget_message)
        route->forget_message(requests, link, payload);
    if (frame->type != FY_FRAME_EAGER)
        fy_link_tell(link, FY_FRAME_REFUSE, frame->id);
}

void fy_match_arrival(fy_requests_t *requests, fy_link_t *link, const fy_frame_t *frame,
                      const void *payload, size_t bytes)
{
    ferry_comm_t *comm = fy_comm_of_frame(requests, link, frame);
    bool open = comm && comm->status == FERRY_OK;
    fy_op_t *op = open ? fy_posted_find(comm, comm->rank_of[link->rank], frame->tag) : NULL;
    if (!open || (!op && comm->closing)) {
        refuse(requests, link, frame, payload);
        return;
    }
    /* The usual short message ends its receive right here, with no record and no route. */
    if (op && frame->type == FY_FRAME_EAGER && op->ready && !op->plan.buffer.ctx &&
        !op->plan.buffer.host_layout && fits(&op->plan, frame->tag, bytes)) {
        set_matched(op, link, frame->tag, bytes, frame->route, frame->subtype);
        if (bytes)
            memcpy(op->plan.buffer.data, payload, bytes);
        fy_op_end(op, FERRY_OK, NULL);
        fy_credit_return(link, bytes);
        return;
    }
    fy_message_t *message = fy_message_create(comm, link, frame, payload, bytes);
    if (message && op)
        fy_match_bind(op, message);
    else if (message)
        fy_unexpected_add(comm, message);
}

void fy_match_post(fy_op_t *op)
{
    fy_message_t *message = fy_unexpected_find(op->comm, op->peer, op->tag);
    if (message) {
        fy_unexpected_remove(op->comm, message);
        fy_match_bind(op, message);
        return;
    }
    /* In a batch, an earlier receive may have taken a lost peer's last message. */
    const char *why;
    ferry_status_t status = fy_member_status(op->comm, op->peer, &why);
    if (status == FERRY_OK)
        fy_posted_add(op);
    else
        fy_op_end(op, status, why);
}
