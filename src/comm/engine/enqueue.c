#include "comm/engine/enqueue.h"

#include "comm/engine/enqueue_call.h"
#include "comm/engine/job_op.h"
#include "comm/engine/job_queue.h"
#include "comm/engine/progress.h"
#include "comm/memory/device_ctx.h"
#include "comm/request/handle.h"
#include "comm/request/op_state.h"
#include "comm/request/report.h"
#include "comm/stream/grant.h"
#include "comm/stream/put.h"
#include "comm/stream/reuse.h"
#include "comm/stream/verdict.h"

#include <stdlib.h>
#include <string.h>

static fy_group_t group_of(const fy_op_t *op, unsigned steps)
{
    if (!steps)
        return FY_THE_REST;
    if (op->plan.sends)
        return FY_SENDS;
    return steps == 1 ? FY_RECEIVES : FY_LARGE_RECEIVES;
}

static void mark_placed(fy_enqueue_t *call, size_t i)
{
    fy_op_t *op = call->ops[i];
    call->ops[i] = call->ops[call->placed];
    call->ops[call->placed++] = op;
}

/* Places up to `room` operations of the group, which then lie side by side. Returns their number.
 */
static size_t place_group(fy_enqueue_t *call, fy_group_t group, size_t room)
{
    size_t first = call->placed;
    size_t i = FY_MAX(call->searched[group], first);
    for (; i < call->count; i++) {
        const fy_op_t *op = call->ops[i];
        fy_group_t its = group_of(op, fy_wait_steps_for(op, call->on.device));
        /* A large receive shrinks when a short message matches it. */
        bool belongs = its == group || (its == FY_RECEIVES && group == FY_LARGE_RECEIVES);
        if (fy_op_ended(op) || !belongs)
            continue;
        if (call->placed - first == room)
            break;
        mark_placed(call, i);
    }
    call->searched[group] = i;
    return call->placed - first;
}

/* Places the operations of one wait, and returns their number. */
static size_t place(fy_enqueue_t *call)
{
    size_t count = 0;
    if (call->kind->polls) {
        for (fy_group_t group = FY_RECEIVES; group < FY_GROUPS; group++)
            count += place_group(call, group, FY_POLL_ENTRIES - count);
        return count;
    }
    if ((count = place_group(call, FY_RECEIVES, FY_MAILBOX_DESCS)) ||
        (count = place_group(call, FY_LARGE_RECEIVES, 1)))
        return count;
    count = place_group(call, FY_SENDS, FY_MAILBOX_DESCS);
    if (call->searched[FY_SENDS] == call->count)
        count += place_group(call, FY_THE_REST, SIZE_MAX);
    return count;
}

/* Each search goes on where it stopped, so that many waits cost no more than one. It starts afresh
 * for those that have changed their group since, while the lock was dropped. */
static size_t place_next(fy_enqueue_t *call)
{
    size_t count = place(call);
    if (count)
        return count;
    memset(call->searched, 0, sizeof call->searched);
    return place(call);
}

static ferry_status_t take_slot_may_unlock(fy_enqueue_t *call, fy_slot_t **slot)
{
    if ((*slot = fy_slot_try(call->on.device, FY_SLOT_MAILBOX)))
        return FERRY_OK;
    fy_unlock(call->comm->core);
    ferry_status_t status = fy_slot_take(call->on.device, FY_SLOT_MAILBOX, slot);
    fy_lock(call->comm->core);
    return status;
}

static void fail_to_enqueue(fy_enqueue_t *call, ferry_status_t status)
{
    fy_comm_fail(call->comm, status, "a stream wait could not be enqueued: %s", ferry_last_error());
}

static void open_wait(fy_enqueue_t *call, fy_wait_t *wait)
{
    call->waits[call->opened++] =
        call->graph ? fy_graph_add_wait(call->graph, wait) : fy_wait_open(wait);
}

static ferry_status_t add_wait_may_unlock(fy_enqueue_t *call)
{
    fy_slot_t *slot;
    ferry_status_t status = take_slot_may_unlock(call, &slot);
    if (status != FERRY_OK)
        return status;
    size_t count = place_next(call);
    if (count && call->graph)
        status = fy_graph_reserve(call->graph, 1);
    if (!count || status != FERRY_OK) {
        fy_slot_give(slot);
        return status;
    }
    fy_wait_t *wait = fy_wait_on_slot(call->comm->core, call->kind, slot, &call->on, count);
    if (!wait)
        return fy_fail_memory("a stream wait");
    for (size_t i = call->placed - count; i < call->placed; i++)
        fy_wait_add(wait, call->ops[i], fy_wait_steps_for(call->ops[i], call->on.device));
    open_wait(call, wait);
    return FERRY_OK;
}

