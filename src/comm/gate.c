#include "comm/gate.h"

#include "comm/comm.h"
#include "comm/graph.h"
#include "device/flag.h"

#include <stdlib.h>

enum {
    FIRST_CHUNK = 256 << 10,
    CHUNKS_AT_FULL_SIZE = 8
};

bool fy_gate_is_chunked(const fy_plan_t *plan)
{
    return plan->preload && plan->staged && plan->bytes > FIRST_CHUNK;
}

/* The first chunk is small, so that the network starts early. Later ones double, since the copy
 * keeps ahead of the network, and each costs two calls. */
static size_t chunk_end(size_t length, size_t start)
{
    size_t most = FY_MAX(length / CHUNKS_AT_FULL_SIZE / FIRST_CHUNK, 4) * FIRST_CHUNK;
    size_t bytes = FY_MIN(start + FIRST_CHUNK, most);
    return FY_MIN(start + bytes, length);
}

static void release(fy_gate_t *gate, bool reached)
{
    fy_slot_t *slot = gate->watch.slot;
    for (size_t i = 0; i < gate->count; i++) {
        fy_op_t *op = gate->ops[i];
        if (op->plan.preload)
            fy_op_touch(op, -1);
        /* Its copies may yet run, so their blocks are lost. */
        bool lost = !reached && !gate->stop && (op->plan.preload || fy_plan_uploads(&op->plan));
        for (size_t at = 0; lost && at < FY_COUNT(op->plan.blocks); at++) {
            if (op->plan.blocks[at])
                op->plan.blocks[at]->users++;
        }
        fy_op_drop(op);
    }
    if (gate->stop) {
        fy_flag_write(&slot->mailbox->arrived, slot->issued);
        fy_stop_passed(gate->stop);
    } else {
        slot->owed = reached ? NULL : &slot->mailbox->arrived;
        slot->owed_value = slot->issued;
        fy_slot_give(slot);
    }
    if (gate->siding)
        fy_siding_give(gate->siding);
    free(gate);
}

static void on_flag(fy_watch_t *watch, bool reached)
{
    fy_gate_t *gate = FY_OWNER(watch, fy_gate_t, watch);
    bool last = watch->value == gate->base + gate->marks;
    for (size_t i = 0; reached && i < gate->count; i++) {
        fy_op_t *op = gate->ops[i];
        if (op->plan.preload)
            op->loaded = last ? op->length : chunk_end(op->length, op->loaded);
        if (fy_plan_uploads(&op->plan) && !gate->stop)
            fy_region_remember(gate->engine, &op->plan);
        fy_op_set_ready(op);
    }
    if (!reached || last) {
        release(gate, reached);
        return;
    }
    bool branches = gate->siding && watch->stream != gate->siding->stream;
    if (branches)
        watch->stream = gate->siding->stream;
    fy_watch_add(
        &gate->engine->watches, watch,
        (fy_flag_value_t){.flag = &watch->slot->mailbox->arrived, .value = watch->value + 1},
        !branches);
}

ferry_status_t fy_gate_create(fy_engine_t *engine, fy_device_t *device, void *stream,
                              size_t capacity, fy_gate_t **gate)
{
    fy_gate_t *made = malloc(sizeof *made + capacity * sizeof(fy_op_t *));
    if (!made)
        return fy_fail_memory("a post");
    *made = (fy_gate_t){
        .watch = {.stream = stream, .fire = on_flag},
        .engine = engine,
        .stream = stream,
        .marks = 1,
    };
    ferry_status_t status = fy_slot_take(device, FY_SLOT_FLAG, &made->watch.slot);
    if (status != FERRY_OK) {
        free(made);
        return status;
    }
    *gate = made;
    return FERRY_OK;
}

void fy_gate_discard(fy_gate_t *gate)
{
    fy_watch_remove(&gate->watch);
    release(gate, true);
}

void fy_gate_add(fy_gate_t *gate, fy_op_t *op)
{
    gate->ops[gate->count++] = op;
    fy_op_hold(op);
    if (op->plan.preload)
        fy_op_touch(op, 1);
    if (!fy_gate_is_chunked(&op->plan))
        return;
    for (size_t end = chunk_end(op->length, 0); end < op->length; end = chunk_end(op->length, end))
        gate->marks++;
}

void fy_gate_open(fy_gate_t *gate)
{
    fy_slot_t *slot = gate->watch.slot;
    gate->base = slot->issued;
    slot->issued += gate->stop ? 0 : gate->marks;
    fy_watch_add(&gate->engine->watches, &gate->watch,
                 (fy_flag_value_t){.flag = &slot->mailbox->arrived, .value = gate->base + 1},
                 false);
}

