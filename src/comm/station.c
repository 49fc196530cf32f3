#include "comm/station.h"

#include "comm/comm.h"
#include "comm/copy.h"
#include "comm/graph.h"
#include "comm/ipc.h"
#include "comm/match.h"
#include "device/flag.h"
#include "device/janitor.h"

#include <stdlib.h>

static fy_desk_t *desk_of(const fy_station_t *station)
{
    return station->itinerary.launch.desk;
}

static uint32_t ticket_of(const fy_station_t *station, unsigned step)
{
    return station->itinerary.launch.ticket + step * FY_TICKET_STEP;
}

void fy_station_poke(fy_station_t *station)
{
    if (!station->private && !fy_list_linked(&station->poked_node))
        fy_list_append(&station->engine->poked_stations, &station->poked_node);
}

bool fy_station_started(const fy_station_t *station)
{
    return station->arrived || fy_flag_reached(&desk_of(station)->arrived, ticket_of(station, 0));
}

/* ---- Grants ---- */

static void grant(fy_seat_t *seat, const fy_job_t *job, uint32_t ticket)
{
    fy_station_t *station = seat->station;
    fy_job_t *entry = &desk_of(station)->jobs[seat - station->seats];
    entry->to = job->to;
    entry->from = job->from;
    entry->bytes = job->bytes;
    entry->remote = job->remote;
    entry->scattered = job->scattered;
    entry->offset = job->offset;
    entry->shift = job->shift;
    __atomic_store_n(&entry->ticket, ticket, __ATOMIC_RELEASE);
    seat->granted = job->bytes;
    seat->op->copy.runner = seat;
    station->running++;
    station->running_ticket = ticket;
    fy_op_touch(seat->op, 1);
}

static void end_grant(fy_seat_t *seat, bool copied)
{
    fy_op_t *op = seat->op;
    op->copy.done += copied ? seat->granted : 0;
    op->copy.runner = NULL;
    seat->granted = 0;
    seat->station->running--;
    fy_op_touch(op, -1);
    fy_op_poke(op);
}

bool fy_station_withdraw(fy_seat_t *seat)
{
    fy_station_t *station = seat->station;
    fy_flag_write(&desk_of(station)->jobs[seat - station->seats].ticket, FY_NO_TICKET);
    if (fy_station_started(station))
        return false;
    end_grant(seat, false);
    return true;
}

static bool can_have_bell(const fy_station_t *station)
{
    return station->count == 1 && station->steps == 1 && !station->itinerary.rewinds;
}

void fy_station_prime(fy_seat_t *seat, fy_frame_t *frame)
{
    fy_station_t *station = seat->station;
    const fy_op_t *op = seat->op;
    if (!can_have_bell(station) || station->step || station->running)
        return;
    fy_job_t job = fy_copy_job(op, op->length);
    grant(seat, &job, ticket_of(station, 0));
    seat->served = station->primed = true;
    fy_bell_attach(frame, station->watch.cell, ticket_of(station, 0) - FY_TICKET_STEP);
}

void fy_station_offer_bell(const fy_seat_t *seat, fy_frame_t *frame)
{
    if (can_have_bell(seat->station))
        fy_bell_attach(frame, seat->station->watch.cell, ticket_of(seat->station, 0));
}

/* ---- Releasing the stream ---- */

static bool needs_no_kernel(const fy_op_t *op)
{
    if (op->status != FERRY_PENDING)
        return true;
    return op->plan.sends && (op->ipc.pulled || op->delivered || op->copy.done == op->length);
}

/* A receive that is ready only here can be granted before the stream arrives: it runs in order. */
static bool may_grant(const fy_station_t *station, const fy_op_t *op)
{
    return (station->arrived && op->ready) || (op->fused && !op->plan.sends);
}

static bool has_job(const fy_station_t *station, const fy_op_t *op, fy_job_t *job)
{
    return may_grant(station, op) && fy_copy_next(op, station->step + 1 == station->steps, job);
}

/* Whether it is known what the next kernel does for every seat. A station claims no copy while
 * another of its seats keeps it waiting, since the peer's wait would then wait for that too. */
