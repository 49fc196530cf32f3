/* ferry_comm_destroy: finishes what can be finished, says goodbye, and gets the buffers back. */
#include "comm/comm.h"
#include "comm/graph.h"
#include "comm/match.h"
#include "comm/probe.h"
#include "comm/report.h"
#include "comm/trail.h"
#include "comm/wait.h"

#include <stdio.h>

/* For a peer to answer, when no message depends on it. */
#define COURTESY FY_SECOND

typedef struct {
    ferry_comm_t *comm;
    uint64_t changes;
} closing_t;

/* Cancelling a receive that a stream waits for fails the communicator, so the transfers that do
 * not stand behind one go first. */
static bool is_drained(void *argument)
{
    closing_t *closing = argument;
    ferry_comm_t *comm = closing->comm;
    bool blocked = false;
    if (closing->changes == comm->engine->changes)
        return false;
    closing->changes = comm->engine->changes;
    FY_EACH (node, &comm->ops) {
        const fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        if (!op->plan.sends && !op->matched)
            blocked = true;
        else if (op->ready || !blocked)
            return false;
    }
    return true;
}

static void drain(ferry_comm_t *comm, int64_t deadline)
{
    fy_engine_t *engine = comm->engine;
    fy_progress_poll(engine);
    comm->closing = true;
    FY_EACH (node, &comm->ops) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        if (op->owner == FY_OWNED_BY_CLAIM)
            fy_claim_drop(op, FY_REFUSE);
        else if (op->plan.sends || op->matched)
            fy_op_host_waits(op, false);
        else if (!op->stream_waited)
            fy_op_end(op,
                      op->host_waited && op->owner == FY_OWNED_BY_HANDLE ? FERRY_ERR_ABORTED
                                                                         : FERRY_ERR_CANCELED,
                      "the communicator was destroyed");
    }
    fy_match_purge(comm, FERRY_ANY_PEER, true);
    fy_progress_settle(engine);

    closing_t closing = {comm, engine->changes - 1};
    if (!fy_progress_until(engine, is_drained, &closing, deadline)) {
        char why[FY_ERROR_MAX];
        fy_text_t text = fy_text(why, sizeof why);
        fy_report_comm(comm, NULL, 8, &text);
        fy_comm_fail(comm, FERRY_ERR_TIMEOUT,
                     "the deadline (FERRY_TIMEOUT) passed in ferry_comm_destroy. %s", why);
    } else if (!fy_list_empty(&comm->ops)) {
        comm->status_seen |= comm->status == FERRY_OK;
        fy_comm_fail(comm, FERRY_ERR_CANCELED, "the communicator was destroyed");
    }
    fy_progress_settle(engine);
    fy_graphs_close(comm, false);
}

static bool must_answer(const ferry_comm_t *comm, int peer)
{
    const fy_member_t *member = &comm->members[peer];
    return peer != comm->rank && member->link->opened && member->status == FERRY_OK;
}

static bool owes_answer(const ferry_comm_t *comm, int peer)
{
    const fy_link_t *link = comm->members[peer].link;
    return must_answer(comm, peer) && link->pongs != link->pings;
}

static bool all_have_heard(void *argument)
{
    const ferry_comm_t *comm = argument;
    for (int peer = 0; peer < comm->size; peer++) {
        const fy_link_t *link = comm->members[peer].link;
        bool unsent = !fy_list_empty(&link->backlog) ||
                      (!link->ring.ring && !link->cut && !fy_list_empty(&link->parcels));
        if (owes_answer(comm, peer) || unsent || (!link->cut && fy_trails_connecting(link)))
            return false;
    }
    return true;
}

static bool tcp_receivers_have_heard(void *argument)
{
    const ferry_comm_t *comm = argument;
    for (int peer = 0; peer < comm->size; peer++) {
        const fy_member_t *member = &comm->members[peer];
        if (owes_answer(comm, peer) && member->sent_to && member->link->medium == FY_MEDIUM_TCP)
            return false;
    }
    return true;
}

/* A buffered send has ended once it has left, but closing a socket can still lose it. */
static void say_goodbye(ferry_comm_t *comm, int64_t deadline)
{
    fy_engine_t *engine = comm->engine;
    bool graceful = comm->status == FERRY_OK;
    if (graceful)
        fy_members_tell(comm);
    for (int peer = 0; peer < comm->size; peer++) {
        if (must_answer(comm, peer))
            fy_link_ping(comm->members[peer].link);
    }
    if (fy_progress_until(engine, all_have_heard, comm, FY_MIN(fy_now() + COURTESY, deadline)))
        return;
    fy_comm_count_wildcard(comm, 1); /* so that silence is noticed */
    if (graceful)
        fy_progress_until(engine, tcp_receivers_have_heard, comm, deadline);
    fy_comm_count_wildcard(comm, -1);
}

static bool is_untouched(void *argument)
{
    return !((const ferry_comm_t *)argument)->touching;
}

static bool never(void *argument)
{
    (void)argument;
    return false;
}

/* Only closing its endpoint makes UCX let go of a buffer. */
static void cut_stuck_links(ferry_comm_t *comm)
{
    for (int peer = 0; peer < comm->size; peer++) {
        if (comm->members[peer].pieces)
            fy_link_doom(comm->members[peer].link, FERRY_ERR_ABORTED,
                         "it stalled in mid-transfer while a communicator was destroyed");
    }
    fy_progress_settle(comm->engine);
}

static void reclaim_buffers(ferry_comm_t *comm, int64_t deadline)
{
    fy_engine_t *engine = comm->engine;
    if (!fy_progress_until(engine, is_untouched, comm, fy_now() + COURTESY)) {
        cut_stuck_links(comm);
        fy_progress_until(engine, is_untouched, comm, FY_MAX(deadline, fy_now() + COURTESY));
    }
    if (comm->quiet_at > fy_now())
        fy_progress_until(engine, never, NULL, comm->quiet_at);
}

static void see_callers_out(ferry_comm_t *comm)
{
    fy_engine_t *engine = comm->engine;
    if (comm->status == FERRY_OK)
        comm->status = FERRY_ERR_ABORTED;
    while (comm->callers) {
        fy_progress_notify(engine);
        fy_unlock(engine);
        fy_sleep(100 * FY_US);
        fy_lock(engine);
    }
}

static ferry_status_t unseen_error(ferry_comm_t *comm)
{
    if (comm->status == FERRY_OK)
        return fy_flush_report(comm, UINT64_MAX);
    return comm->status_seen ? FERRY_OK : fy_comm_check(comm);
}

ferry_status_t ferry_comm_destroy(ferry_comm_t *comm)
{
    if (!comm)
        return FERRY_OK;
    fy_engine_t *engine = comm->engine;
    int64_t deadline = fy_after(fy_now(), engine->settings.timeout);
    char why[FY_ERROR_MAX];
    fy_trace_push(__func__);
    fy_lock(engine);
    drain(comm, deadline);
    ferry_status_t status = unseen_error(comm);
    snprintf(why, sizeof why, "%s", ferry_last_error());
    say_goodbye(comm, deadline);
    see_callers_out(comm);
    reclaim_buffers(comm, deadline);
    fy_comm_remove(comm);
    fy_progress_settle(engine);
    fy_progress_hand_over(engine);
    bool last = fy_list_empty(&engine->comms);
    fy_unlock(engine);
    if (last)
        fy_engine_destroy(engine);
    fy_trace_pop();
    return fy_fail(status, "%s", why);
}
