#include "comm/start.h"

#include "comm/comm.h"
#include "comm/match.h"
#include "comm/probe.h"
#include "comm/share.h"

static bool may_be_eager(const fy_link_t *link, size_t bytes)
{
    const fy_settings_t *settings = &link->engine->settings;
    return bytes <= settings->eager_limit && !settings->sync_sends &&
           link->credit >= fy_eager_cost(bytes);
}

static bool send_eagerly(const fy_member_t *member, const fy_plan_t *plan, uint64_t notify)
{
    fy_frame_t frame = {
        .type = FY_EAGER,
        .route = (uint8_t)plan->route,
        .context = member->context,
        .tag = plan->tag,
    };
    member->link->credit -= fy_eager_cost(plan->bytes);
    return fy_link_send(member->link, &frame, plan->buffer, plan->bytes, notify);
}

bool fy_send_at_once(ferry_comm_t *comm, const fy_plan_t *plan)
{
    fy_member_t *member = &comm->members[plan->peer];
    fy_link_t *link = member->link;
    if (comm->status != FERRY_OK || comm->closing || member->status != FERRY_OK ||
        !member->contacted || !link->ring.ring || !fy_list_empty(&link->backlog) ||
        !may_be_eager(link, plan->bytes) || !fy_ring_has_room(&link->ring, plan->bytes) ||
        !send_eagerly(member, plan, 0))
        return false;
    fy_member_count(member, true, plan->tag, plan->bytes);
    return true;
}

static void send_envelope(fy_op_t *op)
{
    const fy_plan_t *plan = &op->plan;
    const fy_member_t *member = &op->comm->members[op->peer];
    op->route = plan->route;
    if (op->ready && !plan->port && may_be_eager(op->link, op->length)) {
        op->delivered = send_eagerly(member, plan, op->id);
        return;
    }
    fy_frame_t frame = {
        .type = FY_ENVELOPE,
        .route = (uint8_t)plan->route,
        .context = member->context,
        .tag = op->tag,
        .id = op->id,
        .bytes = op->length,
    };
    fy_place_t places[2] = {0};
    op->by_ipc = plan->ipc;
    if (plan->ipc) {
        fy_share_expose(op, places);
        op->ipc.announced = op->ready && op->loaded == op->length;
        frame.flags = op->ipc.announced ? FY_FRAME_READY : 0;
    } else if (plan->preload && op->link->medium != FY_MEDIUM_SHARED_MEMORY &&
               may_be_eager(op->link, op->length)) {
        /* On a network the two answers would cost as much as the message. */
        op->wire.prepaid = true;
        op->link->credit -= fy_eager_cost(op->length);
        frame.flags = FY_FRAME_PREPAID;
    }
    fy_link_send(op->link, &frame, places, plan->ipc ? sizeof places : 0, 0);
}

void fy_op_start(fy_op_t *op)
{
    ferry_comm_t *comm = op->comm;
    if (op->peer >= 0) {
        fy_member_contact(comm, op->peer);
        fy_op_set_link(op, comm->members[op->peer].link);
    }
    if (op->plan.claim)
        fy_claim_redeem(op);
    else if (!op->plan.sends)
        fy_match_post(op);
    else if (comm->members[op->peer].status == FERRY_OK)
        send_envelope(op);
    else
        fy_op_end(op, comm->members[op->peer].status, comm->members[op->peer].why);
}
