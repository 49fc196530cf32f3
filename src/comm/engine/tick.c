#include "comm/engine/tick.h"

#include "comm/engine/dump.h"
#include "comm/engine/failure.h"
#include "comm/engine/graph.h"
#include "comm/engine/stall.h"
#include "comm/memory/device_ctx.h"
#include "comm/request/op_state.h"
#include "comm/request/report.h"
#include "comm/request/timer.h"
#include "comm/route/routes.h"
#include "comm/stream/put.h"
#include "comm/stream/verdict.h"
#include "comm/transport/dynamic.h"
#include "comm/transport/health.h"

#define POOL_KEEP ((size_t)12 << 20)

enum {
    TICKS_PER_CHECKUP = 10
};

static void expire(fy_op_t *op)
{
    char why[FY_ERROR_MAX];
    fy_text_t text = fy_text(why, sizeof why);
    const fy_terms_t *terms = &op->plan.terms;
    bool own = terms->timeout != 0;
    fy_text_add(&text, "the deadline of %.6g s%s has passed. ",
                fy_seconds(fy_timeout_under(terms, op->comm->core)), fy_timeout_source(terms));
    fy_report_comm(op->comm, op, 8, &text);
    if (own)
        fy_comm_fail(op->comm, FERRY_ERR_TIMEOUT, "%s", why);
    if (op->link && !own) {
        fy_link_fail(op->link, FERRY_ERR_TIMEOUT, "%s", why);
        fy_op_end(op, op->link->status, fy_link_why(op->link));
    } else {
        fy_op_end_with(op, FERRY_ERR_TIMEOUT, why);
    }
}

static void expire_overdue(fy_requests_t *requests, int64_t uptime)
{
    while (!fy_list_empty(&requests->deadlines)) {
        fy_op_t *op = FY_OWNER(requests->deadlines.next, fy_op_t, deadline.node);
        if (op->deadline.at > uptime)
            return;
        expire(op);
        fy_core_drain(requests->core);
    }
}

/* The flags of a device that has failed would never come. */
static void check_devices_may_unlock(fy_work_t *work)
{
    fy_engine_t *engine = FY_OWNER(work, fy_engine_t, checkup);
    fy_core_t *core = &engine->core;
    for (fy_device_ctx_t *ctx = engine->buffers.devices; ctx; ctx = ctx->next) {
        if (!ctx->device->ops->health)
            continue;
        fy_unlock(core);
        ferry_status_t status = ctx->device->ops->health(ctx->device, ctx->stream);
        fy_lock(core);
        if (status == FERRY_OK)
            continue;
        fy_comms_fail_all(&engine->requests, status, ferry_last_error());
        fy_core_drain(core);
        /* A call in progress may still be about to enqueue, and then gives up its own flags. */
        if (!core->enqueuing)
            fy_watches_abandon(&core->watches, ctx->device);
    }
    engine->in_checkup = false;
}

/* Answers callers, and gives back the places of dynamic peers that have left. */
static void tend_dynamic_links(fy_engine_t *engine)
{
    fy_core_t *core = &engine->core;
    fy_listener_t *listener = engine->listener;
    if (!listener)
        return;
    if (!fy_listener_agreements(listener))
        fy_listener_serve(listener);
    /* Host work may be mapping a dynamic peer's memory. */
    if (core->work.host_running || !fy_list_empty(&core->work.host))
        return;
    for (int place = core->size; place < engine->transport.places; place++) {
        fy_link_t *link = &engine->transport.links[place];
        if (fy_dynamic_link_has_left(link) && fy_routes_forget_link(&engine->requests, link))
            fy_dynamic_link_remove(link);
    }
}

void fy_tick_may_unlock(fy_engine_t *engine, int64_t now)
{
    fy_core_t *core = &engine->core;
    /* Silence is counted in ticks, so that time in which this process was stopped is not held
     * against its peers. */
    FY_EACH (node, &engine->transport.opened)
        fy_link_check(FY_OWNER(node, fy_link_t, opened_node), FY_TICK);
    FY_EACH (node, &engine->requests.comms) {
        ferry_comm_t *comm = FY_OWNER(node, ferry_comm_t, node);
        if (comm->wildcards)
            fy_members_contact(comm);
        fy_review_windows(comm);
    }
    fy_core_drain(core);
    int64_t uptime = fy_stopwatch_lap(&core->uptime, now);
    expire_overdue(&engine->requests, uptime);
    fy_stalls_report(&engine->requests, uptime);
    fy_puts_review(&engine->requests, now);
    fy_verdicts_review(&engine->requests);
    fy_dump_serve(engine);
    if (core->exiting)
        return;

    tend_dynamic_links(engine);
    fy_graphs_review(engine);
    fy_routes_tick(&engine->requests);
    if (++engine->ticks % TICKS_PER_CHECKUP == 0 && !engine->in_checkup &&
        (fy_watches_pending(&core->watches) || core->parks)) {
        engine->in_checkup = true;
        engine->checkup.run_may_unlock = check_devices_may_unlock;
        fy_work_add(core, FY_WORK_DEVICE, &engine->checkup);
    }
    fy_core_drain(core);
    fy_unlock(core);
    fy_pools_trim_unlocked(&engine->buffers, core->settings.pool_idle, POOL_KEEP);
    fy_lock(core);
}
