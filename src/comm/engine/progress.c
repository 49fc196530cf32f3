#include "comm/engine/progress.h"

#include "base/numa.h"
#include "comm/engine/replay.h"
#include "comm/engine/tick.h"
#include "comm/request/handle.h"
#include "comm/request/report.h"
#include "comm/request/timer.h"
#include "comm/route/routes.h"
#include "comm/transport/channel.h"

#include <sched.h>
#include <unistd.h>

#define NAP FY_MS
#define BURST_GAP (20 * FY_US) /* at most, between the calls of a burst */

enum {
    SWEEP_WHILE_POLLING = 2,
    SWEEP_BEFORE_SLEEP = 128,
    POLLS_PER_CLOCK = 8,
    BURST_CALLS = 8
};

static bool step(fy_engine_t *engine, unsigned sweep)
{
    fy_core_t *core = &engine->core;
    fy_device_t *entered = fy_core_enter_gpu(core);
    bool events = fy_watches_pending(&core->watches) && fy_watches_poll(&core->watches, sweep);
    events |= !fy_list_empty(&engine->graphs) && fy_replays_poll(engine);
    if (events) /* what a flag has released is more urgent than the next message */
        fy_core_drain(core);
    events |= fy_channels_poll(&engine->transport, sweep == SWEEP_BEFORE_SLEEP);
    events |= core->polled && fy_routes_poll(&engine->requests);
    events |= !fy_list_empty(&engine->windows.polled) &&
              engine->requests.window_hooks->poll(&engine->windows.polled);
    events |= engine->requests.sleepers && fy_timers_poll(&engine->requests);
    events |= fy_core_drain(core);
    fy_core_leave_gpu(entered);
    return events;
}

/* Lets other threads have the lock, and the core if they want it. One that sleeps on the lock needs
 * time to wake, or it would get no turn for as long as a long message moves. */
static void give_way_may_unlock(fy_core_t *core, int64_t now, int64_t idle)
{
    fy_unlock(core);
    fy_relax(now, idle);
    for (int i = 0; i < 200 && atomic_load_explicit(&core->contenders, memory_order_relaxed); i++)
        fy_pause();
    while (atomic_load_explicit(&core->blocked, memory_order_relaxed) && fy_now() - now < NAP)
        sched_yield();
    fy_lock(core);
}

/* ---- Callers ---- */

void fy_progress_poll(fy_engine_t *engine)
{
    step(engine, SWEEP_WHILE_POLLING);
}

void fy_progress_note_call(fy_engine_t *engine, bool needs_no_host)
{
    if (!needs_no_host) {
        if (engine->burst.calls >= BURST_CALLS)
            engine->burst.until = 0;
        engine->burst.calls = 0;
        return;
    }
    int64_t now = fy_now();
    bool quick = now - engine->burst.last_call < BURST_GAP;
    engine->burst.calls = quick ? FY_MIN(engine->burst.calls + 1, BURST_CALLS) : 0;
    engine->burst.last_call = now;
    if (engine->burst.calls < BURST_CALLS)
        return;
    atomic_store_explicit(&engine->burst.until, now + BURST_GAP, memory_order_relaxed);
    step(engine, SWEEP_WHILE_POLLING);
}

static void leave_it_to_thread_may_unlock(fy_engine_t *engine, int64_t deadline)
{
    fy_core_t *core = &engine->core;
    fy_wakeup_t *wakeup = &core->wakeup;
    wakeup->drivers--;
    wakeup->sleepers++;
    engine->progress.called = false;
    if (wakeup->state == FY_THREAD_NAPPING || fy_core_must_poll(core) || fy_core_needs_arming(core))
        fy_core_wake_progress(core);
    fy_cond_wait(&wakeup->changed, &core->lock, deadline);
    wakeup->sleepers--;
    wakeup->drivers++;
}

typedef struct {
    bool (*done)(void *argument);
    void *argument;
    uint64_t changes;
} condition_t;

static bool holds(const fy_core_t *core, condition_t *condition)
{
    if (condition->changes == core->wakeup.changes)
        return false;
    condition->changes = core->wakeup.changes;
    return condition->done(condition->argument);
}

bool fy_progress_until_may_unlock(fy_engine_t *engine, bool (*done)(void *argument), void *argument,
                                  int64_t deadline)
{
    fy_core_t *core = &engine->core;
    condition_t condition = {done, argument, core->wakeup.changes};
    int64_t last_event = 0;
    bool finished = done(argument);
    bool events = true;
    core->wakeup.drivers++;
    for (unsigned polls = 1; !finished; polls++) {
        engine->progress.called = true;
        events |= step(engine, SWEEP_WHILE_POLLING);
        bool has_work = !fy_list_empty(&core->work.host) || !fy_list_empty(&core->work.device);
        if (has_work) {
            events |= fy_work_run_host_may_unlock(core);
            fy_work_run_own_may_unlock(core);
        }
        finished = holds(core, &condition);
        if (finished || (polls % POLLS_PER_CLOCK && deadline && !has_work))
            continue;
        int64_t now = fy_now();
        if (now >= deadline)
            break;
        last_event = events ? now : last_event;
        events = false;
        if (now - last_event < core->settings.spin || !engine->progress.alive)
            give_way_may_unlock(core, now, now - last_event);
        else
            leave_it_to_thread_may_unlock(engine, deadline);
        finished = holds(core, &condition);
    }
    core->wakeup.drivers--;
    return finished;
}

