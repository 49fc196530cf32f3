#include "comm/window/task.h"

#include "comm/engine/job_queue.h"
#include "comm/engine/progress.h"
#include "comm/engine/replay.h"
#include "comm/request/handle.h"
#include "comm/request/op_state.h"
#include "device/flag.h"

#include <stdlib.h>

/* Beyond the deadline, for a host that never answers a failed task. */
#define HOST_PATIENCE (10 * FY_SECOND)

static void free_state(fy_shared_t *shared)
{
    fy_task_state_t *state = FY_OWNER(shared, fy_task_state_t, shared);
    if (state->watch.slot)
        fy_slot_give(state->watch.slot);
    if (state->tally)
        fy_pad_give(state->tally);
    if (state->host_runs)
        fy_pool_give(state->host_runs);
    if (state->device_runs)
        fy_pool_give(state->device_runs);
    free(state);
}

ferry_status_t fy_task_state_create(fy_task_state_t **state)
{
    if (!(*state = malloc(sizeof **state)))
        return fy_fail_memory("an access");
    **state = (fy_task_state_t){.shared = {1, free_state}};
    return FERRY_OK;
}

/* ---- Its operation ---- */

/* Without a task it only marks a place in its stream. */
static void end_with_outcome(fy_op_t *op)
{
    const fy_rma_desc_t *desc = fy_rma_desc_of(op);
    unsigned outcome = FERRY_IMPL_DONE;
    const char *why;
    if (desc->shared) {
        const fy_task_state_t *state = FY_OWNER(desc->shared, fy_task_state_t, shared);
        outcome = fy_flag_read(&state->watch.slot->mailbox->arrived) - state->base - 1;
    }
    ferry_status_t status = fy_outcome_judge(op->comm, desc->peer, outcome, &why);
    op->reported = status == FERRY_OK ? FERRY_ROUTE_IPC : FERRY_ROUTE_AUTO;
    fy_rma_op_end(op, status, why);
}

static void advance(fy_op_t *op)
{
    if (op->ready)
        end_with_outcome(op);
}

static const char *describe(const fy_op_t *op)
{
    (void)op;
    return "its stream has yet to finish it";
}

/* The peer may leave as soon as it has the signal, so only the task can tell whether it failed. */
static const fy_route_t table = {
    .start_send = fy_rma_op_start,
    .advance = advance,
    .abort = fy_rma_op_abort,
    .release = fy_rma_op_release,
    .describe = describe,
    .name = fy_rma_op_name,
};

static ferry_status_t post_mark_unlocked(const fy_access_t *access)
{
    fy_plan_t plan;
    fy_rma_op_plan(&plan, &access->desc, &table, access->comm->rank, fy_access_tag(access));
    return fy_access_post_unlocked(access, &plan, 1, 0);
}

/* A wait counts as a park, and a copy as an access to the program's buffer. */
static void count(fy_op_t *op, int change)
{
    if (fy_rma_desc_of(op)->opcode == FY_RMA_WAIT)
        fy_parks += change;
    else
        fy_op_count_access(op, change);
}

/* What a task that has been given up may yet use is never given back. */
static void on_flag(fy_watch_t *watch, bool reached)
{
    fy_task_state_t *state = FY_OWNER(watch, fy_task_state_t, watch);
    fy_op_t *op = state->op;
    count(op, -1);
    if (!reached) {
        watch->slot->owed = watch->flag;
        watch->slot->owed_value = watch->value;
        state->tally = NULL;
        state->host_runs = state->device_runs = NULL;
    }
    if (!fy_op_ended(op) && reached)
        end_with_outcome(op);
    else if (!fy_op_ended(op))
        fy_rma_op_end(op, FERRY_ERR_DEVICE, "its stream will not run it");
    fy_op_unref(op);
}

/* ---- Launching ---- */

static ferry_status_t launch_unlocked(const fy_stream_t *on, const fy_window_task_t *task,
                                      const fy_copy_desc_t *upload)
{
    const fy_device_ops_t *ops = on->device->ops;
    ferry_status_t status = FERRY_OK;
    if (task->kind == FY_TASK_WAIT && !on->capture)
        fy_parks_await_admission();
    if (upload->bytes)
        status = ops->run(on->device, on->handle, upload, 1,
                          (fy_grid_hint_t){.largest = upload->bytes}, (fy_flag_value_t){0});
    return status == FERRY_OK ? ops->run_window(on->device, on->handle, task) : status;
}

static ferry_status_t take_flag(const fy_stream_t *on, fy_window_task_t *task,
                                fy_task_state_t *state)
{
    ferry_status_t status = fy_slot_take(on->device, FY_SLOT_FLAG, &state->watch.slot);
    if (status != FERRY_OK)
        return status;
    fy_slot_t *slot = state->watch.slot;
    task->flag = &slot->mailbox->arrived;
    task->base = state->base = slot->issued;
    slot->issued += FY_OUTCOMES;
    return FERRY_OK;
}

/* Where the stream waits, a replay needs no host unless it fails. */
static ferry_status_t capture_unlocked(const fy_access_t *access, fy_window_task_t *task,
                                       fy_task_state_t *state, const fy_copy_desc_t *upload)
{
    task->quiet = task->hold_ns;
    task->flag = &FY_OWNER(task->view.pair, fy_host_pad_t, status)->flag;
    ferry_status_t status = task->quiet ? FERRY_OK : take_flag(&access->on, task, state);
    if (status == FERRY_OK && (state->watch.slot || state->tally || state->host_runs)) {
        status = fy_capture_follow(&access->on, fy_shared_drop, &state->shared);
        state->shared.holders += status == FERRY_OK;
    }
    if (status == FERRY_OK)
        status = launch_unlocked(&access->on, task, upload);
    return status == FERRY_OK && !task->quiet ? post_mark_unlocked(access) : status;
}

