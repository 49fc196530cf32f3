#include "comm/tick.h"

#include "comm/comm.h"
#include "comm/graph.h"
#include "comm/report.h"
#include "comm/share.h"

#define POOL_KEEP ((size_t)12 << 20)

enum {
    TICKS_PER_CHECKUP = 10,
    EXPORTS_PER_TICK = 1024
};

static void expire(fy_op_t *op)
{
    char why[FY_ERROR_MAX];
    ferry_comm_t *comm = op->comm;
    fy_text_t text = fy_text(why, sizeof why);
    fy_text_add(&text, "the deadline of %.6g s (FERRY_TIMEOUT) has passed. ",
                fy_seconds(op->engine->settings.timeout));
    fy_report_comm(comm, op, 8, &text);

    if (op->link) {
        fy_link_doom(op->link, FERRY_ERR_TIMEOUT, "%s", why);
        fy_op_end(op, op->link->status, fy_link_why(op->link));
    } else {
        fy_op_end_with(op, FERRY_ERR_TIMEOUT, why);
    }
}

static void expire_overdue(fy_engine_t *engine, int64_t now)
{
    while (!fy_list_empty(&engine->deadlines)) {
        fy_op_t *op = FY_OWNER(engine->deadlines.next, fy_op_t, deadline_node);
        if (op->deadline > now)
            return;
        expire(op);
        fy_progress_settle(engine);
    }
}

void fy_tick(fy_engine_t *engine, int64_t now)
{
    /* Silence is counted in ticks, so that time in which this process was stopped is not held
     * against its peers. */
    FY_EACH (node, &engine->opened)
        fy_link_check(FY_OWNER(node, fy_link_t, opened_node), FY_TICK);
    FY_EACH (node, &engine->comms) {
        ferry_comm_t *comm = FY_OWNER(node, ferry_comm_t, node);
        if (comm->wildcards)
            fy_members_contact(comm);
    }
    fy_progress_settle(engine);
    expire_overdue(engine, now);
    fy_report_serve(engine);
    if (engine->gpus_left)
        return;

    fy_graphs_review(engine);
    fy_share_review(engine, EXPORTS_PER_TICK);
    fy_ports_trim(engine, engine->settings.pool_idle, POOL_KEEP);
    bool awaits_device = fy_watches_pending(&engine->watches) || engine->stations;
    if (++engine->ticks % TICKS_PER_CHECKUP == 0 && awaits_device)
        fy_ports_check(engine);
}
