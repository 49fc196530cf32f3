#include "comm/stream/ready.h"

#include "comm/memory/layout.h"
#include "comm/memory/staging.h"
#include "comm/request/op_pool.h"
#include "comm/request/op_state.h"
#include "device/flag.h"
#include "device/reclaim.h"

#include <stdlib.h>

enum {
    FIRST_CHUNK = 256 << 10,
    CHUNKS_AT_FULL_SIZE = 8
};

static const fy_flag_value_t no_flag;

bool fy_ready_is_chunked(const fy_buffer_t *buffer)
{
    return buffer->preload && buffer->staged && buffer->bytes > FIRST_CHUNK;
}

/* The first chunk is small, so that the network starts early. Later ones double, since the copy
 * keeps ahead of the network, and each costs two calls. */
static size_t chunk_end(size_t length, size_t start)
{
    size_t most = FY_MAX(length / CHUNKS_AT_FULL_SIZE / FIRST_CHUNK, 4) * FIRST_CHUNK;
    size_t bytes = FY_MIN(start + FIRST_CHUNK, most);
    return FY_MIN(start + bytes, length);
}

static void release(fy_ready_t *ready, bool reached)
{
    fy_slot_t *slot = ready->watch.slot;
    if (ready->put.room)
        fy_put_release(&ready->put);
    for (size_t i = 0; i < ready->count; i++) {
        fy_op_t *op = ready->ops[i];
        const fy_buffer_t *buffer = &op->plan.buffer;
        if (buffer->preload)
            fy_op_count_access(op, -1);
        /* Its copies may yet run, so their blocks are never given back. */
        if (!reached && !ready->replay && (buffer->preload || fy_buffer_uploads(buffer)))
            fy_buffer_retain(buffer);
        fy_op_unref(op);
    }
    if (ready->replay) {
        fy_flag_write(&slot->mailbox->started, slot->issued);
        fy_flag_write(&slot->mailbox->arrived, slot->issued);
        fy_replay_passed(ready->replay);
    } else {
        slot->owed = reached ? NULL : &slot->mailbox->arrived;
        slot->owed_value = slot->issued;
        fy_slot_give(slot);
    }
    if (ready->side)
        fy_side_stream_give(ready->side);
    free(ready);
}

static void on_flag(fy_watch_t *watch, bool reached)
{
    fy_ready_t *ready = FY_OWNER(watch, fy_ready_t, watch);
    bool last = watch->value == ready->base + ready->steps;
    for (size_t i = 0; reached && i < ready->count; i++) {
        fy_op_t *op = ready->ops[i];
        if (op->plan.buffer.preload)
            op->loaded = last ? op->length : chunk_end(op->length, op->loaded);
        if (fy_buffer_uploads(&op->plan.buffer) && !ready->replay)
            fy_layout_cache_add(op->requests->buffers, &op->plan.buffer);
        fy_op_set_ready(op);
    }
    if (!reached || last) {
        release(ready, reached);
        return;
    }
    bool forks = ready->side && watch->stream != ready->side->stream;
    if (forks)
        watch->stream = ready->side->stream;
    fy_watch_add(&ready->core->watches, watch, watch->flag, watch->value + 1, !forks);
}

ferry_status_t fy_ready_create_unlocked(fy_core_t *core, fy_device_t *device, void *stream,
                                        size_t capacity, const fy_put_t *put, fy_ready_t **ready)
{
    fy_ready_t *made = malloc(sizeof *made + capacity * sizeof(fy_op_t *));
    if (!made)
        return fy_fail_memory("a post");
    *made = (fy_ready_t){
        .watch = {.stream = stream, .fire = on_flag},
        .core = core,
        .stream = stream,
        .steps = 1,
    };
    ferry_status_t status =
        fy_slot_take(device, put ? FY_SLOT_MAILBOX : FY_SLOT_FLAG, &made->watch.slot);
    if (status != FERRY_OK) {
        free(made);
        return status;
    }
    if (put) {
        made->put = *put;
        fy_put_bind(&made->put, made->watch.slot, made->ops);
    }
    *ready = made;
    return FERRY_OK;
}

void fy_ready_discard(fy_ready_t *ready)
{
    fy_watch_remove(&ready->watch);
    release(ready, true);
}

void fy_ready_add(fy_ready_t *ready, fy_op_t *op)
{
    ready->ops[ready->count++] = op;
    fy_op_ref(op);
    if (op->plan.may_put)
        fy_put_add(&ready->put, ready->count - 1);
    if (op->plan.buffer.preload)
        fy_op_count_access(op, 1);
    if (!fy_ready_is_chunked(&op->plan.buffer))
        return;
    for (size_t end = chunk_end(op->length, 0); end < op->length; end = chunk_end(op->length, end))
        ready->steps++;
}

void fy_ready_open(fy_ready_t *ready)
{
    fy_slot_t *slot = ready->watch.slot;
    ready->base = slot->issued;
    if (!ready->replay)
        slot->issued += ready->put.room ? FY_SEQ_STEP : ready->steps;
    fy_watch_add(&ready->core->watches, &ready->watch, &slot->mailbox->arrived, ready->base + 1,
                 false);
}