static bool decide(fy_station_t *station)
{
    bool must_ask = false;
    fy_job_t job;
    for (unsigned n = 0, start = station->laggard; n < station->copiers; n++) {
        station->laggard = (start + n) % station->copiers;
        const fy_op_t *op = station->seats[station->laggard].op;
        if (needs_no_kernel(op))
            continue;
        /* Recalling the other seats' launches would only have them launched again. */
        if (op->copy.runner && fy_station_started(op->copy.runner->station))
            return false;
        if (has_job(station, op, &job))
            continue;
        if (!station->arrived || !fy_ipc_may_ask(op))
            return false;
        must_ask = true;
    }
    for (unsigned i = 0; i < station->copiers; i++) {
        fy_op_t *op = station->seats[i].op;
        if (needs_no_kernel(op))
            continue;
        if (must_ask && fy_ipc_may_ask(op))
            fy_ipc_ask(op);
        else if (!must_ask && (!fy_copy_recall(op) || !fy_ipc_verify(op)))
            return false;
    }
    return !must_ask;
}

static void release_step(fy_station_t *station)
{
    uint32_t ticket = ticket_of(station, station->step);
    bool more = false;
    for (unsigned i = 0; i < station->copiers; i++) {
        fy_seat_t *seat = &station->seats[i];
        fy_job_t job;
        if (needs_no_kernel(seat->op) || !has_job(station, seat->op, &job))
            continue;
        grant(seat, &job, ticket);
        seat->served = seat->op->copy.final;
        more |= !seat->served;
    }
    station->step = more ? station->step + 1 : station->steps;
    fy_flag_raise(&desk_of(station)->go, ticket_of(station, station->step - 1));
    for (unsigned i = 0; i < station->copiers; i++) {
        if (station->seats[i].granted)
            fy_ipc_claim(station->seats[i].op);
    }
}

static bool all_served(const fy_station_t *station)
{
    for (size_t i = 0; i < station->count; i++) {
        if (!station->seats[i].served && station->seats[i].op->status == FERRY_PENDING)
            return false;
    }
    return true;
}

static void set_released(fy_station_t *station)
{
    /* A replay's flag must not be raised once the stream has passed it. */
    if (station->itinerary.last_park || station->step < station->steps)
        fy_flag_raise(&desk_of(station)->go, ticket_of(station, station->steps));
    station->released = true;
    station->engine->stations--;
    fy_parks--;
}

/* ---- Following the stream ---- */

static void retire(fy_station_t *station)
{
    fy_list_remove(&station->poked_node);
    for (size_t i = 0; i < station->count; i++) {
        fy_seat_t *seat = &station->seats[i];
        fy_op_t *op = seat->op;
        if (seat->granted)
            end_grant(seat, false);
        if (op->copy.copier == seat)
            op->copy.copier = NULL;
        op->copy.launches -= station->private;
        fy_list_remove(&seat->node);
        fy_op_poke(op);
        fy_op_drop(op);
    }
    if (station->stop) {
        fy_flag_write(&desk_of(station)->finished, station->watch.cell->issued);
        fy_stop_passed(station->stop);
    } else {
        fy_cell_give(station->watch.cell);
    }
    free(station);
}

/* Watches for the stream's next write, or retires the station if it has made its last. */
static void follow(fy_station_t *station)
{
    fy_desk_t *desk = desk_of(station);
    if (fy_list_linked(&station->watch.lane_node))
        return;
    bool all_sent = station->steps && station->step == station->steps;
    uint32_t awaited =
        station->running ? station->running_ticket : ticket_of(station, station->steps - 1);
    if (station->running || (all_sent && !fy_flag_reached(&desk->finished, awaited)))
        fy_watch_add(&station->engine->watches, &station->watch,
                     (fy_mark_t){.flag = &desk->finished, .value = awaited}, true);
    else if (station->released)
        retire(station);
}

static void release_what_is_due(fy_station_t *station)
{
    if (station->released || (station->itinerary.rewinds && !station->arrived))
        return;
    if (station->primed) {
        const fy_op_t *op = station->seats[0].op;
        if (op->status == FERRY_PENDING && !op->message->ready && station->running)
            return;
        station->primed = false;
        station->step = 1;
        fy_flag_raise(&desk_of(station)->go, ticket_of(station, 0));
    }
    if (station->step < station->steps && !station->running && decide(station))
        release_step(station);
    if (station->step == station->steps && all_served(station))
        set_released(station);
}

