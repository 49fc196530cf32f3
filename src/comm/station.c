/* Makes stations, and puts them on streams. */
#include "comm/station.h"

#include "comm/comm.h"
#include "comm/copy.h"
#include "comm/graph.h"
#include "comm/ipc.h"
#include "comm/release.h"
#include "device/flag.h"
#include "device/reclaim.h"

#include <stdlib.h>

/* A neighbour answers within this, and a launch costs twice as much. */
#define ANSWER_TIME (2 * FY_US)

static fy_station_t *allocate(fy_engine_t *engine, fy_slot_t *slot, void *stream, size_t capacity)
{
    fy_station_t *station = malloc(sizeof *station + capacity * sizeof(fy_seat_t));
    if (!station) {
        fy_slot_give(slot);
        return NULL;
    }
    *station = (fy_station_t){
        .watch = {.slot = slot, .stream = stream, .fire = fy_station_on_flag},
        .engine = engine,
        .itinerary = {.device = slot->device, .stream = stream},
    };
    return station;
}

ferry_status_t fy_station_create(fy_engine_t *engine, const fy_stream_t *on, size_t capacity,
                                 fy_station_t **station)
{
    fy_slot_t *slot;
    ferry_status_t status = fy_slot_take(on->device, FY_SLOT_MAILBOX, &slot);
    if (status != FERRY_OK)
        return status;
    *station = allocate(engine, slot, on->handle, capacity);
    return *station ? FERRY_OK : fy_fail_memory("a stream wait");
}

fy_station_t *fy_station_try(fy_engine_t *engine, const fy_stream_t *on, size_t capacity)
{
    fy_slot_t *slot = fy_slot_try(on->device, FY_SLOT_MAILBOX);
    return slot ? allocate(engine, slot, on->handle, capacity) : NULL;
}

unsigned fy_station_steps_for(const fy_op_t *op, const fy_device_t *device)
{
    const fy_plan_t *plan = &op->plan;
    if (!plan->port || plan->memory.device != device || op->copy.copier || fy_needs_no_kernel(op))
        return 0;
    if (plan->sends)
        return !(plan->preload && plan->staged);
    return plan->staged ? fy_copy_parts(op->matched ? op->length : plan->bytes) : 1;
}

/* A copy that crosses a link cannot use the whole device, so it leaves the rest to others. */
static void widen(fy_station_t *station, size_t bytes, bool local)
{
    fy_grid_hint_t *extent = &station->itinerary.extent;
    if (bytes <= extent->largest)
        return;
    extent->largest = bytes;
    extent->width = local ? 0 : (unsigned)station->engine->settings.copy_blocks;
}

static fy_seat_t *add_seat(fy_station_t *station, fy_op_t *op)
{
    fy_seat_t *seat = &station->seats[station->count++];
    *seat = (fy_seat_t){.station = station, .op = op};
    fy_list_append(&op->seats, &seat->node);
    fy_op_hold(op);
    return seat;
}

void fy_station_add(fy_station_t *station, fy_op_t *op, unsigned steps)
{
    fy_seat_t *seat = add_seat(station, op);
    station->itinerary.last_park |= !steps || op->plan.sends;
    if (!steps)
        return;
    const fy_relation_t *relation = op->link ? &op->link->relation : NULL;
    op->copy.copier = seat;
    station->copiers++;
    station->steps = steps;
    station->itinerary.extent.likely_idle = op->plan.sends;
    widen(station, op->matched ? FY_MIN(op->length, op->plan.bytes) : op->plan.bytes,
          !op->plan.staged && relation && (relation->same_gpu || relation->same_process));
}

static void issue_seqs(fy_station_t *station)
{
    fy_slot_t *slot = station->watch.slot;
    station->itinerary.steps = station->steps;
    station->itinerary.launch = (fy_launch_t){
        .mailbox = slot->mailbox,
        .scratch = slot->scratch,
        .stamp = slot->stamp + slot->issued,
        .seq = slot->issued + FY_SEQ_STEP,
        .count = station->copiers,
        .announce = station->private,
    };
    if (!station->itinerary.captured)
        slot->issued = fy_station_seq(station, station->steps);
    for (unsigned i = 0; i < station->copiers; i++)
        __atomic_store_n(&slot->mailbox->descs[i].seq, FY_NO_SEQ, __ATOMIC_RELAXED);
}

static void make_kernel_optional(fy_station_t *station)
{
    const fy_op_t *op = station->seats[0].op;
    fy_slot_open_option(station->watch.slot, fy_station_seq(station, 0));
    station->itinerary.optional = station->watch.slot;
    station->itinerary.answer_is_near = op->fused && op->link && op->link->pulls_early;
}

fy_itinerary_t fy_station_open(fy_station_t *station)
{
    issue_seqs(station);
    if (station->itinerary.extent.likely_idle && !station->itinerary.captured)
        make_kernel_optional(station);
    station->engine->stations++;
    fy_parks++;
    fy_watch_add(&station->engine->watches, &station->watch,
                 (fy_flag_value_t){.flag = &fy_station_mailbox(station)->arrived,
                                   .value = fy_station_seq(station, 0)},
                 false);
    fy_station_poke(station);
    return station->itinerary;
}

fy_itinerary_t fy_station_record(fy_station_t *station, bool first_on_stream)
{
    station->itinerary.captured = true;
    station->itinerary.rewinds = first_on_stream;
    issue_seqs(station);
    return station->itinerary;
}

