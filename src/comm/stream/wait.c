/* Makes stream waits, and puts them on streams. */
#include "comm/stream/wait.h"

#include "comm/request/op_pool.h"
#include "comm/request/route.h"
#include "comm/stream/copy.h"
#include "comm/stream/release.h"
#include "device/flag.h"
#include "device/reclaim.h"

#include <stdlib.h>

/* A rank on this host answers within this, and a launch costs twice as much. */
#define ANSWER_TIME (2 * FY_US)

bool fy_host_must_wait(const fy_requests_t *requests, const fy_device_t *device)
{
    if (!device || requests->core->settings.host_waits || fy_is_gpu_direct(requests))
        return true;
    if (!device->can_park)
        fy_warn_once_later("CUDA_LAUNCH_BLOCKING is set, so stream waits block the host");
    return !device->can_park;
}

fy_wait_t *fy_wait_on_slot(fy_core_t *core, fy_slot_t *slot, void *stream, size_t capacity)
{
    fy_wait_t *wait = malloc(sizeof *wait + capacity * sizeof(fy_wait_entry_t));
    if (!wait) {
        fy_slot_give(slot);
        return NULL;
    }
    *wait = (fy_wait_t){
        .watch = {.slot = slot, .stream = stream, .fire = fy_wait_on_flag},
        .core = core,
        .params = {.wait = wait, .device = slot->device, .stream = stream},
    };
    return wait;
}

ferry_status_t fy_wait_create_unlocked(fy_core_t *core, const fy_stream_t *on, size_t capacity,
                                       fy_wait_t **wait)
{
    fy_slot_t *slot;
    ferry_status_t status = fy_slot_take(on->device, FY_SLOT_MAILBOX, &slot);
    if (status != FERRY_OK)
        return status;
    *wait = fy_wait_on_slot(core, slot, on->handle, capacity);
    return *wait ? FERRY_OK : fy_fail_memory("a stream wait");
}

static size_t likely_length(const fy_op_t *op)
{
    return op->state >= FY_OP_MATCHED ? FY_MIN(op->length, op->plan.buffer.bytes)
                                      : op->plan.buffer.bytes;
}

unsigned fy_wait_steps_for(const fy_op_t *op, const fy_device_t *device)
{
    const fy_buffer_t *buffer = &op->plan.buffer;
    if (!buffer->ctx || buffer->memory.device != device || op->stream.copier ||
        fy_needs_no_kernel(op))
        return 0;
    if (op->plan.sends)
        return !(buffer->preload && buffer->staged);
    return buffer->staged ? fy_copy_parts(likely_length(op)) : 1;
}

/* A copy that crosses a link cannot use the whole device, so it leaves the rest to others. */
static void widen(fy_wait_t *wait, size_t bytes, bool local)
{
    fy_grid_hint_t *hint = &wait->params.hint;
    if (bytes <= hint->largest)
        return;
    hint->largest = bytes;
    hint->width = local ? 0 : (unsigned)wait->core->settings.copy_blocks;
}

static fy_wait_entry_t *add_entry(fy_wait_t *wait, fy_op_t *op)
{
    fy_wait_entry_t *entry = &wait->entries[wait->count++];
    *entry = (fy_wait_entry_t){.waiter.on_change = fy_wait_on_change, .wait = wait, .op = op};
    fy_list_append(&op->stream.waiters, &entry->waiter.node);
    fy_op_ref(op);
    return entry;
}

void fy_wait_add(fy_wait_t *wait, fy_op_t *op, unsigned steps)
{
    fy_wait_entry_t *entry = add_entry(wait, op);
    wait->params.last_park |= !steps || op->plan.sends;
    if (!steps)
        return;
    const fy_locality_t *locality = op->link ? &op->link->locality : NULL;
    op->stream.copier = entry;
    wait->copiers++;
    wait->steps = steps;
    wait->params.hint.likely_idle = op->plan.sends;
    widen(wait, likely_length(op),
          !op->plan.buffer.staged && locality && (locality->same_gpu || locality->same_process));
}

static void issue_seqs(fy_wait_t *wait)
{
    fy_slot_t *slot = wait->watch.slot;
    wait->params.steps = wait->steps;
    wait->params.launch = (fy_launch_t){
        .mailbox = slot->mailbox,
        .scratch = slot->scratch,
        .stamp = slot->stamp + slot->issued,
        .seq = slot->issued + FY_SEQ_STEP,
        .count = wait->copiers,
        .announce = wait->private,
    };
    if (!wait->params.captured)
        slot->issued = fy_wait_seq(wait, wait->steps);
    for (unsigned i = 0; i < wait->copiers; i++)
        __atomic_store_n(&slot->mailbox->descs[i].seq, FY_NO_SEQ, __ATOMIC_RELAXED);
}