bool fy_progress_within_may_unlock(fy_engine_t *engine, bool (*done)(void *argument),
                                   void *argument, int64_t deadline)
{
    int64_t left = deadline - fy_uptime_after(&engine->core, 0);
    do {
        if (fy_progress_until_may_unlock(engine, done, argument, fy_after(fy_now(), left)))
            return true;
        left = deadline - fy_uptime_after(&engine->core, 0);
    } while (left > 0 && engine->progress.alive);
    return false;
}

static bool has_ended(void *op)
{
    return fy_op_ended(op);
}

ferry_status_t fy_op_wait_may_unlock(fy_op_t *op, ferry_message_t *got)
{
    fy_progress_until_may_unlock(fy_engine_of(op->comm), has_ended, op, FY_NEVER);
    return fy_op_retire(op, got, true);
}

typedef struct {
    ferry_comm_t *comm;
    const ferry_request_t *requests;
    size_t count;
    const atomic_bool *given_up;
    bool pending;
    const fy_op_t *failed;
} batch_t;

/* One failure ends the wait, as the other transfers may never match. A size says the most. */
static bool is_decided(void *argument)
{
    batch_t *batch = argument;
    batch->pending = false;
    for (size_t i = 0; i < batch->count; i++) {
        const fy_op_t *op = fy_request_op(batch->comm, batch->requests[i]);
        if (!op)
            continue;
        if (!fy_op_ended(op))
            batch->pending = true;
        else if (op->status != FERRY_OK &&
                 (!batch->failed ||
                  (op->status == FERRY_ERR_SIZE && batch->failed->status != FERRY_ERR_SIZE)))
            batch->failed = op;
    }
    return batch->failed || !batch->pending || (batch->given_up && *batch->given_up);
}

ferry_status_t fy_ops_wait_may_unlock(ferry_comm_t *comm, const ferry_request_t *requests,
                                      size_t count, const atomic_bool *given_up)
{
    batch_t batch = {.comm = comm, .requests = requests, .count = count, .given_up = given_up};
    fy_progress_until_may_unlock(fy_engine_of(comm), is_decided, &batch, FY_NEVER);
    if (batch.failed)
        return fy_report_error(batch.failed);
    return batch.pending ? FERRY_PENDING : FERRY_OK;
}

/* ---- The progress thread ---- */

static void doze_may_unlock(fy_core_t *core, int descriptor, int64_t span)
{
    fy_wakeup_t *wakeup = &core->wakeup;
    wakeup->state = descriptor < 0 ? FY_THREAD_NAPPING : FY_THREAD_ARMED;
    fy_unlock(core);
    fy_wake_fd_sleep_unlocked(wakeup->wake_fd, descriptor, span);
    fy_lock(core);
    wakeup->state = FY_THREAD_AWAKE;
    wakeup->waking = false;
}

/* Arming fails for as long as sends are queued for a peer that has stopped. */
static void sleep_may_unlock(fy_engine_t *engine, int64_t now, int64_t idle, int64_t span)
{
    fy_core_t *core = &engine->core;
    fy_device_t *entered = fy_core_enter_gpu(core);
    int descriptor = fy_worker_arm(engine->transport.worker);
    fy_core_leave_gpu(entered);
    core->wakeup.unarmed = false;
    if (descriptor < 0 && idle < 200 * FY_US) {
        give_way_may_unlock(core, now, idle);
        return;
    }
    if (descriptor < 0 || fy_core_must_poll(core))
        span = FY_MIN(fy_backoff(idle), span);
    /* A writer may have missed the sign as it went up, so the first sleep under it is short. */
    if (core->wakeup.asleep && !atomic_exchange(core->wakeup.asleep, true))
        span = FY_MIN(50 * FY_US, span);
    doze_may_unlock(core, descriptor, span);
}

/* While somebody polls, the writers of rings are spared the system call that wakes a sleeper. */
static void show_awake(fy_wakeup_t *wakeup)
{
    if (wakeup->asleep && atomic_load_explicit(wakeup->asleep, memory_order_relaxed))
        *wakeup->asleep = false;
}

static bool is_burst(fy_engine_t *engine, int64_t now)
{
    return now < atomic_load_explicit(&engine->burst.until, memory_order_relaxed);
}

