#include "comm/engine/dispatch.h"

#include "comm/engine/engine.h"
#include "comm/engine/failure.h"
#include "comm/request/match.h"
#include "comm/request/member.h"
#include "comm/request/op_pool.h"
#include "comm/request/op_state.h"
#include "comm/request/recall.h"
#include "comm/route/advance.h"
#include "comm/route/routes.h"
#include "comm/stream/release.h"
#include "comm/transport/channel.h"
#include "comm/transport/health.h"
#include "comm/transport/tcp_lane.h"

#include <string.h>

enum {
    LAST_POLLS = 100000 /* for what a lost peer has sent */
};

static const char no_staging[] = "it had no room to stage the message (FERRY_STAGING_LIMIT)";

static fy_requests_t *requests_of(const fy_link_t *link)
{
    return &FY_OWNER(link->transport, fy_engine_t, transport)->requests;
}

/* ---- Frames ---- */

/* A route's own frame can arrive after the operation has left that route. */
static void pass_to_route(fy_op_t *op, const fy_frame_t *frame, const void *payload)
{
    bool own = frame->type == FY_FRAME_TO_RECEIVER || frame->type == FY_FRAME_TO_SENDER;
    if (op->route && op->route->take_frame && (!own || frame->route == op->route->id))
        op->route->take_frame(op, frame, payload);
    fy_op_schedule(op);
}

static void from_sender(fy_requests_t *requests, fy_link_t *link, const fy_frame_t *frame,
                        const void *payload)
{
    fy_message_t *message = fy_message_find(requests, link, frame->id);
    if (!message || message->buffered != (frame->type == FY_FRAME_PAYLOAD) ||
        (message->buffered && frame->bytes != message->bytes))
        return;
    if (message->buffered) {
        memcpy(message->payload, payload, message->bytes);
        message->arrived = true;
    }
    if (frame->flags & FY_FLAG_READY)
        fy_message_set_ready(message);
    if (message->op && frame->type == FY_FRAME_NO_STAGING)
        fy_op_end(message->op, FERRY_ERR_PEER, no_staging);
    else if (message->op)
        pass_to_route(message->op, frame, payload);
}

static void from_receiver(fy_requests_t *requests, fy_link_t *link, const fy_frame_t *frame,
                          const void *payload)
{
    fy_op_t *op = fy_op_find(requests, frame->id);
    if (!op || op->state < FY_OP_UNMATCHED || fy_op_ended(op) || !op->plan.sends ||
        op->link != link)
        return;
    if (frame->type == FY_FRAME_REFUSE || frame->type == FY_FRAME_NO_STAGING) {
        fy_op_end(op, FERRY_ERR_PEER,
                  frame->type == FY_FRAME_REFUSE
                      ? "it destroyed its communicator without receiving this"
                      : no_staging);
        return;
    }
    fy_op_promote(op, frame->type == FY_FRAME_FIN ? FY_OP_DELIVERED : FY_OP_MATCHED);
    pass_to_route(op, frame, payload);
    op->reported = frame->route;
}

static void to_windows(ferry_comm_t *comm, fy_link_t *link, const fy_frame_t *frame,
                       const void *payload, size_t bytes)
{
    if (comm)
        comm->requests->window_hooks->take_frame(comm, link, frame, payload, bytes);
}