void fy_wait_make_private(fy_wait_t *wait, fy_op_t *op, size_t bytes)
{
    wait->private = wait->released = true;
    wait->steps = wait->step = wait->copiers = 1;
    issue_seqs(wait);
    add_entry(wait, op);
    op->stream.launches++;
    widen(wait, bytes, op->copy.local);
}

fy_wait_params_t fy_wait_open(fy_wait_t *wait)
{
    issue_seqs(wait);
    if (wait->params.hint.likely_idle && !wait->params.captured) {
        const fy_op_t *op = wait->entries[0].op;
        fy_slot_open_option(wait->watch.slot, fy_wait_seq(wait, 0));
        wait->params.optional = wait->watch.slot;
        wait->params.answer_is_near = (op->waits & FY_FUSED) && op->stream.peer_is_quick;
    }
    wait->core->parks++;
    fy_parks++;
    fy_watch_add(&wait->core->watches, &wait->watch, &fy_wait_mailbox(wait)->arrived,
                 fy_wait_seq(wait, 0), false);
    fy_core_schedule(wait->core, FY_QUEUE_WAITS, &wait->queue_node);
    return wait->params;
}

fy_wait_params_t fy_wait_capture(fy_wait_t *wait, bool first_on_stream)
{
    wait->params.captured = true;
    wait->params.rewinds = first_on_stream;
    issue_seqs(wait);
    return wait->params;
}

fy_watch_t *fy_wait_replay(const fy_wait_t *template, fy_replay_t *replay)
{
    fy_wait_t *wait = malloc(sizeof *wait + template->count * sizeof(fy_wait_entry_t));
    if (!wait)
        return NULL;
    *wait = *template;
    wait->replay = replay;
    wait->count = 0;
    for (size_t i = 0; i < template->count; i++) {
        fy_wait_entry_t *entry = add_entry(wait, template->entries[i].op->graph.instance);
        if (i < template->copiers)
            entry->op->stream.copier = entry;
    }
    if (!wait->params.rewinds)
        fy_flag_write(&fy_wait_mailbox(wait)->go, wait->watch.slot->issued);
    fy_wait_open(wait);
    return &wait->watch;
}

void fy_wait_close(fy_wait_t *template)
{
    fy_mailbox_t *mailbox = fy_wait_mailbox(template);
    for (unsigned i = 0; i < template->copiers; i++)
        fy_flag_write(&mailbox->descs[i].seq, FY_NO_SEQ);
    fy_flag_write(&mailbox->closed, 1);
    fy_flag_raise(&mailbox->go, fy_wait_seq(template, template->steps));
}

/* ---- Enqueuing, all without the lock ---- */

/* Once this has said yes, the wait counts on the kernel. */
static bool kernel_is_wanted(const fy_wait_params_t *params)
{
    uint32_t seq = params->launch.seq;
    if (!params->optional)
        return true;
    int64_t until = params->answer_is_near ? fy_now() + ANSWER_TIME : 0;
    while (until && fy_slot_option_is_open(params->optional, seq) && fy_now() < until)
        fy_pause();
    return fy_slot_take_option(params->optional, seq);
}

/* `unfinished` says that the stream will never make the wait's last write. */
static ferry_status_t enqueue_steps(const fy_wait_params_t *params, bool *unfinished)
{
    fy_device_t *device = params->device;
    fy_launch_t launch = params->launch;
    fy_flag_value_t arrival = {.flag = &launch.mailbox->arrived, .value = launch.seq};
    fy_flag_value_t park = {&launch.mailbox->go, launch.seq, params->captured, params->rewinds};
    ferry_status_t status = FERRY_OK;
    for (unsigned step = 0; status == FERRY_OK && step < params->steps; step++) {
        status = device->ops->signal(device, params->stream, arrival, park);
        if (status == FERRY_OK && !kernel_is_wanted(params))
            return FERRY_OK;
        if (status == FERRY_OK)
            status = device->ops->run_mailbox(device, params->stream, &launch, params->hint);
        arrival.flag = NULL;
        park.rewind = false;
        park.value = launch.seq += FY_SEQ_STEP;
    }
    *unfinished = (status != FERRY_OK || !params->steps) && !params->captured;
    if (status == FERRY_OK && params->last_park)
        status = device->ops->signal(device, params->stream, arrival, park);
    return status;
}

ferry_status_t fy_wait_enqueue_unlocked(const fy_wait_params_t *params, ferry_comm_t *comm)
{
    bool unfinished = false;
    ferry_status_t status = enqueue_steps(params, &unfinished);
    if (status == FERRY_OK)
        return status;
    fy_lock(comm->core);
    fy_comm_fail(comm, status, "a stream wait could not be enqueued: %s", ferry_last_error());
    fy_core_drain(comm->core);
    if (unfinished)
        fy_watch_abandon(&params->wait->watch);
    fy_core_leave(comm->core);
    return status;
}
