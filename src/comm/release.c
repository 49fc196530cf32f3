#include "comm/release.h"

#include "comm/comm.h"
#include "comm/copy.h"
#include "comm/graph.h"
#include "comm/ipc.h"
#include "comm/match.h"
#include "device/flag.h"
#include "device/reclaim.h"

#include <stdlib.h>

void fy_station_poke(fy_station_t *station)
{
    if (!station->private && !fy_list_linked(&station->poked_node))
        fy_list_append(&station->engine->poked_stations, &station->poked_node);
}

bool fy_station_started(const fy_station_t *station)
{
    return station->arrived ||
           fy_flag_reached(&fy_station_mailbox(station)->arrived, fy_station_seq(station, 0));
}

/* ---- Grants ---- */

void fy_seat_grant(fy_seat_t *seat, const fy_copy_desc_t *job, uint32_t seq)
{
    fy_station_t *station = seat->station;
    fy_copy_desc_t *entry = &fy_station_mailbox(station)->descs[seat - station->seats];
    entry->to = job->to;
    entry->from = job->from;
    entry->bytes = job->bytes;
    entry->remote = job->remote;
    entry->scattered = job->scattered;
    entry->offset = job->offset;
    entry->shift = job->shift;
    __atomic_store_n(&entry->seq, seq, __ATOMIC_RELEASE);
    seat->granted = job->bytes;
    seat->op->copy.runner = seat;
    station->running++;
    station->running_seq = seq;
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
    fy_flag_write(&fy_station_mailbox(station)->descs[seat - station->seats].seq, FY_NO_SEQ);
    if (fy_station_started(station))
        return false;
    end_grant(seat, false);
    return true;
}

static bool can_have_bell(const fy_station_t *station)
{
    return station->count == 1 && station->steps <= 1 && !station->itinerary.rewinds;
}

void fy_station_prime(fy_seat_t *seat, fy_frame_t *frame)
{
    fy_station_t *station = seat->station;
    const fy_op_t *op = seat->op;
    if (!can_have_bell(station) || station->step || station->running)
        return;
    fy_copy_desc_t job = fy_copy_job(op, op->length);
    fy_seat_grant(seat, &job, fy_station_seq(station, 0));
    seat->served = station->primed = true;
    fy_bell_attach(frame, station->watch.slot, fy_station_seq(station, 0) - FY_SEQ_STEP);
}

void fy_station_offer_bell(const fy_seat_t *seat, fy_frame_t *frame)
{
    const fy_station_t *station = seat->station;
    if (can_have_bell(station))
        fy_bell_attach(frame, station->watch.slot,
                       fy_station_seq(station, station->steps) - FY_SEQ_STEP);
}

/* ---- Releasing the stream ---- */

bool fy_needs_no_kernel(const fy_op_t *op)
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

static bool has_job(const fy_station_t *station, const fy_op_t *op, fy_copy_desc_t *job)
{
    return may_grant(station, op) && fy_copy_next(op, station->step + 1 == station->steps, job);
}

/* Whether it is known what the next kernel does for every seat. A station claims no copy while
 * another of its seats keeps it waiting, since the peer's wait would then wait for that too. */
static bool decide(fy_station_t *station)
{
    bool must_ask = false;
    fy_copy_desc_t job;
    for (unsigned n = 0, start = station->laggard; n < station->copiers; n++) {
        station->laggard = (start + n) % station->copiers;
        const fy_op_t *op = station->seats[station->laggard].op;
        if (fy_needs_no_kernel(op))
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
        if (fy_needs_no_kernel(op))
            continue;
        if (must_ask && fy_ipc_may_ask(op))
            fy_ipc_ask(op);
        else if (!must_ask && (!fy_copy_recall(op) || !fy_ipc_verify(op)))
            return false;
    }
    return !must_ask;
}