void fy_station_advance(fy_station_t *station)
{
    release_what_is_due(station);
    follow(station);
}

static void take_results(fy_station_t *station)
{
    /* Only a private launch can be recalled while its operation lives. */
    bool copied = !station->private ||
                  fy_flag_read(&desk_of(station)->finished) == station->running_ticket + 1;
    for (unsigned i = 0; i < station->copiers; i++) {
        fy_seat_t *seat = &station->seats[i];
        if (!seat->granted)
            continue;
        end_grant(seat, copied);
        if (!seat->op->plan.sends)
            fy_ipc_verify(seat->op);
    }
}

static void give_up(fy_station_t *station)
{
    fy_cell_t *cell = station->watch.cell;
    for (unsigned i = 0; i < station->copiers; i++)
        fy_flag_write(&cell->desk->jobs[i].ticket, FY_NO_TICKET);
    if (!station->released)
        set_released(station);
    if (!station->stop) {
        cell->owed = station->steps ? &cell->desk->finished : &cell->desk->arrived;
        cell->owed_value = ticket_of(station, station->steps ? station->steps - 1 : 0);
    }
    retire(station);
}

static void on_flag(fy_watch_t *watch, bool reached)
{
    fy_station_t *station = FY_OWNER(watch, fy_station_t, watch);
    if (!reached) {
        give_up(station);
        return;
    }
    if (watch->flag == &desk_of(station)->finished) {
        take_results(station);
    } else {
        station->arrived = true;
        if (station->stop)
            fy_flag_write(&desk_of(station)->arrived, watch->cell->issued);
        if (station->seats[0].op->fused && !station->seats[0].op->plan.preload)
            fy_op_set_ready(station->seats[0].op);
    }
    fy_station_poke(station);
    follow(station);
}

/* ---- Making stations ---- */

static fy_station_t *allocate(fy_engine_t *engine, fy_cell_t *cell, void *stream, size_t capacity)
{
    fy_station_t *station = malloc(sizeof *station + capacity * sizeof(fy_seat_t));
    if (!station) {
        fy_cell_give(cell);
        return NULL;
    }
    *station = (fy_station_t){
        .watch = {.cell = cell, .stream = stream, .fire = on_flag},
        .engine = engine,
        .itinerary = {.device = cell->device, .stream = stream},
    };
    return station;
}

ferry_status_t fy_station_create(fy_engine_t *engine, const fy_stream_t *on, size_t capacity,
                                 fy_station_t **station)
{
    fy_cell_t *cell;
    ferry_status_t status = fy_cell_take(on->device, FY_CELL_DESK, &cell);
    if (status != FERRY_OK)
        return status;
    *station = allocate(engine, cell, on->handle, capacity);
    return *station ? FERRY_OK : fy_fail_memory("a stream wait");
}

fy_station_t *fy_station_try(fy_engine_t *engine, const fy_stream_t *on, size_t capacity)
{
    fy_cell_t *cell = fy_cell_try(on->device, FY_CELL_DESK);
    return cell ? allocate(engine, cell, on->handle, capacity) : NULL;
}

void fy_station_discard(fy_station_t *station)
{
    retire(station);
}

unsigned fy_station_steps_for(const fy_op_t *op, const fy_device_t *device)
{
    const fy_plan_t *plan = &op->plan;
    if (!plan->port || plan->memory.device != device || op->copy.copier || needs_no_kernel(op))
        return 0;
    if (plan->sends)
        return !(plan->preload && plan->staged);
    return plan->staged ? fy_copy_parts(op->matched ? op->length : plan->bytes) : 1;
}

/* A copy that crosses a link cannot use the whole device, so it leaves the rest to others. */
static void widen(fy_station_t *station, size_t bytes, bool local)
{
    fy_extent_t *extent = &station->itinerary.extent;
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
    widen(station, op->matched ? FY_MIN(op->length, op->plan.bytes) : op->plan.bytes,
          !op->plan.staged && relation && (relation->same_gpu || relation->same_process));
}

