#include "comm/copy.h"

#include "comm/comm.h"
#include "comm/match.h"
#include "comm/station.h"

enum {
    MOST_PARTS = 8,
    SMALLEST_PART = 512 << 10
};

unsigned fy_copy_parts(size_t bytes)
{
    return (unsigned)FY_MAX(FY_MIN(bytes / SMALLEST_PART, MOST_PARTS), 1);
}

fy_copy_t fy_copy_open(const fy_op_t *op, char *to, const char *from, size_t available)
{
    const char *layout = op->plan.layout ? op->plan.layout->data : NULL;
    bool peers = op->message && op->message->places[1].allocation && from == op->ipc.mapped;
    return (fy_copy_t){
        .scattered = (to && to == layout ? FY_TO_LAYOUT : 0) |
                     (from && (from == layout || peers) ? FY_FROM_LAYOUT : 0),
        .to = to,
        .from = from,
        .available = available,
        .final = from && available == op->length,
        .launches = op->copy.launches,
        .copier = op->copy.copier,
    };
}

fy_copy_desc_t fy_copy_job(const fy_op_t *op, size_t bytes)
{
    const fy_copy_t *copy = &op->copy;
    return (fy_copy_desc_t){
        .to = copy->to + (copy->scattered & FY_TO_LAYOUT ? 0 : copy->done),
        .from = copy->from + (copy->scattered & FY_FROM_LAYOUT ? 0 : copy->done),
        .bytes = bytes,
        .remote = copy->remote,
        .scattered = copy->scattered,
        .offset = copy->done,
        .shift = op->ipc.shift,
    };
}

bool fy_copy_next(const fy_op_t *op, bool rest, fy_copy_desc_t *job)
{
    const fy_copy_t *copy = &op->copy;
    size_t bytes = copy->available - copy->done;
    bool worthwhile =
        !rest && copy->available < op->length && bytes >= op->length / fy_copy_parts(op->length);
    if (!copy->from || !bytes || !(copy->final || worthwhile))
        return false;
    *job = fy_copy_job(op, bytes);
    return true;
}

void fy_copy_offer(fy_op_t *op)
{
    if (op->copy.copier && op->copy.copier->station->count == 1)
        fy_station_advance(op->copy.copier->station);
}

bool fy_copy_recall(fy_op_t *op)
{
    fy_seat_t *runner = op->copy.runner;
    return !runner || (runner->station->private && !fy_station_started(runner->station) &&
                       fy_station_withdraw(runner));
}

/* Allocates what the progress thread may not: staging, or else more mailboxes. */
static void provide(fy_errand_t *errand)
{
    fy_op_t *op = FY_OWNER(errand, fy_op_t, provision);
    fy_engine_t *engine = op->engine;
    fy_device_t *device = op->plan.memory.device;
    bool for_staging = !op->copy.from;
    fy_block_t *block = NULL;
    fy_slot_t *slot = NULL;

    fy_unlock(engine);
    ferry_status_t status = for_staging ? fy_pool_take(&device->staging, op->length, &block)
                                        : fy_slot_take(device, FY_SLOT_MAILBOX, &slot);
    fy_lock(engine);
    if (slot)
        fy_slot_give(slot);
    if (block) {
        fy_plan_adopt(engine, block);
        op->plan.staging = block;
    }
    if (status != FERRY_OK && op->status == FERRY_PENDING)
        fy_link_doom(op->link, status, "a transfer could not be staged: %s", ferry_last_error());
    op->provisioning = false;
    fy_op_poke(op);
    fy_op_drop(op);
}

static void send_for_provision(fy_op_t *op)
{
    op->provisioning = true;
    op->provision.run = provide;
    fy_op_hold(op);
    fy_errand_add(op->engine, &op->provision);
}

bool fy_copy_get_staging(fy_op_t *op)
{
    if (op->plan.staging || op->provisioning)
        return op->plan.staging;
    op->plan.staging = fy_pool_try(&op->plan.memory.device->staging, op->length);
    if (op->plan.staging)
        fy_plan_adopt(op->engine, op->plan.staging);
    else
        send_for_provision(op);
    return op->plan.staging;
}

void fy_copy_advance(fy_op_t *op)
{
    fy_copy_t *copy = &op->copy;
    fy_copy_desc_t job;
    fy_copy_offer(op);
    if (op->status != FERRY_PENDING || copy->runner || copy->launches || op->provisioning ||
        !op->ready || !fy_copy_next(op, false, &job))
        return;

    const fy_station_t *station = copy->copier ? copy->copier->station : NULL;
    bool awaited = station && station->arrived && station->step < station->steps;
    bool pushes = op->plan.sends && op->by_ipc;
    if (awaited && (station->copiers == 1 || pushes))
        return;
    copy->overdue |= op->slept;
    /* The grace starts afresh if the station has come since, as it may be about to take all. */
    if (awaited && copy->overdue && !copy->reprieved) {
        copy->reprieved = true;
        copy->overdue = false;
    }
    if (!copy->overdue && (awaited || !op->host_waited)) {
        fy_op_sleep(op, FY_GRACE, 1);
        return;
    }
    fy_slot_t *slot = fy_slot_try(op->plan.memory.device, FY_SLOT_MAILBOX);
    if (slot)
        fy_station_launch(op, slot);
    else
        send_for_provision(op);
}
