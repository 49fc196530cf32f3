#include "comm/engine/close.h"

#include "comm/engine/failure.h"
#include "comm/engine/graph.h"
#include "comm/engine/job_queue.h"
#include "comm/engine/progress.h"
#include "comm/engine/replay.h"
#include "comm/request/claim.h"
#include "comm/request/handle.h"
#include "comm/request/member.h"
#include "comm/request/message.h"
#include "comm/request/op_state.h"
#include "comm/request/report.h"
#include "comm/request/timer.h"
#include "comm/transport/health.h"
#include "comm/transport/tcp_lane.h"

/* For a peer to answer, when no message depends on it. */
#define COURTESY FY_SECOND

void fy_comm_remove(ferry_comm_t *comm)
{
    fy_unexpected_purge(comm, FERRY_ANY_PEER, true);
    fy_graphs_close(comm, true);
    if (comm->windows)
        comm->requests->window_hooks->free(comm);
    fy_ops_orphan(comm);
    fy_comm_free(comm);
}

static bool wait_may_unlock(ferry_comm_t *comm, bool (*done)(void *comm), int64_t deadline)
{
    return fy_progress_within_may_unlock(fy_engine_of(comm), done, comm, deadline);
}

/* ---- Finishing the operations ---- */

/* That of a get has been asked for. */
static bool may_never_match(const fy_op_t *op)
{
    return !op->plan.sends && op->state < FY_OP_MATCHED && op->tag > FY_TAG_ACCESSES;
}

/* Cancelling a receive that a stream waits for fails the communicator, so the transfers that do
 * not stand behind one go first. */
static bool is_finished(void *argument)
{
    const ferry_comm_t *comm = argument;
    bool blocked = false;
    FY_EACH (node, &comm->ops) {
        const fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        if (may_never_match(op))
            blocked = true;
        else if (op->ready || !blocked)
            return false;
    }
    return true;
}

static void fail_overdue(ferry_comm_t *comm)
{
    char why[FY_ERROR_MAX];
    fy_text_t text = fy_text(why, sizeof why);
    fy_report_comm(comm, NULL, 8, &text);
    fy_comm_fail(comm, FERRY_ERR_TIMEOUT, "the deadline%s passed in ferry_comm_destroy. %s",
                 fy_timeout_source(&fy_terms), why);
}

static bool jobs_have_ended(void *argument)
{
    FY_EACH (node, &((const ferry_comm_t *)argument)->ops) {
        if (FY_OWNER(node, fy_op_t, node)->is_job)
            return false;
    }
    return true;
}

/* They have transfers yet to post, so they come before all else. */
static void finish_jobs_may_unlock(ferry_comm_t *comm, int64_t deadline)
{
    if (!wait_may_unlock(comm, jobs_have_ended, deadline))
        fail_overdue(comm);
    fy_core_leave(comm->core);
    fy_job_queue_drain_unlocked(comm);
    fy_lock(comm->core);
}

static void finish_may_unlock(ferry_comm_t *comm, int64_t deadline)
{
    if (comm->job_queue)
        finish_jobs_may_unlock(comm, deadline);
    fy_progress_poll(fy_engine_of(comm));
    fy_replays_catch_up(fy_engine_of(comm));
    comm->closing = true;
    FY_EACH (node, &comm->ops) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        bool blocks_caller = (op->waits & FY_HOST_WAITS) && op->owner == FY_OWNED_BY_HANDLE;
        if (op->owner == FY_OWNED_BY_CLAIM)
            fy_claim_drop(op, FY_FRAME_REFUSE);
        else if (!may_never_match(op))
            fy_op_add_wait(op, FY_HOST_WAITS);
        else if (!(op->waits & FY_STREAM_WAITS))
            fy_op_end(op, blocks_caller ? FERRY_ERR_ABORTED : FERRY_ERR_CANCELED,
                      "the communicator was destroyed");
    }
    fy_unexpected_purge(comm, FERRY_ANY_PEER, true);
    fy_core_drain(comm->core);

    if (!wait_may_unlock(comm, is_finished, deadline)) {
        fail_overdue(comm);
    } else if (!fy_list_empty(&comm->ops)) {
        comm->status_seen |= comm->status == FERRY_OK;
        fy_comm_fail(comm, FERRY_ERR_CANCELED, "the communicator was destroyed");
    }
    fy_core_drain(comm->core);
    fy_graphs_close(comm, false);
}

