#include "comm/engine/enqueue.h"

#include "comm/engine/graph.h"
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

/* The operations go into stream waits in this order, so that copies share launches and no wait
 * depends on a copy that the peer's wait depends on in turn. */
typedef enum {
    RECEIVES,       /* that need one kernel */
    LARGE_RECEIVES, /* that need several */
    SENDS,          /* that may need one; the last such wait takes the rest too */
    THE_REST,
    GROUPS
} group_t;

enum {
    WAITS_AT_ONCE = 4
};

typedef struct {
    ferry_comm_t *comm;
    fy_stream_t on;
    fy_graph_t *graph; /* if the stream is being captured */
    const fy_wait_kind_t *kind;
    fy_op_t **ops; /* each with a reference */
    size_t count, room;
    size_t placed;           /* the operations before this index */
    size_t searched[GROUPS]; /* none of the others before this index was in the group */
    uint64_t epoch;
    bool contained; /* a verdict follows */
    size_t opened;  /* waits that the stream has yet to be given */
    fy_wait_params_t waits[WAITS_AT_ONCE];
} call_t;

static group_t group_of(const fy_op_t *op, unsigned steps)
{
    if (!steps)
        return THE_REST;
    if (op->plan.sends)
        return SENDS;
    return steps == 1 ? RECEIVES : LARGE_RECEIVES;
}

static void mark_placed(call_t *call, size_t i)
{
    fy_op_t *op = call->ops[i];
    call->ops[i] = call->ops[call->placed];
    call->ops[call->placed++] = op;
}

/* Places up to `room` operations of the group, which then lie side by side. Returns their number.
 */
