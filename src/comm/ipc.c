#include "comm/ipc.h"

#include "comm/comm.h"
#include "comm/copy.h"
#include "comm/match.h"
#include "comm/share.h"
#include "comm/station.h"

/* How long a push that the peer has begun may go on after this side has failed. */
#define PUSH_GRACE (250 * FY_MS)

enum {
    MOST_DOUBLINGS = 10
};

bool fy_ipc_verify(fy_op_t *op)
{
    const fy_link_t *link = op->link;
    if (!op->by_ipc || op->ipc.pushed || op->status != FERRY_PENDING)
        return op->status == FERRY_PENDING;
    if (link->board &&
        fy_board_vouches(link->board, op->comm->members[op->peer].context, op->engine->rank))
        return true;
    fy_op_end(op, FERRY_ERR_PEER, "it failed or aborted in mid-transfer");
    return false;
}

void fy_ipc_abandon(fy_op_t *op)
{
    if (op->plan.sends || !op->ipc.granted || op->ipc.pushed)
        return;
    /* A nanosecond a byte is far slower than any GPU's link. */
    int64_t quiet = fy_now() + PUSH_GRACE + (int64_t)op->length;
    op->comm->quiet_at = FY_MAX(op->comm->quiet_at, quiet);
    if (op->plan.stand_in)
        fy_pool_retain(op->plan.stand_in);
}

static fy_copy_t open_copy(fy_op_t *op, char *to, const char *from, size_t available)
{
    fy_copy_t copy = fy_copy_open(op, to, from, available);
    copy.local = op->link->relation.same_gpu || op->link->relation.same_process || op->ipc.pushed;
    copy.remote = op->plan.sends && !copy.local;
    return copy;
}

static void leave_for_wire(fy_op_t *op)
{
    op->by_ipc = false;
    op->copy = fy_copy_open(op, NULL, NULL, 0);
    fy_op_rouse(op);
}

/* ---- Sending ---- */

static bool is_in_place(const fy_op_t *op)
{
    return op->ready && op->loaded == op->length;
}

bool fy_ipc_may_ask(const fy_op_t *op)
{
    return op->plan.sends && op->by_ipc && is_in_place(op) && op->ipc.offered && !op->ipc.pulled;
}

void fy_ipc_ask(fy_op_t *op)
{
    /* After a yield the receiver gets some time to itself. */
    if (op->ipc.asked || (op->ipc.yields && !op->slept))
        return;
    op->ipc.asked = true;
    fy_op_rouse(op);
    fy_frame_t frame = {.type = FY_ASK, .id = op->id};
    if (!fy_share_map(op, op->ipc.place, (fy_place_t){0}))
        frame.flags = FY_FRAME_UNMAPPED;
    fy_link_send(op->link, &frame, NULL, 0, 0);
}

static void wait_patiently(fy_op_t *op)
{
    fy_op_sleep(op, FY_PATIENCE, 1U << FY_MIN(op->ipc.yields, MOST_DOUBLINGS));
}

/* The copy may be held up by a park that waits for the receiver, which could copy instead. */
static void push_or_yield(fy_op_t *op)
{
    if (!op->copy.from) {
        op->copy = open_copy(op, op->ipc.mapped, fy_plan_exposed(&op->plan), op->length);
        op->copy.overdue = true;
        wait_patiently(op);
    } else if (op->copy.done == op->length) {
        op->ipc.pushed = true;
        op->delivered =
            fy_link_send(op->link, &(fy_frame_t){.type = FY_PUSHED, .id = op->id}, NULL, 0, op->id);
    } else if (op->slept && fy_copy_recall(op)) {
        op->copy = fy_copy_open(op, NULL, NULL, 0);
        op->ipc.granted = op->ipc.asked = false;
        op->ipc.yields++;
        fy_link_tell(op->link, FY_YIELD, op->id);
        wait_patiently(op);
    }
}