static ferry_status_t unseen_error(ferry_comm_t *comm)
{
    if (comm->status == FERRY_OK)
        return fy_flush_report(comm, UINT64_MAX);
    return comm->status_seen ? FERRY_OK : fy_comm_check(comm);
}

/* ---- Saying goodbye ---- */

static bool owes_answer(const ferry_comm_t *comm, int peer)
{
    const fy_link_t *link = comm->members[peer].link;
    return fy_member_listens(comm, peer) && link->pongs != link->pings;
}

static bool all_have_heard(void *argument)
{
    const ferry_comm_t *comm = argument;
    for (int peer = 0; peer < comm->size; peer++) {
        const fy_link_t *link = comm->members[peer].link;
        bool unsent = !fy_list_empty(&link->backlog) ||
                      (!link->ring.ring && !link->closed && !fy_list_empty(&link->inflight));
        if (owes_answer(comm, peer) || unsent || fy_lanes_connecting(link))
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
static void say_goodbye_may_unlock(ferry_comm_t *comm, int64_t deadline)
{
    bool graceful = comm->status == FERRY_OK;
    if (graceful)
        fy_members_tell(comm);
    for (int peer = 0; peer < comm->size; peer++) {
        if (fy_member_listens(comm, peer))
            fy_link_ping(comm->members[peer].link);
    }
    int64_t soon = FY_MIN(fy_uptime_after(comm->core, COURTESY), deadline);
    if (wait_may_unlock(comm, all_have_heard, soon) || !graceful)
        return;
    fy_comm_count_wildcard(comm, 1); /* so that silence is noticed */
    wait_may_unlock(comm, tcp_receivers_have_heard, deadline);
    fy_comm_count_wildcard(comm, -1);
}

static void see_callers_out_may_unlock(ferry_comm_t *comm)
{
    if (comm->status == FERRY_OK)
        comm->status = FERRY_ERR_ABORTED;
    while (comm->callers) {
        fy_core_notify(comm->core);
        fy_core_leave(comm->core);
        fy_sleep(100 * FY_US);
        fy_lock(comm->core);
    }
}

/* ---- Getting the buffers back ---- */

static bool is_untouched(void *argument)
{
    return !((const ferry_comm_t *)argument)->accesses;
}

static bool never(void *argument)
{
    (void)argument;
    return false;
}

bool fy_comm_quiesce_may_unlock(ferry_comm_t *comm, int64_t deadline)
{
    bool untouched = wait_may_unlock(comm, is_untouched, deadline);
    if (comm->quiet_at > fy_uptime_after(comm->core, 0))
        wait_may_unlock(comm, never, comm->quiet_at);
    return untouched;
}

/* Only closing its endpoint makes UCX let go of a buffer. */
static void fail_stuck_links(ferry_comm_t *comm)
{
    for (int peer = 0; peer < comm->size; peer++) {
        if (comm->members[peer].fragments)
            fy_link_fail(comm->members[peer].link, FERRY_ERR_ABORTED,
                         "it stalled in mid-transfer while a communicator was destroyed");
    }
    fy_core_drain(comm->core);
}

ferry_status_t fy_comm_close_may_unlock(ferry_comm_t *comm, fy_text_t *why)
{
    int64_t deadline = fy_uptime_after(comm->core, fy_timeout_under(&fy_terms, comm->core));
    fy_comm_release_streams(comm);
    const fy_window_hooks_t *windows = comm->windows ? comm->requests->window_hooks : NULL;
    if (windows) {
        windows->catch_up_may_unlock(comm);
        windows->revoke_all(comm);
    }
    finish_may_unlock(comm, deadline);
    ferry_status_t status = windows ? windows->close_may_unlock(comm, deadline) : FERRY_OK;
    if (status == FERRY_OK)
        status = unseen_error(comm);
    fy_text_add(why, "%s", ferry_last_error());
    say_goodbye_may_unlock(comm, deadline);
    see_callers_out_may_unlock(comm);
    if (!fy_comm_quiesce_may_unlock(comm, fy_uptime_after(comm->core, COURTESY))) {
        fail_stuck_links(comm);
        fy_comm_quiesce_may_unlock(comm, FY_MAX(deadline, fy_uptime_after(comm->core, COURTESY)));
    }
    if (comm->job_queue) {
        fy_core_leave(comm->core);
        fy_job_queue_close_unlocked(comm);
        fy_lock(comm->core);
    }
    fy_comm_remove(comm);
    return status;
}
