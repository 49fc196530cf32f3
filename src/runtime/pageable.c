/* A large copy passes in chunks through a ring of pinned slots. The caller enqueues all the
 * stream's part at once. The host's part is shared by lanes, which are polled tasks: lane l has the
 * chunks l, l + lanes and so on. The two sides wait for each other's flags. */
#include "runtime/pageable.h"

#include "base/clock.h"
#include "device/flag.h"
#include "device/reclaim.h"
#include "runtime/check.h"
#include "runtime/poller.h"

#include <stdlib.h>
#include <string.h>

enum {
    SMALL_COPY = 512 << 10,
    SMALLEST_CHUNK = 128 << 10,
    USUAL_CHUNK = 2 << 20,
    LARGEST_CHUNK = 16 << 20,
    USUAL_CHUNKS = 16,
    MANY_CHUNKS = 128, /* more could fill CUDA's queue, which holds the caller */
    SLOTS_PER_LANE = 2
};

typedef struct pipeline pipeline_t;

typedef struct {
    fy_polled_task_t task;
    pipeline_t *pipeline;
    fy_slot_t *slot; /* counts the chunks that it has done, from `issued` on */
    size_t next;
} lane_t;

struct pipeline {
    fy_pageable_t copy;
    char *ring;
    size_t chunk, chunks, slots;
    unsigned lane_count;
    fy_slot_t *progress; /* from `start`: 1 when the stream has arrived, and 1 for each chunk */
    uint32_t start;
    atomic_uint references;
    atomic_bool abandoned;
    lane_t lanes[FY_POLLER_THREADS_MAX];
};

static void run_desc(void *argument)
{
    fy_copy_desc_t *desc = argument;
    memcpy(desc->to, desc->from, desc->bytes);
    free(desc);
}

ferry_status_t fy_copy_on_host(const fy_stream_t *on, void *to, const void *from, size_t bytes)
{
    fy_copy_desc_t *desc = malloc(sizeof *desc);
    if (!desc)
        return fy_fail_memory("a copy");
    *desc = (fy_copy_desc_t){.to = to, .from = from, .bytes = bytes};
    ferry_status_t status = on->device->ops->call(on->device, on->handle, run_desc, desc);
    if (status != FERRY_OK)
        free(desc);
    return status;
}

static ferry_status_t copy_on_device(const fy_stream_t *on, const fy_pageable_t *copy, size_t at,
                                     char *slot, size_t bytes)
{
    char *there = copy->device + at;
    return on->device->ops->copy(on->device, on->handle, copy->upload ? there : slot,
                                 copy->upload ? slot : there, bytes);
}

/* Needs neither a thread nor a park, but the two halves do not overlap. */
static ferry_status_t copy_serially(const fy_stream_t *on, const fy_pageable_t *copy)
{
    size_t chunk = FY_MIN(copy->bytes, LARGEST_CHUNK);
    void *slot;
    ferry_status_t status = fy_workspace_take(on, FERRY_MEMORY_PINNED, chunk, &slot);
    if (status != FERRY_OK)
        return status;
    for (size_t at = 0; at < copy->bytes && status == FERRY_OK; at += chunk) {
        size_t bytes = FY_MIN(chunk, copy->bytes - at);
        if (copy->upload)
            status = fy_copy_on_host(on, slot, copy->host + at, bytes);
        if (status == FERRY_OK)
            status = copy_on_device(on, copy, at, slot, bytes);
        if (status == FERRY_OK && !copy->upload)
            status = fy_copy_on_host(on, copy->host + at, slot, bytes);
    }
    ferry_status_t given = fy_workspace_give(on, slot);
    return status == FERRY_OK ? given : status;
}

static char *ring_slot(const pipeline_t *pipeline, size_t chunk)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): every lane has slots */
    return pipeline->ring + chunk % pipeline->slots * pipeline->chunk;
}

static size_t length_of(const pipeline_t *pipeline, size_t chunk)
{
    return FY_MIN(pipeline->chunk, pipeline->copy.bytes - chunk * pipeline->chunk);
}

/* The stream has arrived, and done its part of the first `chunks` chunks. */
static fy_flag_value_t stream_done(const pipeline_t *pipeline, size_t chunks)
{
    return (fy_flag_value_t){.flag = &pipeline->progress->mailbox->arrived,
                             .value = pipeline->start + 1 + (uint32_t)chunks};
}

static fy_flag_value_t host_done(const pipeline_t *pipeline, size_t chunk)
{
    const fy_slot_t *slot = pipeline->lanes[chunk % pipeline->lane_count].slot;
    return (fy_flag_value_t){.flag = &slot->mailbox->arrived,
                             .value = slot->issued + 1 + (uint32_t)(chunk / pipeline->lane_count)};
}

static void release(pipeline_t *pipeline)
{
    if (--pipeline->references)
        return;
    for (unsigned i = 0; i < pipeline->lane_count && pipeline->lanes[i].slot; i++) {
        fy_slot_t *slot = pipeline->lanes[i].slot;
        slot->issued = fy_flag_read(&slot->mailbox->arrived);
        fy_flag_slot_give(slot);
    }
    if (pipeline->progress)
        fy_flag_slot_give(pipeline->progress);
    free(pipeline);
}

static bool try_chunk(const pipeline_t *pipeline, size_t chunk)
{
    const fy_pageable_t *copy = &pipeline->copy;
    /* An upload needs its slot emptied, and a download needs it filled. */
    size_t behind = copy->upload ? FY_MIN(pipeline->slots, chunk + 1) : 0;
    fy_flag_value_t ready = stream_done(pipeline, chunk + 1 - behind);
    if (!fy_flag_reached(ready.flag, ready.value))
        return false;
    char *slot = ring_slot(pipeline, chunk);
    char *host = copy->host + chunk * pipeline->chunk;
    memcpy(copy->upload ? slot : host, copy->upload ? host : slot, length_of(pipeline, chunk));
    return true;
}

