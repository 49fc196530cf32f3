#include "comm/op.h"

#include "base/log.h"
#include "comm/comm.h"
#include "comm/copy.h"
#include "comm/graph.h"
#include "comm/ipc.h"
#include "comm/match.h"
#include "comm/report.h"
#include "comm/shape.h"

#include "comm/wire.h"

#include <string.h>

static const int64_t delays[FY_DELAYS] = {[FY_GRACE] = 100 * FY_US, [FY_PATIENCE] = FY_MS};

void fy_op_poke(fy_op_t *op)
{
    if (op->status == FERRY_PENDING && !fy_list_linked(&op->poked_node))
        fy_list_append(&op->engine->poked_ops, &op->poked_node);
}

static void poke_stations(fy_op_t *op)
{
    FY_EACH (node, &op->seats)
        fy_station_poke(FY_OWNER(node, fy_seat_t, node)->station);
}

static bool is_finished(const fy_op_t *op)
{
    if (!op->delivered || !op->ready)
        return false;
    if (op->plan.sends)
        return !op->touching;
    return op->outcome != FERRY_OK || !op->copy.from || op->copy.done == op->length;
}

static void move(fy_op_t *op)
{
    if (op->outcome != FERRY_OK || op->owner == FY_OWNED_BY_CLAIM ||
        (op->plan.sends ? op->delivered : !op->matched))
        return;
    if (op->by_ipc)
        fy_ipc_advance(op);
    if (!op->by_ipc && op->status == FERRY_PENDING)
        fy_wire_advance(op);
    if (op->copy.from && op->status == FERRY_PENDING)
        fy_copy_advance(op);
}

void fy_op_advance(fy_op_t *op)
{
    fy_op_hold(op);
    if (op->ready && fy_list_linked(&op->deferred_node))
        fy_graphs_resume(op);
    if (op->status == FERRY_PENDING && !fy_list_linked(&op->deferred_node))
        move(op);
    if (op->status == FERRY_PENDING && is_finished(op))
        fy_op_end(op, op->outcome, NULL);
    poke_stations(op);
    fy_op_drop(op);
}

/* The stream goes on with bad data, so nothing more may leave through this communicator. */
static void spread_failure(fy_op_t *op)
{
    char why[FY_ERROR_MAX];
    if (op->comm->status != FERRY_OK || op->status == FERRY_ERR_CANCELED || !op->stream_waited)
        return;
    fy_text_t text = fy_text(why, sizeof why);
    fy_report_failure(op, &text);
    if (op->status == FERRY_ERR_PEER && op->peer >= 0)
        op->comm->culprit = op->comm->members[op->peer].culprit;
    fy_comm_fail(op->comm, op->status, "a stream waited for a transfer that failed: %s", why);
}

/* A flush reports the first failure, and a stream flush the first on its stream. */
static void settle_with_flush(fy_op_t *op)
{
    bool keep = op->status != FERRY_OK && op->status != FERRY_ERR_CANCELED;
    fy_list_remove(&op->flush_node);
    fy_list_remove(&op->unflushed_node);
    FY_EACH (node, &op->comm->unreported) {
        const fy_op_t *earlier = FY_OWNER(node, fy_op_t, flush_node);
        keep &= earlier->stream != op->stream || earlier->flush_order > op->flush_order;
    }
    if (keep)
        fy_list_append(&op->comm->unreported, &op->flush_node);
    else
        op->owner = FY_OWNED_BY_NOBODY;
}

void fy_op_end(fy_op_t *op, ferry_status_t status, const char *why)
{
    if (op->status != FERRY_PENDING)
        return;
    if (status == FERRY_OK && op->plan.draft && !op->plan.port && !op->plan.sends)
        fy_shape_move(&op->plan, op->length);
    op->status = status;
    op->why = why;
    if (status != FERRY_OK)
        spread_failure(op);
    else if (op->peer >= 0)
        fy_member_count(&op->comm->members[op->peer], op->plan.sends, op->tag, op->length);
    if (op->link)
        op->link->pending--;
    if (op->copy.runner)
        fy_station_withdraw(op->copy.runner);
    if (status != FERRY_OK)
        fy_ipc_abandon(op);
    if (!op->plan.sends)
        fy_match_leave(op);
    fy_op_rouse(op);
    fy_list_remove(&op->node);
    fy_list_remove(&op->poked_node);
    fy_list_remove(&op->deadline_node);
    fy_list_remove(&op->lender_node);
    fy_list_remove(&op->stalled_node);
    fy_list_remove(&op->deferred_node);
    fy_table_remove(&op->comm->contested, &op->precedence);
    if (op->owner == FY_OWNED_BY_FLUSH)
        settle_with_flush(op);
    poke_stations(op);
    fy_progress_notify(op->engine);
    fy_op_collect(op);
}