/* False if the kernel has work, or the caller has got as far as launching it. */
static bool drop_kernel(fy_station_t *station)
{
    if (!station->itinerary.optional)
        return false;
    for (unsigned i = 0; i < station->copiers; i++) {
        if (!fy_needs_no_kernel(station->seats[i].op))
            return false;
    }
    if (!fy_slot_take_option(station->watch.slot, fy_station_seq(station, 0)))
        return false;
    station->steps = 0;
    return true;
}

static void release_step(fy_station_t *station)
{
    uint32_t seq = fy_station_seq(station, station->step);
    bool more = false;
    for (unsigned i = 0; i < station->copiers; i++) {
        fy_seat_t *seat = &station->seats[i];
        fy_copy_desc_t job;
        if (fy_needs_no_kernel(seat->op) || !has_job(station, seat->op, &job))
            continue;
        fy_seat_grant(seat, &job, seq);
        seat->served = seat->op->copy.final;
        more |= !seat->served;
    }
    station->step = more ? station->step + 1 : station->steps;
    fy_flag_raise(&fy_station_mailbox(station)->go, fy_station_seq(station, station->step - 1));
    /* Telling the sender lets its stream get its idle kernel behind it, which one frame is worth
     * and a frame for each of many is not. */
    for (unsigned i = 0; i < station->copiers; i++) {
        fy_op_t *op = station->seats[i].op;
        if (station->seats[i].granted && (station->count == 1 || op->ipc.offered))
            fy_ipc_claim(op);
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
        fy_flag_raise(&fy_station_mailbox(station)->go, fy_station_seq(station, station->steps));
    station->released = true;
    station->engine->stations--;
    fy_parks--;
}

/* ---- Following the stream ---- */

void fy_station_retire(fy_station_t *station)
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
        fy_flag_write(&fy_station_mailbox(station)->finished, station->watch.slot->issued);
        fy_stop_passed(station->stop);
    } else {
        fy_slot_give(station->watch.slot);
    }
    free(station);
}

/* Watches for the stream's next write, or retires the station if it has made its last. */
static void follow(fy_station_t *station)
{
    fy_mailbox_t *mailbox = fy_station_mailbox(station);
    if (fy_list_linked(&station->watch.lane_node))
        return;
    bool all_sent = station->steps && station->step == station->steps;
    uint32_t awaited =
        station->running ? station->running_seq : fy_station_seq(station, station->steps - 1);
    if (station->running || (all_sent && !fy_flag_reached(&mailbox->finished, awaited)))
        fy_watch_add(&station->engine->watches, &station->watch,
                     (fy_flag_value_t){.flag = &mailbox->finished, .value = awaited}, true);
    else if (station->released)
        fy_station_retire(station);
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
        fy_flag_raise(&fy_station_mailbox(station)->go, fy_station_seq(station, 0));
    }
    if (station->step < station->steps && !station->running && decide(station) &&
        !drop_kernel(station))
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
                  fy_flag_read(&fy_station_mailbox(station)->finished) == station->running_seq + 1;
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
    fy_slot_t *slot = station->watch.slot;
    for (unsigned i = 0; i < station->copiers; i++)
        fy_flag_write(&slot->mailbox->descs[i].seq, FY_NO_SEQ);
    if (!station->released)
        set_released(station);
    if (!station->stop) {
        slot->owed = station->steps ? &slot->mailbox->finished : &slot->mailbox->arrived;
        slot->owed_value = fy_station_seq(station, station->steps ? station->steps - 1 : 0);
    }
    fy_station_retire(station);
}

void fy_station_on_flag(fy_watch_t *watch, bool reached)
{
    fy_station_t *station = FY_OWNER(watch, fy_station_t, watch);
    if (!reached) {
        give_up(station);
        return;
    }
    if (watch->flag == &fy_station_mailbox(station)->finished) {
        take_results(station);
    } else {
        station->arrived = true;
        if (station->stop)
            fy_flag_write(&fy_station_mailbox(station)->arrived, watch->slot->issued);
        if (station->seats[0].op->fused && !station->seats[0].op->plan.preload)
            fy_op_set_ready(station->seats[0].op);
    }
    fy_station_poke(station);
    follow(station);
}
