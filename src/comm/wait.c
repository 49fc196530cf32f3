#include "comm/wait.h"

#include "comm/comm.h"
#include "comm/report.h"

#include <inttypes.h>

void fy_call_enter(ferry_comm_t *comm, const char *name)
{
    fy_trace_push(name);
    comm->callers++;
    fy_lock(comm->engine);
}

ferry_status_t fy_call_leave(ferry_comm_t *comm, ferry_status_t status)
{
    fy_engine_t *engine = comm->engine;
    fy_progress_hand_over(engine);
    comm->callers--;
    fy_unlock(engine);
    fy_trace_pop();
    return status;
}

/* ---- Handles ---- */

fy_op_t *fy_request_op(const ferry_comm_t *comm, ferry_request_t request)
{
    fy_op_t *op = fy_op_find(comm->engine, request.id);
    return op && op->comm == comm && op->owner == FY_OWNED_BY_HANDLE ? op : NULL;
}

ferry_status_t fy_requests_check(const ferry_comm_t *comm, const ferry_request_t *requests,
                                 size_t count)
{
    if (count && !requests)
        return fy_fail(FERRY_ERR_INVALID, "requests is NULL, with a count of %zu", count);
    ferry_status_t status = FERRY_OK;
    size_t checked = 0;
    for (; status == FERRY_OK && checked < count; checked++) {
        fy_op_t *op = fy_request_op(comm, requests[checked]);
        if (!op && requests[checked].id)
            status = fy_fail(FERRY_ERR_INVALID,
                             "request %zu is stale: it has been waited for or detached, or belongs "
                             "to another communicator",
                             checked);
        else if (op && op->listed)
            status = fy_fail(FERRY_ERR_INVALID, "request %zu is in the array twice", checked);
        else if (op)
            op->listed = count > 1;
    }
    while (count > 1 && checked-- > 0) {
        fy_op_t *op = fy_request_op(comm, requests[checked]);
        if (op)
            op->listed = false;
    }
    return status;
}

/* `op` is NULL for the all-zero request. `explain` is false if an earlier error takes precedence.
 */
static ferry_status_t retire(fy_op_t *op, ferry_message_t *got, bool explain)
{
    if (!op) {
        if (got)
            *got = (ferry_message_t){.peer = FERRY_NO_PEER, .tag = FERRY_ANY_TAG};
        return FERRY_OK;
    }
    ferry_status_t status = op->status;
    if (got)
        *got = (ferry_message_t){
            .status = status,
            .peer = op->peer,
            .tag = op->tag,
            .bytes = op->length,
            .route = op->route,
        };
    if (status != FERRY_OK && explain)
        fy_report_error(op);
    op->owner = FY_OWNED_BY_NOBODY;
    fy_op_collect(op);
    return status;
}

static bool has_ended(void *op)
{
    return ((const fy_op_t *)op)->status != FERRY_PENDING;
}

ferry_status_t fy_wait_for(fy_op_t *op, ferry_message_t *got)
{
    fy_engine_t *engine = op->engine;
    fy_progress_until(engine, has_ended, op, FY_NEVER);
    fy_progress_hand_over(engine);
    return retire(op, got, true);
}

/* ---- Waiting for requests ---- */

typedef struct {
    ferry_comm_t *comm;
    const ferry_request_t *requests;
    size_t count;
    size_t at;        /* all: the first that is pending; any: the one that has ended */
    uint64_t changes; /* when the requests were last looked at */
} waiting_t;

/* A request that another thread has taken counts as ended, and is refused afterwards. */
static bool is_pending(const waiting_t *waiting, size_t i)
{
    const fy_op_t *op = fy_request_op(waiting->comm, waiting->requests[i]);
    return op && op->status == FERRY_PENDING;
}

static bool all_have_ended(void *argument)
{
    waiting_t *waiting = argument;
    while (waiting->at < waiting->count && !is_pending(waiting, waiting->at))
        waiting->at++;
    return waiting->at == waiting->count;
}

static bool one_has_ended(void *argument)
{
    waiting_t *waiting = argument;
    bool live = false;
    if (waiting->changes == waiting->comm->engine->changes)
        return false;
    waiting->changes = waiting->comm->engine->changes;
    for (waiting->at = 0; waiting->at < waiting->count; waiting->at++) {
        if (!waiting->requests[waiting->at].id)
            continue;
        if (!is_pending(waiting, waiting->at))
            return true;
        live = true;
    }
    return !live;
}

ferry_status_t fy_check_timeout(const ferry_comm_t *comm, int64_t timeout_ms)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    if (timeout_ms < FERRY_FOREVER)
        return fy_fail(FERRY_ERR_INVALID, "timeout_ms %" PRId64 " is negative", timeout_ms);
    return FERRY_OK;
}

int64_t fy_deadline_in(int64_t timeout_ms)
{
    if (timeout_ms <= 0)
        return timeout_ms ? FY_NEVER : 0;
    return fy_after(fy_now(), fy_from_ms(timeout_ms));
}