/* Releases the lock, and gives the stream the waits that have been opened. */
static ferry_status_t leave_and_enqueue(fy_enqueue_t *call, ferry_status_t status)
{
    fy_core_t *core = call->comm->core;
    core->enqueuing++;
    fy_core_leave(core);
    for (size_t i = 0; i < call->opened; i++) {
        ferry_status_t enqueued = fy_wait_enqueue_unlocked(&call->waits[i], call->comm);
        status = status == FERRY_OK ? enqueued : status;
    }
    call->opened = 0;
    core->enqueuing--;
    return status;
}

static void enqueue_may_unlock(fy_enqueue_t *call)
{
    leave_and_enqueue(call, FERRY_OK); /* a failure is the communicator's */
    fy_lock(call->comm->core);
}

static bool all_have_ended(void *argument)
{
    fy_enqueue_t *call = argument;
    while (call->placed < call->count && fy_op_ended(call->ops[call->placed]))
        call->placed++;
    return call->placed == call->count;
}

static ferry_status_t wait_on_host_may_unlock(fy_enqueue_t *call)
{
    for (size_t i = 0; i < call->count; i++)
        fy_op_add_wait(call->ops[i], FY_HOST_WAITS | FY_WITH_DEADLINE | FY_UNTIL_ENDED);
    fy_progress_until_may_unlock(fy_engine_of(call->comm), all_have_ended, call, FY_NEVER);
    if (call->comm->closing)
        return fy_fail(FERRY_ERR_ABORTED, "the communicator was destroyed");
    for (size_t i = 0; !call->contained && i < call->count; i++) {
        const fy_op_t *op = call->ops[i];
        if (op->status != FERRY_OK && op->status != FERRY_ERR_CANCELED)
            return fy_report_error(op);
    }
    return FERRY_OK;
}

static void add_throttle_may_unlock(fy_enqueue_t *call)
{
    fy_unlock(call->comm->core);
    ferry_status_t status = fy_graph_throttle_unlocked(call->graph, &call->on);
    fy_lock(call->comm->core);
    if (status != FERRY_OK)
        fail_to_enqueue(call, status);
}

/* Sets aside the sends whose puts are on the stream, and chooses how it waits for the others. */
static void choose_kind_may_unlock(fy_enqueue_t *call)
{
    size_t bytes = 0;
    for (size_t i = 0; i < call->count; i++) {
        const fy_op_t *op = call->ops[i];
        if (fy_put_precedes(op, fy_stream_key(&call->on)))
            mark_placed(call, i);
        else if (fy_wait_steps_for(op, call->on.device))
            bytes += fy_wait_bytes_for(op);
    }
    call->kind = fy_wait_kind_for(call->comm, call->on.device, bytes);
    if (call->graph && !all_have_ended(call))
        add_throttle_may_unlock(call);
}

/* The last waits are left for fy_enqueue_finish, so that the usual call takes the lock only once.
 */
static void wait_on_stream_may_unlock(fy_enqueue_t *call)
{
    bool lends = false;
    choose_kind_may_unlock(call);
    while (call->comm->status == FERRY_OK && !all_have_ended(call)) {
        if (call->opened == FY_WAITS_AT_ONCE)
            enqueue_may_unlock(call);
        ferry_status_t status = add_wait_may_unlock(call);
        if (status != FERRY_OK)
            fail_to_enqueue(call, status);
    }
    /* A transfer that has failed alone may leave its block in use, and the stream goes on. */
    for (size_t i = 0; !call->contained && i < call->count; i++)
        lends |= fy_block_can_lend(&call->ops[i]->plan.buffer);
    if (!lends)
        return;
    enqueue_may_unlock(call);
    for (size_t i = 0; i < call->count; i++)
        fy_block_lend(call->ops[i], &call->on);
}

/* Jobs go on their streams before this one parks, and it waits for its own without a park. */
static void follow_jobs_may_unlock(fy_enqueue_t *call)
{
    fy_core_t *core = call->comm->core;
    if (!call->graph && fy_jobs_need_hurry()) {
        fy_core_leave(core);
        fy_jobs_hurry_unlocked();
        fy_lock(core);
    }
    for (size_t i = 0; i < call->count; i++) {
        if (!fy_job_op_is_fenced(call->ops[i], &call->on))
            continue;
        fy_job_op_await_may_unlock(call->ops[i], &call->on);
        mark_placed(call, i);
    }
}