fy_watch_t *fy_station_replay(const fy_station_t *model, fy_stop_t *stop)
{
    fy_station_t *station = malloc(sizeof *station + model->count * sizeof(fy_seat_t));
    if (!station)
        return NULL;
    *station = *model;
    station->stop = stop;
    station->count = 0;
    for (size_t i = 0; i < model->count; i++) {
        fy_seat_t *seat = add_seat(station, model->seats[i].op->replica);
        if (i < model->copiers)
            seat->op->copy.copier = seat;
    }
    if (!station->itinerary.rewinds)
        fy_flag_write(&fy_station_mailbox(station)->go, station->watch.slot->issued);
    fy_station_open(station);
    return &station->watch;
}

void fy_station_close(fy_station_t *model)
{
    fy_mailbox_t *mailbox = fy_station_mailbox(model);
    for (unsigned i = 0; i < model->copiers; i++)
        fy_flag_write(&mailbox->descs[i].seq, FY_NO_SEQ);
    fy_flag_write(&mailbox->closed, 1);
    fy_flag_raise(&mailbox->go, fy_station_seq(model, model->steps));
}

/* Once this has said yes, the station counts on the kernel. */
static bool kernel_is_wanted(const fy_itinerary_t *way)
{
    uint32_t seq = way->launch.seq;
    if (!way->optional)
        return true;
    int64_t until = way->answer_is_near ? fy_now() + ANSWER_TIME : 0;
    while (until && fy_slot_option_is_open(way->optional, seq) && fy_now() < until)
        fy_pause();
    return fy_slot_take_option(way->optional, seq);
}

/* `unfinished` says that the stream will never make the station's last write. */
static ferry_status_t follow_itinerary(const fy_itinerary_t *way, bool *unfinished)
{
    fy_device_t *device = way->device;
    fy_launch_t launch = way->launch;
    fy_flag_value_t arrival = {.flag = &launch.mailbox->arrived, .value = launch.seq};
    fy_flag_value_t park = {&launch.mailbox->go, launch.seq, way->captured, way->rewinds};
    ferry_status_t status = FERRY_OK;
    for (unsigned step = 0; status == FERRY_OK && step < way->steps; step++) {
        status = device->ops->signal(device, way->stream, arrival, park);
        if (status == FERRY_OK && !kernel_is_wanted(way))
            return FERRY_OK;
        if (status == FERRY_OK)
            status = device->ops->run_mailbox(device, way->stream, &launch, way->extent);
        arrival.flag = NULL;
        park.rewind = false;
        park.value = launch.seq += FY_SEQ_STEP;
    }
    *unfinished = (status != FERRY_OK || !way->steps) && !way->captured;
    if (status == FERRY_OK && way->last_park)
        status = device->ops->signal(device, way->stream, arrival, park);
    return status;
}

ferry_status_t fy_station_enqueue(fy_station_t *station, const fy_itinerary_t *itinerary,
                                  ferry_comm_t *comm)
{
    bool unfinished = false;
    ferry_status_t status = follow_itinerary(itinerary, &unfinished);
    if (status == FERRY_OK)
        return status;
    fy_lock(comm->engine);
    fy_comm_fail(comm, status, "a stream wait could not be enqueued: %s", ferry_last_error());
    fy_progress_settle(comm->engine);
    if (unfinished)
        fy_watch_abandon(&station->watch);
    fy_unlock(comm->engine);
    return status;
}

static void launch_privately(fy_errand_t *errand)
{
    fy_station_t *station = FY_OWNER(errand, fy_station_t, errand);
    fy_engine_t *engine = station->engine;
    fy_itinerary_t way = station->itinerary;
    fy_op_t *op = station->seats[0].op;
    if (!station->running) { /* recalled already */
        fy_station_retire(station);
        return;
    }
    fy_watch_add(&engine->watches, &station->watch,
                 (fy_flag_value_t){.flag = &way.launch.mailbox->finished, .value = way.launch.seq},
                 false);
    engine->enqueuing++;
    fy_unlock(engine);
    ferry_status_t status =
        way.device->ops->run_mailbox(way.device, way.stream, &way.launch, way.extent);
    fy_lock(engine);
    engine->enqueuing--;
    if (status == FERRY_OK)
        return;
    if (op->comm)
        fy_comm_fail(op->comm, status, "a copy could not be launched: %s", ferry_last_error());
    fy_watch_abandon(&station->watch);
}

/* Kernels that compute all but stop while many reads of host memory are under way. A quarter of the
 * blocks still keeps ahead of a network. */
static void keep_in_background(fy_grid_hint_t *extent)
{
    extent->width = (extent->width + 3) / 4;
}

void fy_station_launch(fy_op_t *op, fy_slot_t *slot)
{
    fy_copy_desc_t job;
    fy_station_t *station = allocate(op->engine, slot, op->plan.port->stream, 1);
    if (!station) {
        fy_link_doom(op->link, FERRY_ERR_NOMEM, "out of host memory for a copy");
        return;
    }
    station->private = station->released = true;
    station->steps = station->step = station->copiers = 1;
    station->errand.run = launch_privately;
    issue_seqs(station);
    fy_seat_t *seat = add_seat(station, op);
    op->copy.launches++;
    if (fy_ipc_verify(op) && fy_copy_next(op, false, &job)) {
        widen(station, job.bytes, op->copy.local);
        if (op->plan.staged && !op->by_ipc && !op->host_waited)
            keep_in_background(&station->itinerary.extent);
        fy_seat_grant(seat, &job, fy_station_seq(station, 0));
    }
    fy_errand_add(op->engine, &station->errand);
}