static void follow(const fy_access_t *access, const fy_window_task_t *task, fy_task_state_t *state)
{
    fy_core_t *core = access->comm->core;
    fy_op_t *op = state->op;
    fy_op_ref(op);
    count(op, 1);
    op->waits = task->hold_ns ? FY_STREAM_WAITS : 0;
    op->stream.key = access->stream.kind == FERRY_STREAM_NONE ? 0 : fy_stream_key(&access->on);
    op->stream.posted_in = fy_epoch_begin(&core->epochs);
    op->stream.waited_in = task->hold_ns ? FY_EPOCH_PAST : 0;
    state->watch.stream = access->on.handle;
    state->watch.fire = on_flag;
    fy_watch_add(&core->watches, &state->watch, task->flag, task->base + 1, false);
}

static ferry_status_t start_unlocked(const fy_access_t *access, fy_window_task_t *task,
                                     fy_task_state_t *state, const fy_copy_desc_t *upload)
{
    ferry_comm_t *comm = access->comm;
    fy_core_t *core = comm->core;
    bool host_waits = access->form == FY_POST_HOST_WAITS;
    ferry_status_t status = take_flag(&access->on, task, state);
    if (status != FERRY_OK)
        return status;
    fy_lock(core);
    status = fy_rma_op_create(comm, &access->desc, &table, comm->rank, &state->op);
    if (status != FERRY_OK) {
        fy_unlock(core);
        return status;
    }
    follow(access, task, state);
    fy_op_t *op = state->op;
    uint64_t epoch = op->stream.posted_in;
    if (!host_waits) {
        fy_access_conclude_may_unlock(access, op);
        fy_progress_note_call(fy_engine_of(comm), task->hold_ns);
        fy_core_hand_over(core);
    }
    core->enqueuing++;
    fy_unlock(core);
    status = launch_unlocked(&access->on, task, upload);
    fy_epoch_end_unlocked(&core->epochs, epoch);
    core->enqueuing--;
    if (status == FERRY_OK && !host_waits)
        return status;
    fy_lock(core);
    if (status != FERRY_OK) {
        fy_comm_fail(comm, status, "an access could not be enqueued: %s", ferry_last_error());
        fy_core_drain(core);
        if (fy_list_linked(&state->watch.queue_node))
            fy_watch_abandon(&state->watch);
    }
    if (host_waits)
        status = fy_access_conclude_may_unlock(access, op);
    fy_core_leave(core);
    return status;
}

ferry_status_t fy_task_run_unlocked(fy_access_t *access, fy_window_task_t *task,
                                    fy_task_state_t *state)
{
    fy_copy_desc_t upload = {0};
    if (task->runs)
        upload = (fy_copy_desc_t){.to = state->device_runs->data,
                                  .from = state->host_runs->data,
                                  .bytes = (task->run_count * sizeof(fy_run_t) + 15) / 16 * 16};
    task->amount = access->desc.amount;
    if (access->form == FY_POST_STREAM_WAITS)
        task->hold_ns = access->comm->core->settings.hold_streams
                            ? UINT64_MAX
                            : task->view.timeout_ns + HOST_PATIENCE;
    access->desc.shared = &state->shared;
    if (task->kind == FY_TASK_WAIT && !access->on.capture && fy_jobs_need_hurry())
        fy_jobs_hurry_unlocked();
    ferry_status_t status = access->on.capture ? capture_unlocked(access, task, state, &upload)
                                               : start_unlocked(access, task, state, &upload);
    fy_shared_drop(&state->shared);
    return status;
}

/* ---- Receives that may yet go bad ---- */

enum {
    UNAWAITED = 1,
    AWAITED = 2
};

/* A stream passes a pull before the host has checked that the sender stood by its buffer. */
static unsigned find_pulls(const fy_list_t *ops, uint64_t verified)
{
    unsigned found = 0;
    for (const fy_list_t *node = ops->prev; node != ops && found < AWAITED; node = node->prev) {
        const fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        if (op->match.order <= verified)
            break;
        if (!op->plan.sends && (op->plan.buffer.ctx || op->is_job))
            found |= op->waits & FY_STREAM_WAITS ? AWAITED : UNAWAITED;
    }
    return found;
}

ferry_status_t fy_task_guard_unlocked(const fy_access_t *access)
{
    ferry_comm_t *comm = access->comm;
    fy_lock(comm->core);
    uint64_t *verified = &comm->windows->verified;
    unsigned found = find_pulls(&comm->ops, *verified);
    FY_EACH (node, &fy_engine_of(comm)->graphs) {
        const fy_graph_t *graph = FY_OWNER(node, fy_graph_t, node);
        found |= graph->comm == comm ? find_pulls(&graph->capture.ops, *verified) : 0;
    }
    *verified = found ? *verified : comm->posts;
    fy_unlock(comm->core);
    if (found < AWAITED)
        return FERRY_OK;
    fy_access_t mark = *access;
    mark.form = FY_POST_STREAM_WAITS;
    return post_mark_unlocked(&mark);
}