static void advance_send(fy_op_t *op)
{
    if (op->wire.cleared) {
        leave_for_wire(op);
        return;
    }
    if (!is_in_place(op) || op->ipc.pushed)
        return;
    if (!op->ipc.announced) {
        fy_frame_t ready = {.type = FY_READY, .id = op->id};
        op->ipc.announced = true;
        fy_bell_ring(op->link, op->ipc.bell);
        if (op->copy.copier)
            fy_station_offer_bell(op->copy.copier, &ready);
        fy_link_send(op->link, &ready, NULL, 0, 0);
    }
    if (op->ipc.granted) {
        push_or_yield(op);
    } else if (op->host_waited && fy_ipc_may_ask(op) && !op->ipc.asked && !op->copy.launches) {
        /* The receiver's own helper copies sooner, unless something holds it up. */
        if (op->slept)
            fy_ipc_ask(op);
        else
            wait_patiently(op);
    }
}

/* ---- Receiving ---- */

void fy_ipc_claim(fy_op_t *op)
{
    if (op->plan.sends || !op->by_ipc || op->ipc.pulled || op->ipc.pushed)
        return;
    fy_frame_t pull = {.type = FY_PULL, .id = op->message->id};
    op->ipc.pulled = true;
    if (!op->message->ready)
        fy_station_prime(op->copy.copier, &pull);
    fy_link_send(op->link, &pull, NULL, 0, 0);
}

static void offer(fy_op_t *op)
{
    fy_place_t places[2];
    fy_share_expose(op, places);
    op->ipc.offered = true;
    fy_link_send(op->link, &(fy_frame_t){.type = FY_OFFER, .id = op->message->id}, places,
                 sizeof *places, 0);
}

static void answer(fy_op_t *op)
{
    op->ipc.asked = false;
    if (op->ipc.unmapped) {
        leave_for_wire(op);
        return;
    }
    op->ipc.granted = true;
    op->copy = fy_copy_open(op, NULL, NULL, 0);
    fy_link_tell(op->link, FY_GRANT, op->message->id);
}

static void advance_receive(fy_op_t *op)
{
    const fy_plan_t *plan = &op->plan;
    if (op->ipc.pushed && plan->stand_in && !op->copy.from)
        op->copy = open_copy(op, fy_plan_own(plan), plan->stand_in->data, op->length);
    if (op->ipc.granted || op->delivered)
        return;
    if (!op->copy.from) {
        if (!plan->port || !fy_share_map(op, op->message->places[0], op->message->places[1])) {
            leave_for_wire(op);
            return;
        }
        op->copy = open_copy(op, fy_plan_own(plan), op->ipc.mapped, 0);
        /* A receive that is ready only when its stream waits for it never needs the sender. */
        if (op->fused && op->copy.copier)
            fy_ipc_claim(op);
    }
    if (op->copy.done == op->length) {
        op->delivered = true;
        fy_bell_ring(op->link, op->ipc.bell);
        fy_link_send(op->link,
                     &(fy_frame_t){.type = FY_DONE, .route = op->route, .id = op->message->id},
                     NULL, 0, 0);
        return;
    }
    if (op->message->ready) {
        op->copy.available = op->length;
        op->copy.final = true;
        fy_copy_offer(op);
    }
    if (op->ipc.pulled || !op->ready || op->status != FERRY_PENDING)
        return;
    /* A stream that has been told to wait will probably get there, and pull, in a moment. */
    op->copy.overdue |= op->slept;
    if (!op->ipc.offered && op->copy.copier && !op->copy.overdue)
        fy_op_sleep(op, FY_GRACE, 1);
    else if (!op->ipc.offered)
        offer(op);
    else if (op->ipc.asked && fy_copy_recall(op))
        answer(op);
}

void fy_ipc_advance(fy_op_t *op)
{
    if (op->plan.sends)
        advance_send(op);
    else
        advance_receive(op);
}