static void issue_tickets(fy_station_t *station)
{
    fy_cell_t *cell = station->watch.cell;
    station->itinerary.steps = station->steps;
    station->itinerary.launch = (fy_launch_t){
        .desk = cell->desk,
        .scratch = cell->scratch,
        .stamp = cell->stamp + cell->issued,
        .ticket = cell->issued + FY_TICKET_STEP,
        .count = station->copiers,
        .announce = station->private,
    };
    if (!station->itinerary.captured)
        cell->issued = ticket_of(station, station->steps);
    for (unsigned i = 0; i < station->copiers; i++)
        __atomic_store_n(&cell->desk->jobs[i].ticket, FY_NO_TICKET, __ATOMIC_RELAXED);
}

fy_itinerary_t fy_station_open(fy_station_t *station)
{
    issue_tickets(station);
    station->engine->stations++;
    fy_parks++;
    fy_watch_add(&station->engine->watches, &station->watch,
                 (fy_mark_t){.flag = &desk_of(station)->arrived, .value = ticket_of(station, 0)},
                 false);
    fy_station_poke(station);
    return station->itinerary;
}

fy_itinerary_t fy_station_record(fy_station_t *station, bool first_on_stream)
{
    station->itinerary.captured = true;
    station->itinerary.rewinds = first_on_stream;
    issue_tickets(station);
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
        fy_flag_write(&desk_of(station)->go, station->watch.cell->issued);
    fy_station_open(station);
    return &station->watch;
}

void fy_station_close(fy_station_t *model)
{
    fy_desk_t *desk = desk_of(model);
    for (unsigned i = 0; i < model->copiers; i++)
        fy_flag_write(&desk->jobs[i].ticket, FY_NO_TICKET);
    fy_flag_write(&desk->closed, 1);
    fy_flag_raise(&desk->go, ticket_of(model, model->steps));
}

/* `unfinished` says that the stream will never make the station's last write. */
static ferry_status_t follow_itinerary(const fy_itinerary_t *way, bool *unfinished)
{
    fy_device_t *device = way->device;
    fy_launch_t launch = way->launch;
    fy_mark_t arrival = {.flag = &launch.desk->arrived, .value = launch.ticket};
    fy_mark_t park = {&launch.desk->go, launch.ticket, way->captured, way->rewinds};
    ferry_status_t status = FERRY_OK;
    for (unsigned step = 0; status == FERRY_OK && step < way->steps; step++) {
        status = device->ops->signal(device, way->stream, arrival, park);
        if (status == FERRY_OK)
            status = device->ops->serve(device, way->stream, &launch, way->extent);
        arrival.flag = NULL;
        park.rewind = false;
        park.value = launch.ticket += FY_TICKET_STEP;
    }
    *unfinished = (status != FERRY_OK || !way->steps) && !way->captured;
    if (status == FERRY_OK && way->last_park)
        status = device->ops->signal(device, way->stream, arrival, park);
    return status;
}

ferry_status_t fy_station_enqueue(fy_station_t *station, const fy_itinerary_t *itinerary,
                                  ferry_comm_t *comm)
{
    bool unfinished;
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
        retire(station);
        return;
    }
    fy_watch_add(&engine->watches, &station->watch,
                 (fy_mark_t){.flag = &way.launch.desk->finished, .value = way.launch.ticket},
                 false);
    engine->enqueuing++;
    fy_unlock(engine);
    ferry_status_t status = way.device->ops->serve(way.device, way.stream, &way.launch, way.extent);
    fy_lock(engine);
    engine->enqueuing--;
    if (status == FERRY_OK)
        return;
    if (op->comm)
        fy_comm_fail(op->comm, status, "a copy could not be launched: %s", ferry_last_error());
    fy_watch_abandon(&station->watch);
}

void fy_station_launch(fy_op_t *op, fy_cell_t *cell)
{
    fy_job_t job;
    fy_station_t *station = allocate(op->engine, cell, op->plan.port->stream, 1);
    if (!station) {
        fy_link_doom(op->link, FERRY_ERR_NOMEM, "out of host memory for a copy");
        return;
    }
    station->private = station->released = true;
    station->steps = station->step = station->copiers = 1;
    station->errand.run = launch_privately;
    issue_tickets(station);
    fy_seat_t *seat = add_seat(station, op);
    op->copy.launches++;
    if (fy_ipc_verify(op) && fy_copy_next(op, false, &job)) {
        widen(station, job.bytes, op->copy.local);
        grant(seat, &job, ticket_of(station, 0));
    }
    fy_errand_add(op->engine, &station->errand);
}
