/* The public calls that wait for transfers, or give them up. */
#include "comm/api/check.h"
#include "comm/engine/enqueue.h"
#include "comm/engine/progress.h"
#include "comm/request/handle.h"
#include "comm/request/op_state.h"
#include "comm/request/recall.h"

typedef struct {
    ferry_comm_t *comm;
    const ferry_request_t *requests;
    size_t count;
    size_t at; /* all: the first that is pending; any: the one that has ended */
} waiting_t;

/* A request that another thread has taken counts as ended, and is refused afterwards. */
static bool is_pending(const waiting_t *waiting, size_t i)
{
    const fy_op_t *op = fy_request_op(waiting->comm, waiting->requests[i]);
    return op && !fy_op_ended(op);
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
    for (waiting->at = 0; waiting->at < waiting->count; waiting->at++) {
        if (!waiting->requests[waiting->at].id)
            continue;
        if (!is_pending(waiting, waiting->at))
            return true;
        live = true;
    }
    return !live;
}

static ferry_status_t await(waiting_t *waiting, bool (*done)(void *argument), int64_t timeout_ms)
{
    ferry_comm_t *comm = waiting->comm;
    ferry_status_t status = fy_handles_check(comm, waiting->requests, waiting->count);
    if (status != FERRY_OK)
        return status;
    for (size_t i = 0; !fy_list_empty(&fy_engine_of(comm)->graphs) && i < waiting->count; i++) {
        const fy_op_t *op = fy_request_op(comm, waiting->requests[i]);
        if (op && op->capture)
            return fy_fail(FERRY_ERR_INVALID,
                           "request %zu was captured into a CUDA graph, so only a captured stream "
                           "wait can wait for it",
                           i);
    }
    if (done(waiting))
        return FERRY_OK;
    bool until_ended = timeout_ms == FERRY_FOREVER && done == all_have_ended;
    for (size_t i = 0; i < waiting->count; i++) {
        fy_op_t *op = fy_request_op(comm, waiting->requests[i]);
        if (op)
            fy_op_add_wait(op, FY_HOST_WAITS | (until_ended ? FY_UNTIL_ENDED : 0));
    }
    if (!fy_progress_until_may_unlock(fy_engine_of(comm), done, waiting,
                                      fy_deadline_in(timeout_ms)))
        return FERRY_PENDING;
    return fy_handles_check(comm, waiting->requests, waiting->count);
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
        ferry_status_t outcome = fy_op_retire(fy_request_op(comm, requests[i]),
                                              got ? &got[i] : NULL, status == FERRY_OK);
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
        status = fy_op_retire(waiting.at < count ? fy_request_op(comm, requests[waiting.at]) : NULL,
                              got, true);
    }
    return fy_call_leave(comm, status);
}

ferry_status_t ferry_detach(ferry_comm_t *comm, ferry_request_t request)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    fy_call_enter(comm, __func__);
    ferry_status_t status = fy_handles_check(comm, &request, 1);
    fy_op_t *op = fy_request_op(comm, request);
    if (op && (op->waits & FY_HOST_WAITS))
        fy_core_notify(comm->core);
    if (op)
        fy_op_detach(op);
    return fy_call_leave(comm, status);
}

ferry_status_t ferry_cancel(ferry_comm_t *comm, ferry_request_t request)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    fy_call_enter(comm, __func__);
    ferry_status_t status = fy_handles_check(comm, &request, 1);
    fy_op_t *op = fy_request_op(comm, request);
    if (op && op->is_job)
        status = fy_fail(FERRY_ERR_INVALID, "request is of collectives, which cannot be cancelled");
    else if (op && op->capture)
        status = fy_fail(FERRY_ERR_INVALID,
                         "request is part of a CUDA graph, which cannot be cancelled");
    else if (op && op->state < FY_OP_MATCHED && op->plan.sends)
        fy_send_recall(op);
    else if (op && op->state < FY_OP_MATCHED && op->tag > FY_TAG_ACCESSES)
        fy_op_end(op, FERRY_ERR_CANCELED, NULL);
    return fy_call_leave(comm, status);
}

typedef struct {
    ferry_comm_t *comm;
    uint64_t last;
} flushing_t;

static bool is_flushed(void *argument)
{
    const flushing_t *flushing = argument;
    const fy_list_t *detached = &flushing->comm->detached;
    return fy_list_empty(detached) ||
           FY_OWNER(detached->next, fy_op_t, flush.node)->flush.order > flushing->last;
}

ferry_status_t ferry_flush(ferry_comm_t *comm)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    fy_call_enter(comm, __func__);
    if (comm->windows)
        comm->requests->window_hooks->catch_up_may_unlock(comm);
    flushing_t flushing = {comm, comm->detachments};
    FY_EACH (node, &comm->detached) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, flush.node);
        if (!(op->waits & FY_STREAM_WAITS))
            fy_op_add_wait(op, FY_HOST_WAITS | FY_WITH_DEADLINE | FY_UNTIL_ENDED);
    }
    fy_progress_until_may_unlock(fy_engine_of(comm), is_flushed, &flushing, FY_NEVER);
    ferry_status_t status = comm->closing
                                ? fy_fail(FERRY_ERR_ABORTED, "the communicator was destroyed")
                                : fy_flush_report(comm, flushing.last);
    return fy_call_leave(comm, comm->status != FERRY_OK ? fy_comm_check(comm) : status);
}

ferry_status_t ferry_enqueue_wait(ferry_comm_t *comm, const ferry_request_t *requests, size_t count,
                                  ferry_stream_t stream)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    return fy_enqueue_wait_unlocked(comm, requests, count, stream);
}

ferry_status_t ferry_enqueue_try_wait(ferry_comm_t *comm, const ferry_request_t *requests,
                                      size_t count, ferry_stream_t stream, ferry_status_t *statuses)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (count && !statuses)
        return fy_fail(FERRY_ERR_INVALID, "statuses is NULL, with a count of %zu", count);
    return fy_enqueue_try_wait_unlocked(comm, requests, count, stream, statuses);
}

ferry_status_t ferry_enqueue_flush(ferry_comm_t *comm, ferry_stream_t stream)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    return fy_enqueue_flush_unlocked(comm, stream);
}