static ferry_status_t await(waiting_t *waiting, bool (*done)(void *argument), int64_t timeout_ms)
{
    ferry_comm_t *comm = waiting->comm;
    ferry_status_t status = fy_requests_check(comm, waiting->requests, waiting->count);
    if (status != FERRY_OK)
        return status;
    for (size_t i = 0; !fy_list_empty(&comm->engine->graphs) && i < waiting->count; i++) {
        const fy_op_t *op = fy_request_op(comm, waiting->requests[i]);
        if (op && op->graph)
            return fy_fail(FERRY_ERR_INVALID,
                           "request %zu was captured into a CUDA graph, so only a captured stream "
                           "wait can wait for it",
                           i);
    }
    waiting->changes = comm->engine->changes - 1;
    if (done(waiting))
        return FERRY_OK;
    for (size_t i = 0; i < waiting->count; i++) {
        fy_op_t *op = fy_request_op(comm, waiting->requests[i]);
        if (op)
            fy_op_host_waits(op, false);
    }
    if (!fy_progress_until(comm->engine, done, waiting, fy_deadline_in(timeout_ms)))
        return FERRY_PENDING;
    return fy_requests_check(comm, waiting->requests, waiting->count);
}

static ferry_status_t wait_all(const char *name, ferry_comm_t *comm,
                               const ferry_request_t *requests, size_t count, int64_t timeout_ms,
                               ferry_message_t *got)
{
    ferry_status_t status = fy_check_timeout(comm, timeout_ms);
    if (status != FERRY_OK)
        return status;
    fy_call_enter(comm, name);
    waiting_t waiting = {.comm = comm, .requests = requests, .count = count};
    status = await(&waiting, all_have_ended, timeout_ms);
    if (status != FERRY_OK)
        return fy_call_leave(comm, status);
    for (size_t i = 0; i < count; i++) {
        ferry_status_t outcome =
            retire(fy_request_op(comm, requests[i]), got ? &got[i] : NULL, status == FERRY_OK);
        status = status == FERRY_OK ? outcome : status;
    }
    return fy_call_leave(comm, status);
}

ferry_status_t ferry_test(ferry_comm_t *comm, ferry_request_t request, ferry_message_t *got)
{
    return wait_all(__func__, comm, &request, 1, 0, got);
}

ferry_status_t ferry_wait(ferry_comm_t *comm, ferry_request_t request, int64_t timeout_ms,
                          ferry_message_t *got)
{
    return wait_all(__func__, comm, &request, 1, timeout_ms, got);
}

ferry_status_t ferry_wait_all(ferry_comm_t *comm, const ferry_request_t *requests, size_t count,
                              int64_t timeout_ms, ferry_message_t *got)
{
    return wait_all(__func__, comm, requests, count, timeout_ms, got);
}

ferry_status_t ferry_wait_any(ferry_comm_t *comm, const ferry_request_t *requests, size_t count,
                              int64_t timeout_ms, size_t *index, ferry_message_t *got)
{
    ferry_status_t status = fy_check_timeout(comm, timeout_ms);
    if (status != FERRY_OK)
        return status;
    if (!index)
        return fy_fail(FERRY_ERR_INVALID, "index is NULL");
    fy_call_enter(comm, __func__);
    waiting_t waiting = {.comm = comm, .requests = requests, .count = count};
    status = await(&waiting, one_has_ended, timeout_ms);
    if (status == FERRY_OK) {
        *index = waiting.at;
        status = retire(waiting.at < count ? fy_request_op(comm, requests[waiting.at]) : NULL, got,
                        true);
    }
    return fy_call_leave(comm, status);
}

ferry_status_t ferry_detach(ferry_comm_t *comm, ferry_request_t request)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    fy_call_enter(comm, __func__);
    ferry_status_t status = fy_requests_check(comm, &request, 1);
    fy_op_t *op = fy_request_op(comm, request);
    if (op)
        fy_op_detach(op);
    return fy_call_leave(comm, status);
}

ferry_status_t ferry_cancel(ferry_comm_t *comm, ferry_request_t request)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    fy_call_enter(comm, __func__);
    ferry_status_t status = fy_requests_check(comm, &request, 1);
    fy_op_t *op = fy_request_op(comm, request);
    if (op && (op->plan.sends || op->graph)) {
        status = fy_fail(FERRY_ERR_INVALID, "request is %s, which cannot be cancelled",
                         op->graph ? "part of a CUDA graph" : "a send");
    } else if (op && !op->matched) {
        fy_op_end(op, FERRY_ERR_CANCELED, NULL);
        fy_progress_settle(comm->engine);
    }
    return fy_call_leave(comm, status);
}

/* ---- Flush ---- */

typedef struct {
    ferry_comm_t *comm;
    uint64_t last;
} flushing_t;

static bool is_flushed(void *argument)
{
    const flushing_t *flushing = argument;
    const fy_list_t *detached = &flushing->comm->detached;
    return fy_list_empty(detached) ||
           FY_OWNER(detached->next, fy_op_t, flush_node)->flush_order > flushing->last;
}

ferry_status_t fy_flush_report(ferry_comm_t *comm, uint64_t last)
{
    ferry_status_t status = FERRY_OK;
    FY_EACH (node, &comm->unreported) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, flush_node);
        if (op->flush_order > last)
            continue;
        fy_list_remove(node);
        ferry_status_t outcome = retire(op, NULL, status == FERRY_OK);
        status = status == FERRY_OK ? outcome : status;
    }
    return status;
}

ferry_status_t ferry_flush(ferry_comm_t *comm)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    fy_call_enter(comm, __func__);
    flushing_t flushing = {comm, comm->detachments};
    FY_EACH (node, &comm->detached) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, flush_node);
        if (!op->stream_waited)
            fy_op_host_waits(op, true);
    }
    fy_progress_until(comm->engine, is_flushed, &flushing, FY_NEVER);
    ferry_status_t status = comm->closing
                                ? fy_fail(FERRY_ERR_ABORTED, "the communicator was destroyed")
                                : fy_flush_report(comm, flushing.last);
    return fy_call_leave(comm, comm->status != FERRY_OK ? fy_comm_check(comm) : status);
}