static void sit_out_burst_may_unlock(fy_engine_t *engine, int64_t start)
{
    fy_unlock(&engine->core);
    for (int64_t now = start; is_burst(engine, now) && now - start < NAP; now = fy_now())
        fy_relax(now, now - start);
    fy_lock(&engine->core);
}

static void serve_may_unlock(fy_engine_t *engine)
{
    fy_core_t *core = &engine->core;
    fy_wakeup_t *wakeup = &core->wakeup;
    int64_t last_event = fy_now();
    int64_t last_tick = last_event;
    bool hot = false; /* the latest event concerned work that a wake-up would delay */
    while (!engine->progress.stop) {
        int64_t now = fy_now();
        if (now - last_tick >= FY_TICK) {
            step(engine, SWEEP_BEFORE_SLEEP);
            fy_tick_may_unlock(engine, now);
            last_tick = now;
            continue;
        }
        if (wakeup->drivers) {
            show_awake(wakeup);
            fy_core_wake_helper(core);
            doze_may_unlock(core, -1, NAP);
            continue;
        }

        if (is_burst(engine, now)) {
            show_awake(wakeup);
            sit_out_burst_may_unlock(engine, now);
            wakeup->new_work = true;
            continue;
        }

        bool polling = hot && now - last_event < core->settings.spin;
        bool events = step(engine, polling ? SWEEP_WHILE_POLLING : SWEEP_BEFORE_SLEEP);
        bool has_work = !fy_list_empty(&core->work.host);
        if (has_work)
            events |= fy_work_run_host_may_unlock(core);
        fy_core_wake_helper(core);
        bool busy = fy_core_must_poll(core) || core->parks;
        if (events || wakeup->new_work) {
            hot = polling || wakeup->new_work || busy || engine->transport.inflight;
            last_event = now;
            wakeup->new_work = false;
        }
        /* A caller that polled a moment ago will soon do so again, and wants the core. Arming
         * would also make every sender to this rank pay for a wake-up. */
        bool stand_by = engine->progress.called && !busy && !wakeup->sleepers;
        engine->progress.called = false;
        if (stand_by || events)
            show_awake(wakeup);
        if (has_work && !events) /* the lock was dropped, so what has been seen is out of date */
            continue;
        if (stand_by && !has_work) {
            hot = false;
            doze_may_unlock(core, -1, NAP);
        } else if (events || (hot && now - last_event < core->settings.spin)) {
            give_way_may_unlock(core, now, now - last_event);
        } else {
            sleep_may_unlock(engine, now, now - last_event, last_tick + FY_TICK - now);
        }
    }
}

static void *run_thread(void *argument)
{
    fy_engine_t *engine = argument;
    fy_core_t *core = &engine->core;
    fy_control_t *control = engine->transport.control;
    fy_thread_tune(core->settings.affinity == FY_AFFINITY_WIDE);
    unsigned cores = fy_thread_cores(); /* of all nodes, as they are divided among all ranks */
    fy_numa_move_thread(core->node);
    if (control)
        pthread_mutex_lock(&control->life);

    fy_lock(core);
    engine->progress.cores = cores;
    engine->progress.alive = true;
    pthread_cond_broadcast(&core->wakeup.changed);
    while (!engine->progress.started && !engine->progress.stop)
        doze_may_unlock(core, -1, FY_SECOND);
    serve_may_unlock(engine);
    engine->progress.alive = false;
    pthread_cond_broadcast(&core->wakeup.changed);
    fy_unlock(core);

    if (control)
        pthread_mutex_unlock(&control->life);
    return NULL;
}

ferry_status_t fy_progress_start_unlocked(fy_engine_t *engine)
{
    fy_core_t *core = &engine->core;
    ferry_status_t status = fy_wake_fd_open(&core->wakeup.wake_fd);
    if (status != FERRY_OK)
        return status;
    status = fy_thread_start(&engine->progress.thread, "ferry-progress", run_thread, engine);
    if (status != FERRY_OK) {
        close(core->wakeup.wake_fd);
        return status;
    }
    fy_lock(core);
    engine->progress.running = true;
    while (!engine->progress.alive)
        pthread_cond_wait(&core->wakeup.changed, &core->lock);
    fy_unlock(core);
    return FERRY_OK;
}

void fy_progress_go_unlocked(fy_engine_t *engine)
{
    fy_lock(&engine->core);
    engine->progress.started = true;
    fy_core_wake_progress(&engine->core);
    fy_unlock(&engine->core);
}

void fy_progress_stop_unlocked(fy_engine_t *engine)
{
    fy_lock(&engine->core);
    bool running = engine->progress.running;
    engine->progress.running = false;
    engine->progress.stop = true;
    fy_core_wake_progress(&engine->core);
    fy_unlock(&engine->core);
    if (running) {
        pthread_join(engine->progress.thread, NULL);
        close(engine->core.wakeup.wake_fd);
    }
}