ferry_status_t fy_enqueue_wait_may_unlock(fy_enqueue_t *call)
{
    ferry_comm_t *comm = call->comm;
    const fy_capture_t *capture = fy_graph_capture(call->graph);
    for (size_t i = 0; i < call->count; i++) {
        const fy_op_t *op = call->ops[i];
        if (op->capture != capture && (op->peer != FERRY_NO_PEER || op->is_job))
            return fy_fail(FERRY_ERR_INVALID, "a request and its stream wait must be captured into "
                                              "the same CUDA graph, or neither be captured");
    }
    bool on_host = fy_host_must_wait(comm->requests, call->on.device);
    if (!on_host && call->count)
        follow_jobs_may_unlock(call);
    ferry_status_t status = fy_comm_check(comm);
    if (status != FERRY_OK)
        return status;
    for (size_t i = 0; call->on.device && i < call->count; i++)
        fy_op_add_wait(call->ops[i],
                       FY_STREAM_WAITS | FY_WITH_DEADLINE | (call->contained ? FY_CONTAINED : 0));
    fy_core_drain(comm->core);
    if (on_host)
        status = wait_on_host_may_unlock(call);
    else
        wait_on_stream_may_unlock(call);
    fy_core_drain(comm->core);
    return comm->status != FERRY_OK ? fy_comm_check(comm) : status;
}

static ferry_status_t add_verdict_may_unlock(fy_enqueue_t *call, fy_op_t *const *ops, size_t count,
                                             ferry_status_t *statuses)
{
    fy_slot_t *slot;
    if (call->opened == FY_WAITS_AT_ONCE || call->graph)
        enqueue_may_unlock(call);
    if (call->graph)
        add_throttle_may_unlock(call);
    ferry_status_t status = take_slot_may_unlock(call, &slot);
    if (status != FERRY_OK)
        return status;
    if (call->graph && (status = fy_graph_reserve(call->graph, 1)) != FERRY_OK) {
        fy_slot_give(slot);
        return status;
    }
    fy_wait_t *wait = fy_wait_on_slot(call->comm->core, &fy_wait_reports, slot, &call->on, count);
    if (!wait)
        return fy_fail_memory("a stream wait");
    fy_verdict_fill(wait, ops, count, statuses);
    open_wait(call, wait);
    return FERRY_OK;
}

void fy_enqueue_verdict_may_unlock(fy_enqueue_t *call, fy_op_t *const *ops, size_t count,
                                   ferry_status_t *statuses)
{
    ferry_status_t status = add_verdict_may_unlock(call, ops, count, statuses);
    if (status != FERRY_OK)
        fail_to_enqueue(call, status);
}

ferry_status_t fy_enqueue_add(fy_enqueue_t *call, fy_op_t *op)
{
    if (call->count == call->room) {
        size_t room = FY_MAX(2 * call->room, FY_MAILBOX_DESCS);
        fy_op_t **ops = realloc(call->ops, room * sizeof(fy_op_t *));
        if (!ops)
            return fy_fail_memory("a stream wait");
        call->ops = ops;
        call->room = room;
    }
    fy_op_ref(op);
    call->ops[call->count++] = op;
    return FERRY_OK;
}

/* A default stream needs a context, which a new thread takes from the GPU that is in use. */
ferry_status_t fy_enqueue_begin(fy_enqueue_t *call, ferry_stream_t stream, const char *name)
{
    fy_buffers_t *buffers = call->comm->requests->buffers;
    fy_device_ctx_t *ctx;
    ferry_status_t status = fy_stream_resolve(stream, fy_only_gpu_unlocked(buffers), &call->on);
    if (status == FERRY_OK && call->on.device)
        status = fy_device_ctx_get_unlocked(buffers, call->on.device, &ctx);
    if (status == FERRY_OK && call->on.capture)
        status = fy_graph_get_unlocked(call->comm, &call->on, &call->graph);
    if (status == FERRY_OK)
        fy_call_enter(call->comm, name);
    return status;
}

ferry_status_t fy_enqueue_finish(fy_enqueue_t *call, ferry_status_t status)
{
    while (call->count > 0)
        fy_op_unref(call->ops[--call->count]);
    status = leave_and_enqueue(call, status);
    fy_epoch_end_unlocked(&call->comm->core->epochs, call->epoch);
    call->comm->callers--;
    free(call->ops);
    fy_log_flush();
    fy_trace_pop();
    return status;
}

ferry_status_t fy_enqueue_add_requests(fy_enqueue_t *call, const ferry_request_t *requests,
                                       size_t count)
{
    ferry_status_t status = fy_handles_check(call->comm, requests, count);
    for (size_t i = 0; status == FERRY_OK && i < count; i++) {
        fy_op_t *op = fy_request_op(call->comm, requests[i]);
        if (op)
            status = fy_enqueue_add(call, op);
    }
    return status;
}

ferry_status_t fy_enqueue_wait_unlocked(ferry_comm_t *comm, const ferry_request_t *requests,
                                        size_t count, ferry_stream_t stream)
{
    fy_enqueue_t call = {.comm = comm};
    ferry_status_t status = fy_enqueue_begin(&call, stream, "ferry_enqueue_wait");
    if (status != FERRY_OK)
        return status;
    status = fy_enqueue_add_requests(&call, requests, count);
    return fy_enqueue_finish(&call,
                             status == FERRY_OK ? fy_enqueue_wait_may_unlock(&call) : status);
}