fy_watch_t *fy_ready_replay(const fy_ready_t *template, fy_replay_t *replay)
{
    fy_ready_t *ready = malloc(sizeof *ready + template->count * sizeof(fy_op_t *));
    if (!ready)
        return NULL;
    *ready = *template;
    ready->replay = replay;
    ready->count = 0;
    ready->steps = 1;
    ready->put.ops = ready->ops;
    for (size_t i = 0; i < template->count; i++)
        fy_ready_add(ready, template->ops[i]->graph.instance);
    fy_ready_open(ready);
    return &ready->watch;
}

/* ---- Enqueuing, all without the lock ---- */

static fy_copy_desc_t preload_of(const fy_buffer_t *buffer, size_t start, size_t end)
{
    const fy_block_t *block = buffer->staged ? buffer->staging : buffer->bounce;
    return (fy_copy_desc_t){
        .to = block->data + start,
        .from = buffer->device_layout ? buffer->device_layout->data : buffer->data + start,
        .bytes = end - start,
        .remote = buffer->staged,
        .scattered = buffer->device_layout ? FY_FROM_LAYOUT : 0,
        .offset = start,
    };
}

/* A copy engine does it without an SM, but cannot gather, and might make the host wait for managed
 * memory. */
static ferry_status_t enqueue_chunks(const fy_ready_t *ready, fy_flag_value_t set)
{
    const fy_buffer_t buffer = ready->ops[0]->plan.buffer;
    fy_device_t *device = buffer.memory.device;
    void *stream = ready->stream;
    const fy_side_stream_t *side = ready->side;
    unsigned width = (unsigned)ready->core->settings.copy_blocks;
    ferry_status_t status = FERRY_OK;
    for (size_t start = 0; status == FERRY_OK && start < buffer.bytes;) {
        if (start && side && stream != side->stream) {
            status = fy_side_stream_fork(side, device, stream);
            stream = side->stream;
            continue;
        }
        fy_copy_desc_t desc = preload_of(&buffer, start, chunk_end(buffer.bytes, start));
        start += desc.bytes;
        set.value++;
        if (buffer.memory.managed || buffer.device_layout) {
            status = device->ops->run(device, stream, &desc, 1,
                                      (fy_grid_hint_t){.largest = desc.bytes, .width = width}, set);
            continue;
        }
        status = device->ops->copy(device, stream, desc.to, desc.from, desc.bytes);
        if (status == FERRY_OK)
            status = device->ops->signal(device, stream, set, no_flag);
    }
    return status;
}

static bool describe_upload(const fy_buffer_t *buffer, fy_copy_desc_t *desc)
{
    if (fy_buffer_uploads(buffer))
        *desc = (fy_copy_desc_t){.to = buffer->device_layout->data,
                                 .from = buffer->host_layout->data,
                                 .bytes = buffer->layout_bytes};
    return fy_buffer_uploads(buffer);
}

static bool describe_preload(const fy_buffer_t *buffer, fy_copy_desc_t *desc)
{
    if (buffer->preload)
        *desc = preload_of(buffer, 0, buffer->bytes);
    return buffer->preload;
}

/* Runs the operations' copies of one kind in as few launches as can be, and then sets the flag. */
static ferry_status_t enqueue_copies(const fy_ready_t *ready,
                                     bool (*describe)(const fy_buffer_t *, fy_copy_desc_t *),
                                     fy_flag_value_t set)
{
    fy_device_t *device = ready->watch.slot->device;
    fy_copy_desc_t descs[FY_MAILBOX_DESCS];
    fy_grid_hint_t hint = {0};
    unsigned count = 0;
    for (size_t i = 0; i < ready->count; i++) {
        fy_copy_desc_t desc;
        if (!describe(&ready->ops[i]->plan.buffer, &desc))
            continue;
        if (count == FY_MAILBOX_DESCS) {
            ferry_status_t status =
                device->ops->run(device, ready->stream, descs, count, hint, no_flag);
            if (status != FERRY_OK)
                return status;
            count = 0;
        }
        descs[count++] = desc;
        hint.largest = FY_MAX(hint.largest, desc.bytes);
    }
    if (count)
        return device->ops->run(device, ready->stream, descs, count, hint, set);
    return set.flag ? device->ops->signal(device, ready->stream, set, no_flag) : FERRY_OK;
}

static ferry_status_t enqueue_put(const fy_ready_t *ready, fy_exchange_t exchange)
{
    fy_device_t *device = ready->watch.slot->device;
    ferry_status_t status = enqueue_copies(ready, describe_preload, no_flag);
    if (exchange.poll.mailbox)
        fy_parks_await_admission();
    exchange.put = ready->put.launch;
    exchange.put_bytes = ready->put.bytes;
    exchange.guard = ready->put.guard;
    return status == FERRY_OK ? device->ops->exchange(device, ready->stream, &exchange) : status;
}

/* The signal may be freed as soon as its last flag is enqueued, so nothing reads it after that. */
ferry_status_t fy_ready_enqueue_unlocked(const fy_ready_t *ready, fy_exchange_t exchange)
{
    fy_flag_value_t set = {.flag = &ready->watch.slot->mailbox->arrived, .value = ready->base};
    ferry_status_t status = enqueue_copies(ready, describe_upload, no_flag);
    if (status != FERRY_OK)
        return status;
    if (ready->put.room)
        return enqueue_put(ready, exchange);
    if (fy_ready_is_chunked(&ready->ops[0]->plan.buffer))
        return enqueue_chunks(ready, set);
    set.value++;
    return enqueue_copies(ready, describe_preload, set);
}