/* A lane that has to give up still raises its flags, so that the stream is released. */
static fy_step_result_t advance(fy_polled_task_t *task)
{
    lane_t *lane = FY_OWNER(task, lane_t, task);
    pipeline_t *pipeline = lane->pipeline;
    if (!pipeline->abandoned && !task->device->lost && !try_chunk(pipeline, lane->next))
        return FY_STEP_IDLE;
    fy_flag_value_t done = host_done(pipeline, lane->next);
    lane->next += pipeline->lane_count;
    bool last = lane->next >= pipeline->chunks;
    fy_parks -= last;
    fy_flag_raise(done.flag, done.value);
    if (!last)
        return FY_STEP_PROGRESS;
    release(pipeline);
    return FY_STEP_DONE;
}

static ferry_status_t start_lanes(pipeline_t *pipeline, fy_device_t *device)
{
    ferry_status_t status = fy_slot_take(device, FY_SLOT_FLAG, &pipeline->progress);
    if (status != FERRY_OK)
        return status;
    pipeline->start = pipeline->progress->issued;
    for (unsigned i = 0; i < pipeline->lane_count && status == FERRY_OK; i++) {
        lane_t *lane = &pipeline->lanes[i];
        *lane = (lane_t){.task = {.step = advance, .device = device, .heavy = true},
                         .pipeline = pipeline,
                         .next = i};
        status = fy_slot_take(device, FY_SLOT_FLAG, &lane->slot);
        if (status != FERRY_OK)
            return status;
        pipeline->references++;
        fy_parks++;
        status = fy_poller_add(&lane->task);
        if (status != FERRY_OK) {
            pipeline->references--;
            fy_parks--;
        }
    }
    return status;
}

static ferry_status_t report(const pipeline_t *pipeline, const fy_stream_t *on, size_t chunks,
                             fy_flag_value_t await)
{
    fy_flag_value_t set = stream_done(pipeline, chunks);
    ferry_status_t status = on->device->ops->signal(on->device, on->handle, set, await);
    if (status == FERRY_OK)
        pipeline->progress->issued = set.value;
    return status;
}

static ferry_status_t enqueue(const pipeline_t *pipeline, const fy_stream_t *on)
{
    const fy_pageable_t *copy = &pipeline->copy;
    size_t behind = copy->upload ? 0 : pipeline->slots;
    ferry_status_t status = FERRY_OK;
    for (size_t i = 0; i < pipeline->chunks && status == FERRY_OK; i++) {
        fy_flag_value_t slot_ready =
            i >= behind ? host_done(pipeline, i - behind) : (fy_flag_value_t){0};
        status = report(pipeline, on, i, slot_ready);
        if (status == FERRY_OK)
            status = copy_on_device(on, copy, i * pipeline->chunk, ring_slot(pipeline, i),
                                    length_of(pipeline, i));
    }
    if (copy->upload)
        return status;
    for (unsigned i = pipeline->lane_count; i > 0 && status == FERRY_OK; i--)
        status = report(pipeline, on, pipeline->chunks, host_done(pipeline, pipeline->chunks - i));
    return status;
}

static size_t chunk_for(size_t bytes)
{
    size_t chunk = SMALLEST_CHUNK;
    while (chunk < LARGEST_CHUNK &&
           bytes / chunk > (chunk < USUAL_CHUNK ? USUAL_CHUNKS : MANY_CHUNKS))
        chunk *= 2;
    return chunk;
}

_Static_assert(SMALL_COPY / SMALLEST_CHUNK >= FY_POLLER_THREADS_MAX, "every lane has a chunk");

static ferry_status_t run(pipeline_t *pipeline, const fy_stream_t *on)
{
    void *ring;
    ferry_status_t status =
        fy_workspace_take(on, FERRY_MEMORY_PINNED, pipeline->slots * pipeline->chunk, &ring);
    if (status != FERRY_OK)
        return status;
    pipeline->ring = ring;
    status = start_lanes(pipeline, on->device);
    if (status == FERRY_OK)
        status = enqueue(pipeline, on);
    /* After an error the caller's memory and the ring must be left alone. */
    pipeline->abandoned = status != FERRY_OK;
    while (status != FERRY_OK && pipeline->references > 1)
        fy_sleep(100 * FY_US);
    ferry_status_t given = fy_workspace_give(on, ring);
    return status == FERRY_OK ? given : status;
}

ferry_status_t fy_copy_pageable(const fy_stream_t *on, fy_pageable_t copy)
{
    fy_device_t *device = on->device;
    ferry_status_t status = fy_stream_refuse_capture(on, "a copy of pageable memory");
    if (status == FERRY_OK && device->ops->prepare)
        status = device->ops->prepare(device);
    if (status != FERRY_OK)
        return status;
    if (copy.bytes <= SMALL_COPY || !device->can_park)
        return copy_serially(on, &copy);

    pipeline_t *pipeline = malloc(sizeof *pipeline);
    if (!pipeline)
        return fy_fail_memory("a copy");
    size_t chunk = chunk_for(copy.bytes);
    *pipeline = (pipeline_t){
        .copy = copy,
        .chunk = chunk,
        .chunks = (copy.bytes + chunk - 1) / chunk,
        .slots = SLOTS_PER_LANE * fy_poller_threads(),
        .lane_count = fy_poller_threads(),
        .references = 1,
    };
    status = run(pipeline, on);
    release(pipeline);
    return status; /* NOLINT(clang-analyzer-unix.Malloc): the last lane frees it */
}