void fy_op_end_with(fy_op_t *op, ferry_status_t status, const char *why)
{
    op->own_why = strdup(why);
    fy_op_end(op, status, op->own_why);
}

void fy_op_detach(fy_op_t *op)
{
    op->owner = FY_OWNED_BY_FLUSH;
    op->flush_order = ++op->comm->detachments;
    if (op->status == FERRY_PENDING) {
        fy_list_append(op->graph ? fy_graph_detached(op->graph) : &op->comm->detached,
                       &op->flush_node);
        if (!op->graph && !op->flushed_in)
            fy_list_append(&op->comm->unflushed, &op->unflushed_node);
        return;
    }
    settle_with_flush(op);
    fy_op_collect(op);
}

static void start_deadline(fy_op_t *op)
{
    if (!op->timed || !op->ready || op->status != FERRY_PENDING ||
        fy_list_linked(&op->deadline_node))
        return;
    op->deadline = fy_after(fy_about_now(), op->engine->settings.timeout);
    fy_list_append(&op->engine->deadlines, &op->deadline_node);
}

void fy_op_set_ready(fy_op_t *op)
{
    if (op->plan.draft && !op->plan.port && op->plan.sends && op->status == FERRY_PENDING)
        fy_shape_move(&op->plan, op->length);
    op->ready = true;
    if (op->plan.sends && !op->plan.preload)
        op->loaded = op->length;
    start_deadline(op);
    if (op->plan.sends || op->matched || fy_list_linked(&op->deferred_node))
        fy_op_poke(op);
}

void fy_op_set_link(fy_op_t *op, fy_link_t *link)
{
    link->pending += !op->link;
    op->link = link;
}

void fy_op_host_waits(fy_op_t *op, bool timed)
{
    op->timed |= timed;
    start_deadline(op);
    if (!op->host_waited && op->plan.port)
        fy_op_poke(op);
    op->host_waited = true;
}

void fy_op_stream_waits(fy_op_t *op)
{
    op->stream_waited = op->timed = true;
    start_deadline(op);
    if (op->status != FERRY_PENDING && op->status != FERRY_OK)
        spread_failure(op);
}

void fy_op_touch(fy_op_t *op, int change)
{
    op->touching += (unsigned)change;
    if (!op->comm || op->graph)
        return;
    op->comm->touching += (size_t)change;
    if (!op->touching && op->comm->closing)
        fy_progress_notify(op->engine);
}

void fy_op_sleep(fy_op_t *op, fy_delay_t delay, unsigned naps)
{
    if (fy_list_linked(&op->sleep_node))
        return;
    op->slept = false;
    op->naps = naps;
    op->wake_at = delays[delay] ? fy_now() + delays[delay] : 0;
    op->engine->ops.sleepers++;
    fy_list_append(&op->engine->ops.sleeping[delay], &op->sleep_node);
}

void fy_op_rouse(fy_op_t *op)
{
    op->slept = false;
    op->engine->ops.sleepers -= fy_list_linked(&op->sleep_node);
    fy_list_remove(&op->sleep_node);
}

bool fy_ops_sleeping(const fy_engine_t *engine)
{
    return engine->ops.sleepers;
}

bool fy_ops_wake(fy_engine_t *engine)
{
    if (!fy_ops_sleeping(engine))
        return false;
    int64_t now = fy_now();
    bool woke = false;
    for (int delay = 0; delay < FY_DELAYS; delay++) {
        fy_list_t *sleeping = &engine->ops.sleeping[delay];
        while (!fy_list_empty(sleeping)) {
            fy_op_t *op = FY_OWNER(sleeping->next, fy_op_t, sleep_node);
            if (op->wake_at > now)
                break;
            fy_op_rouse(op);
            if (op->naps > 1) {
                fy_op_sleep(op, (fy_delay_t)delay, op->naps - 1);
                continue;
            }
            op->slept = woke = true;
            fy_op_poke(op);
        }
    }
    return woke;
}
