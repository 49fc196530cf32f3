#include "comm/stream/launch.h"

#include "comm/request/op_state.h"
#include "comm/request/timer.h"
#include "comm/stream/copy.h"
#include "comm/stream/release.h"

static void launch_may_unlock(fy_work_t *work)
{
    fy_wait_t *wait = FY_OWNER(work, fy_wait_t, work);
    fy_core_t *core = wait->core;
    fy_wait_params_t params = wait->params;
    fy_op_t *op = wait->entries[0].op;
    if (!wait->running) { /* recalled already */
        fy_wait_retire(wait);
        return;
    }
    fy_watch_add(&core->watches, &wait->watch, &params.launch.mailbox->finished, params.launch.seq,
                 false);
    core->enqueuing++;
    fy_unlock(core);
    ferry_status_t status =
        params.device->ops->run_mailbox(params.device, params.stream, &params.launch, params.hint);
    fy_lock(core);
    core->enqueuing--;
    if (status == FERRY_OK)
        return;
    if (op->comm)
        fy_comm_fail(op->comm, status, "a copy could not be launched: %s", ferry_last_error());
    fy_watch_abandon(&wait->watch);
}

static void allocate_slots_may_unlock(fy_op_t *op)
{
    fy_slot_t *slot;
    fy_unlock(op->requests->core);
    ferry_status_t status = fy_slot_take(op->plan.buffer.memory.device, FY_SLOT_MAILBOX, &slot);
    fy_lock(op->requests->core);
    if (status == FERRY_OK)
        fy_slot_give(slot);
    else if (!fy_op_ended(op))
        fy_link_fail(op->link, status, "a copy could not be launched: %s", ferry_last_error());
}

static void launch(fy_op_t *op, size_t bytes)
{
    fy_core_t *core = op->requests->core;
    fy_slot_t *slot = fy_slot_try(op->plan.buffer.memory.device, FY_SLOT_MAILBOX);
    if (!slot) {
        fy_op_offload(op, FY_WORK_DEVICE, allocate_slots_may_unlock);
        return;
    }
    fy_wait_t *wait = fy_wait_on_slot(core, slot, op->plan.buffer.ctx->stream, 1);
    if (!wait) {
        fy_link_fail(op->link, FERRY_ERR_NOMEM, "out of host memory for a copy");
        return;
    }
    fy_wait_make_private(wait, op, bytes);
    /* Kernels that compute all but stop while many reads of host memory are under way. A quarter of
     * the blocks still keeps ahead of a network. */
    if (op->copy.background && !(op->waits & FY_HOST_WAITS))
        wait->params.hint.width = (wait->params.hint.width + 3) / 4;
    fy_wait_grant(wait->entries, bytes, fy_wait_seq(wait, 0));
    wait->work =
        (fy_work_t){.run_may_unlock = launch_may_unlock, .waiter = op->offload.work.waiter};
    fy_work_add(core, FY_WORK_DEVICE, &wait->work);
}

void fy_copy_advance(fy_op_t *op)
{
    fy_copy_t *copy = &op->copy;
    fy_copy_offer(op);
    if (fy_op_ended(op) || op->stream.runner || op->stream.launches || op->offload.task ||
        !op->ready)
        return;
    size_t bytes = fy_copy_next(op, false);
    const fy_wait_t *wait = op->stream.copier ? op->stream.copier->wait : NULL;
    bool awaited = wait && wait->arrived && wait->step < wait->steps;
    if (!bytes || (awaited && (wait->copiers == 1 || copy->patient)))
        return;
    copy->overdue |= op->timer.expired;
    /* The grace starts afresh if the stream has come since, as it may be about to take all. */
    if (awaited && copy->overdue && !copy->renewed) {
        copy->renewed = true;
        copy->overdue = false;
    }
    if (!copy->overdue && (awaited || !(op->waits & FY_HOST_WAITS)))
        fy_op_sleep(op, FY_DELAY_GRACE, 1);
    else if (fy_copy_verify(op))
        launch(op, bytes);
}