static size_t place_group(call_t *call, group_t group, size_t room)
{
    size_t first = call->placed;
    size_t i = FY_MAX(call->searched[group], first);
    for (; i < call->count; i++) {
        const fy_op_t *op = call->ops[i];
        group_t its = group_of(op, fy_wait_steps_for(op, call->on.device));
        /* A large receive shrinks when a short message matches it. */
        bool belongs = its == group || (its == RECEIVES && group == LARGE_RECEIVES);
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
static size_t place(call_t *call)
{
    size_t count = 0;
    if (call->kind->polls) {
        for (group_t group = RECEIVES; group < GROUPS; group++)
            count += place_group(call, group, FY_POLL_ENTRIES - count);
        return count;
    }
    if ((count = place_group(call, RECEIVES, FY_MAILBOX_DESCS)) ||
        (count = place_group(call, LARGE_RECEIVES, 1)))
        return count;
    count = place_group(call, SENDS, FY_MAILBOX_DESCS);
    if (call->searched[SENDS] == call->count)
        count += place_group(call, THE_REST, SIZE_MAX);
    return count;
}

/* Each search goes on where it stopped, so that many waits cost no more than one. It starts afresh
 * for those that have changed their group since, while the lock was dropped. */
static size_t place_next(call_t *call)
{
    size_t count = place(call);
    if (count)
        return count;
    memset(call->searched, 0, sizeof call->searched);
    return place(call);
}

static ferry_status_t take_slot_may_unlock(call_t *call, fy_slot_t **slot)
{
    if ((*slot = fy_slot_try(call->on.device, FY_SLOT_MAILBOX)))
        return FERRY_OK;
    fy_unlock(call->comm->core);
    ferry_status_t status = fy_slot_take(call->on.device, FY_SLOT_MAILBOX, slot);
    fy_lock(call->comm->core);
    return status;
}

static void fail_to_enqueue(call_t *call, ferry_status_t status)
{
    fy_comm_fail(call->comm, status, "a stream wait could not be enqueued: %s", ferry_last_error());
}

static void open_wait(call_t *call, fy_wait_t *wait)
{
    call->waits[call->opened++] =
        call->graph ? fy_graph_add_wait(call->graph, wait) : fy_wait_open(wait);
}

static ferry_status_t add_wait_may_unlock(call_t *call)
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
static ferry_status_t leave_and_enqueue(call_t *call, ferry_status_t status)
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

static void enqueue_may_unlock(call_t *call)
{
    leave_and_enqueue(call, FERRY_OK); /* a failure is the communicator's */
    fy_lock(call->comm->core);
}

static bool all_have_ended(void *argument)
{
    call_t *call = argument;
    while (call->placed < call->count && fy_op_ended(call->ops[call->placed]))
        call->placed++;
    return call->placed == call->count;
}

static ferry_status_t wait_on_host_may_unlock(call_t *call)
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

static void add_throttle_may_unlock(call_t *call)
{
    fy_unlock(call->comm->core);
    ferry_status_t status = fy_graph_throttle_unlocked(call->graph, &call->on);
    fy_lock(call->comm->core);
    if (status != FERRY_OK)
        fail_to_enqueue(call, status);
}

/* Sets aside the sends whose puts are on the stream, and chooses how it waits for the others. */
static void choose_kind_may_unlock(call_t *call)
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

/* The last waits are left for `finish`, so that the usual call takes the lock only once. */
static void wait_on_stream_may_unlock(call_t *call)
{
    bool lends = false;
    choose_kind_may_unlock(call);
    while (call->comm->status == FERRY_OK && !all_have_ended(call)) {
        if (call->opened == WAITS_AT_ONCE)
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
static void follow_jobs_may_unlock(call_t *call)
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

static ferry_status_t wait_may_unlock(call_t *call)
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

static ferry_status_t add(call_t *call, fy_op_t *op)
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

/* On success it takes the lock. A default stream needs a context, which a new thread takes from the
 * GPU that is in use. */
static ferry_status_t begin(call_t *call, ferry_stream_t stream, const char *name)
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

/* Releases the lock. */
static ferry_status_t finish(call_t *call, ferry_status_t status)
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

static ferry_status_t add_requests(call_t *call, const ferry_request_t *requests, size_t count)
{
    ferry_status_t status = fy_handles_check(call->comm, requests, count);
    for (size_t i = 0; status == FERRY_OK && i < count; i++) {
        fy_op_t *op = fy_request_op(call->comm, requests[i]);
        if (op)
            status = add(call, op);
    }
    return status;
}

ferry_status_t fy_enqueue_wait_unlocked(ferry_comm_t *comm, const ferry_request_t *requests,
                                        size_t count, ferry_stream_t stream)
{
    call_t call = {.comm = comm};
    ferry_status_t status = begin(&call, stream, "ferry_enqueue_wait");
    if (status != FERRY_OK)
        return status;
    status = add_requests(&call, requests, count);
    return finish(&call, status == FERRY_OK ? wait_may_unlock(&call) : status);
}

/* ---- Waits that report ---- */

static ferry_status_t check_statuses_unlocked(const call_t *call, ferry_status_t *statuses,
                                              size_t count)
{
    fy_device_t *device = call->on.device;
    fy_buffer_t buffer = {.data = (char *)statuses, .bytes = count * sizeof *statuses};
    ferry_memory_info_t host = {0};
    if (fy_buffer_locate_unlocked(&buffer, true, device, NULL) != FERRY_OK)
        return fy_fail(FERRY_ERR_INVALID, "statuses: %s", ferry_last_error());
    const fy_device_t *owner = buffer.memory.device;
    bool by_host = !device || device->kind == FERRY_DEVICE_CPU;
    if (!owner && !by_host)
        fy_gpus_locate(buffer.data, buffer.bytes, &host);
    if (!count || owner == device || host.kind == FERRY_MEMORY_PINNED ||
        (by_host && (!owner || owner->kind == FERRY_DEVICE_CPU)))
        return FERRY_OK;
    return fy_fail(FERRY_ERR_INVALID, "statuses is not in %s",
                   by_host ? "host memory" : "pinned memory, or in that of the stream's GPU");
}

/* Lists the operations by request, with NULL for those that cannot fail. */
static ferry_status_t list_in_order(const call_t *call, const ferry_request_t *requests,
                                    size_t count, fy_op_t **ops)
{
    for (size_t i = 0; i < count; i++) {
        fy_op_t *op = fy_request_op(call->comm, requests[i]);
        if (op && op->is_job)
            return fy_fail(FERRY_ERR_INVALID,
                           "request %zu is of collectives, which cannot fail alone", i);
        ops[i] = op && op->peer != FERRY_NO_PEER ? op : NULL;
    }
    return FERRY_OK;
}

static bool never(void *argument)
{
    (void)argument;
    return false;
}

/* Where the host does all waiting, no verdict may hold its stream. */
static void await_buffers_may_unlock(call_t *call)
{
    fy_hold_t hold = {0};
    for (size_t i = 0; i < call->count; i++) {
        while (!fy_verdict_is_due(call->ops[i], &hold))
            fy_progress_until_may_unlock(fy_engine_of(call->comm), never, NULL, fy_now() + FY_MS);
    }
}

static ferry_status_t add_verdict_may_unlock(call_t *call, fy_op_t *const *ops, size_t count,
                                             ferry_status_t *statuses)
{
    fy_slot_t *slot;
    if (call->opened == WAITS_AT_ONCE || call->graph)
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

static ferry_status_t report_may_unlock(call_t *call, fy_op_t *const *ops, size_t count,
                                        ferry_status_t *statuses)
{
    ferry_comm_t *comm = call->comm;
    if (fy_host_must_wait(comm->requests, call->on.device))
        await_buffers_may_unlock(call);
    for (size_t i = 0; !call->on.device && i < count; i++)
        statuses[i] = ops[i] ? ops[i]->status : FERRY_OK;
    for (size_t at = 0; call->on.device && at < count && comm->status == FERRY_OK;
         at += FY_VERDICT_STATUSES) {
        ferry_status_t status = add_verdict_may_unlock(
            call, ops + at, FY_MIN(count - at, FY_VERDICT_STATUSES), statuses + at);
        if (status != FERRY_OK)
            fail_to_enqueue(call, status);
    }
    /* If they are detached, a flush of this stream must not wait again, and spread a failure. */
    for (size_t i = 0; i < call->count; i++) {
        if (call->ops[i]->stream.key == fy_stream_key(&call->on))
            call->ops[i]->stream.waited_in = FY_EPOCH_PAST;
    }
    return fy_comm_check(comm);
}

ferry_status_t fy_enqueue_try_wait_unlocked(ferry_comm_t *comm, const ferry_request_t *requests,
                                            size_t count, ferry_stream_t stream,
                                            ferry_status_t *statuses)
{
    call_t call = {.comm = comm, .contained = true};
    fy_op_t **ops = calloc(FY_MAX(count, 1), sizeof(fy_op_t *));
    if (!ops)
        return fy_fail_memory("a stream wait");
    ferry_status_t status = begin(&call, stream, "ferry_enqueue_try_wait");
    if (status != FERRY_OK) {
        free(ops);
        return status;
    }
    fy_unlock(comm->core);
    status = check_statuses_unlocked(&call, statuses, count);
    fy_lock(comm->core);
    if (status == FERRY_OK)
        status = add_requests(&call, requests, count);
    if (status == FERRY_OK)
        status = list_in_order(&call, requests, count, ops);
    if (status == FERRY_OK)
        status = wait_may_unlock(&call);
    if (status == FERRY_OK)
        status = report_may_unlock(&call, ops, count, statuses);
    free(ops);
    return finish(&call, status);
}

/* ---- Flushes ---- */

/* Another thread may be in the middle of a call on this stream. Its post is not on the stream
 * until its epoch is over, and neither is its wait. */
static bool awaits_flush(call_t *call, const fy_op_t *op)
{
    fy_epochs_t *epochs = &call->comm->core->epochs;
    return op->stream.key == fy_stream_key(&call->on) &&
           fy_epoch_is_over(epochs, op->stream.posted_in) &&
           (!op->stream.waited_in || !fy_epoch_is_over(epochs, op->stream.waited_in));
}

/* Adds the operations that this stream has yet to wait for. `link` is the offset of the node by
 * which they are on the list. */
static ferry_status_t gather(call_t *call, fy_list_t *list, size_t link)
{
    ferry_status_t status = FERRY_OK;
    for (fy_list_t *node = list->next; node != list && status == FERRY_OK; node = node->next) {
        fy_op_t *op = (fy_op_t *)(void *)((char *)node - link);
        if (awaits_flush(call, op))
            status = add(call, op);
    }
    return status;
}

/* Unless another call is still enqueuing, the stream has the wait of all that was flushed. Going
 * through those again would slow a host down the further it runs ahead. */
static ferry_status_t gather_all(call_t *call)
{
    ferry_comm_t *comm = call->comm;
    if (call->graph)
        return gather(call, &fy_graph_capture(call->graph)->detached,
                      offsetof(fy_op_t, flush.node));
    ferry_status_t status = gather(call, &comm->unreported, offsetof(fy_op_t, flush.node));
    if (status != FERRY_OK)
        return status;
    if (comm->core->enqueuing || !fy_stream_key(&call->on))
        return gather(call, &comm->detached, offsetof(fy_op_t, flush.node));
    return gather(call, fy_table_bucket(&comm->unflushed, fy_stream_key(&call->on), 0),
                  offsetof(fy_op_t, flush.unflushed.node));
}

ferry_status_t fy_enqueue_flush_unlocked(ferry_comm_t *comm, ferry_stream_t stream)
{
    call_t call = {.comm = comm};
    ferry_status_t status = begin(&call, stream, "ferry_enqueue_flush");
    if (status != FERRY_OK)
        return status;
    status = gather_all(&call);
    if (status != FERRY_OK)
        return finish(&call, status);
    call.epoch = fy_epoch_begin(&comm->core->epochs);
    status = wait_may_unlock(&call);
    for (size_t i = 0; status == FERRY_OK && i < call.count; i++) {
        call.ops[i]->stream.waited_in = call.epoch;
        fy_table_remove(&comm->unflushed, &call.ops[i]->flush.unflushed);
    }
    return finish(&call, status);
}