static void on_frame(fy_link_t *link, const fy_frame_t *frame, const void *payload, size_t bytes)
{
    fy_requests_t *requests = requests_of(link);
    if (!fy_route_frame_is_well_formed(frame, bytes)) {
        fy_warn_malformed();
        return;
    }
    switch ((fy_frame_type_t)frame->type) {
    case FY_FRAME_EAGER:
    case FY_FRAME_ENVELOPE:
        fy_match_arrival(requests, link, frame, payload, bytes);
        break;
    case FY_FRAME_PAYLOAD:
    case FY_FRAME_SEAL:
    case FY_FRAME_TO_RECEIVER:
        from_sender(requests, link, frame, payload);
        break;
    case FY_FRAME_CTS:
    case FY_FRAME_FIN:
    case FY_FRAME_REFUSE:
    case FY_FRAME_TO_SENDER:
        from_receiver(requests, link, frame, payload);
        break;
    case FY_FRAME_NO_STAGING:
        (frame->flags & FY_FLAG_ANSWER ? from_receiver : from_sender)(requests, link, frame,
                                                                      payload);
        break;
    case FY_FRAME_RECALL:
    case FY_FRAME_RECALLED:
        fy_recall_take_frame(requests, link, frame);
        break;
    case FY_FRAME_HELLO:
    case FY_FRAME_BYE:
        fy_members_take_frame(requests, link, frame);
        fy_review_windows(fy_comm_of_frame(requests, link, frame));
        break;
    case FY_FRAME_WINDOW:
        to_windows(fy_comm_of_frame(requests, link, frame), link, frame, payload, bytes);
        break;
    case FY_FRAME_TO_ROUTE:
        requests->routes[frame->route]->take_link_frame(requests->route_states[frame->route], link,
                                                        frame, payload);
        break;
    case FY_FRAME_CREDIT:
        link->credit += frame->bytes;
        break;
    case FY_FRAME_PING:
    case FY_FRAME_PONG:
    case FY_FRAME_CLOSE:
        fy_link_take_health(link, frame);
        break;
    case FY_FRAME_LANE_OFFER:
    case FY_FRAME_LANE_DECLINE:
    case FY_FRAME_LANE_ACCEPT:
        fy_lanes_take_frame(link, frame, payload);
        break;
    case FY_FRAME_LANE_CONNECT:
    case FY_FRAME_FRAGMENT:
    case FY_FRAME_WAKE:
    case FY_FRAME_TYPES:
        break;
    }
}

static void on_fragment(fy_link_t *link, const fy_frame_t *frame, const fy_arrival_t *arrival,
                        bool may_unlock)
{
    const fy_message_t *message = fy_message_find(requests_of(link), link, frame->id);
    fy_op_t *op = message ? message->op : NULL;
    if (op && op->state == FY_OP_MATCHED && op->route && op->route->take_fragment)
        op->route->take_fragment(op, frame, arrival, may_unlock);
}

static void on_writable(fy_link_t *link, uint64_t id)
{
    fy_op_t *op = fy_op_find(requests_of(link), id);
    if (op)
        fy_op_schedule(op);
}

static void on_sent(fy_link_t *link, uint64_t id)
{
    fy_op_t *op = fy_op_find(requests_of(link), id);
    if (op) {
        fy_op_promote(op, FY_OP_DELIVERED);
        fy_op_schedule(op);
    }
}

const fy_link_events_t fy_link_events = {
    .frame = on_frame,
    .fragment = on_fragment,
    .sent = on_sent,
    .writable = on_writable,
};

/* ---- Run queues ---- */

static void run_failed_comm(fy_list_t *node)
{
    fy_comm_wind_up(FY_OWNER(node, ferry_comm_t, failed_node));
}

static void run_failed_link(fy_list_t *node)
{
    fy_link_t *link = FY_OWNER(node, fy_link_t, failed_node);
    fy_requests_t *requests = requests_of(link);
    for (int i = 0; i < LAST_POLLS && fy_channels_poll(link->transport, true); i++)
        continue;
    if (fy_link_is_dynamic(link))
        fy_log_later(FERRY_LOG_INFO, "a rank that was met by address is lost: %s",
                     fy_link_why(link));
    else
        fy_log_later(FERRY_LOG_INFO, "rank %d has lost rank %d: %s", requests->core->rank,
                     link->rank, fy_link_why(link));
    FY_EACH (each, &requests->comms) {
        ferry_comm_t *comm = FY_OWNER(each, ferry_comm_t, node);
        if (comm->rank_of[link->rank] >= 0)
            fy_member_lose(comm, comm->rank_of[link->rank], link->status, fy_link_why(link));
        fy_review_windows(comm);
    }
    fy_routes_close_link(requests, link);
    fy_link_close(link);
}

static void run_op(fy_list_t *node)
{
    fy_op_advance(FY_OWNER(node, fy_op_t, queue_node));
}

static void run_wait(fy_list_t *node)
{
    fy_wait_advance(FY_OWNER(node, fy_wait_t, queue_node));
}

const fy_handler_t fy_queue_handlers[FY_QUEUES] = {
    [FY_QUEUE_FAILED_COMMS] = run_failed_comm,
    [FY_QUEUE_FAILED_LINKS] = run_failed_link,
    [FY_QUEUE_OPS] = run_op,
    [FY_QUEUE_WAITS] = run_wait,
};