fy_watch_t *fy_gate_replay(const fy_gate_t *model, fy_stop_t *stop)
{
    fy_gate_t *gate = malloc(sizeof *gate + model->count * sizeof(fy_op_t *));
    if (!gate)
        return NULL;
    *gate = *model;
    gate->stop = stop;
    gate->count = 0;
    gate->marks = 1;
    for (size_t i = 0; i < model->count; i++)
        fy_gate_add(gate, model->ops[i]->replica);
    fy_gate_open(gate);
    return &gate->watch;
}

static fy_copy_desc_t job_for(const fy_plan_t *plan, size_t start, size_t end)
{
    const fy_block_t *block = plan->staged ? plan->staging : plan->stand_in;
    return (fy_copy_desc_t){
        .to = block->data + start,
        .from = plan->layout ? plan->layout->data : plan->buffer + start,
        .bytes = end - start,
        .remote = plan->staged,
        .scattered = plan->layout ? FY_FROM_LAYOUT : 0,
        .offset = start,
    };
}

/* A copy engine does it without an SM, but cannot gather, and might make the host wait for managed
 * memory. */
static ferry_status_t enqueue_chunks(const fy_gate_t *gate, fy_flag_value_t mark)
{
    const fy_plan_t plan = gate->ops[0]->plan;
    fy_device_t *device = plan.memory.device;
    void *stream = gate->stream;
    const fy_siding_t *siding = gate->siding;
    unsigned width = (unsigned)gate->engine->settings.copy_blocks;
    ferry_status_t status = FERRY_OK;
    for (size_t start = 0; status == FERRY_OK && start < plan.bytes;) {
        if (start && siding && stream != siding->stream) {
            status = fy_siding_branch(siding, device, stream);
            stream = siding->stream;
            continue;
        }
        fy_copy_desc_t job = job_for(&plan, start, chunk_end(plan.bytes, start));
        start += job.bytes;
        mark.value++;
        if (plan.memory.managed || plan.layout) {
            status = device->ops->run(device, stream, &job, 1,
                                      (fy_grid_hint_t){.largest = job.bytes, .width = width}, mark);
            continue;
        }
        status = device->ops->copy(device, stream, job.to, job.from, job.bytes);
        if (status == FERRY_OK)
            status = device->ops->signal(device, stream, mark, (fy_flag_value_t){0});
    }
    return status;
}

static bool layout_job(const fy_plan_t *plan, fy_copy_desc_t *job)
{
    if (fy_plan_uploads(plan))
        *job = (fy_copy_desc_t){
            .to = plan->layout->data, .from = plan->draft->data, .bytes = plan->layout_bytes};
    return fy_plan_uploads(plan);
}

static bool preload_job(const fy_plan_t *plan, fy_copy_desc_t *job)
{
    if (plan->preload)
        *job = job_for(plan, 0, plan->bytes);
    return plan->preload;
}

/* Runs the operations' jobs of one kind in as few launches as can be, and then sets the mark. */
static ferry_status_t enqueue_jobs(const fy_gate_t *gate,
                                   bool (*job_of)(const fy_plan_t *plan, fy_copy_desc_t *job),
                                   fy_flag_value_t mark)
{
    fy_device_t *device = gate->watch.slot->device;
    fy_copy_desc_t jobs[FY_MAILBOX_DESCS];
    fy_grid_hint_t extent = {0};
    unsigned count = 0;
    for (size_t i = 0; i < gate->count; i++) {
        fy_copy_desc_t job;
        if (!job_of(&gate->ops[i]->plan, &job))
            continue;
        if (count == FY_MAILBOX_DESCS) {
            ferry_status_t status =
                device->ops->run(device, gate->stream, jobs, count, extent, (fy_flag_value_t){0});
            if (status != FERRY_OK)
                return status;
            count = 0;
        }
        jobs[count++] = job;
        extent.largest = FY_MAX(extent.largest, job.bytes);
    }
    if (count)
        return device->ops->run(device, gate->stream, jobs, count, extent, mark);
    return mark.flag ? device->ops->signal(device, gate->stream, mark, (fy_flag_value_t){0})
                     : FERRY_OK;
}

/* The gate may be freed as soon as its last mark is enqueued, so nothing reads it after that. */
ferry_status_t fy_gate_enqueue(const fy_gate_t *gate)
{
    fy_flag_value_t mark = {.flag = &gate->watch.slot->mailbox->arrived, .value = gate->base};
    ferry_status_t status = enqueue_jobs(gate, layout_job, (fy_flag_value_t){0});
    if (status != FERRY_OK)
        return status;
    if (fy_gate_is_chunked(&gate->ops[0]->plan))
        return enqueue_chunks(gate, mark);
    mark.value++;
    return enqueue_jobs(gate, preload_job, mark);
}
