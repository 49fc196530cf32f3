#include "comm/progress.h"

#include "comm/comm.h"
#include "comm/graph.h"
#include "comm/tick.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define NAP FY_MS

enum {
    SWEEP_WHILE_POLLING = 2,
    SWEEP_BEFORE_SLEEP = 128,
    DRAIN_LIMIT = 100000,
    POLLS_PER_CLOCK = 8
};

/* UCX makes CUDA calls when it has GPU pointers, and needs their context for that. */
static bool enter_gpu(fy_engine_t *engine)
{
    return engine->direct_gpu && engine->direct_gpu->ops->enter(engine->direct_gpu);
}

static void leave_gpu(fy_engine_t *engine, bool entered)
{
    if (entered)
        engine->direct_gpu->ops->leave();
}

/* Failures come first, so that nothing is sent or released on behalf of what has failed. */
static bool settle_one(fy_engine_t *engine)
{
    fy_list_t *node;
    if ((node = fy_list_pop(&engine->failed_comms))) {
        fy_comm_wind_up(FY_OWNER(node, ferry_comm_t, failed_node));
    } else if ((node = fy_list_pop(&engine->doomed))) {
        for (int i = 0; i < DRAIN_LIMIT && fy_channels_poll(engine, true); i++)
            continue;
        fy_link_cut(FY_OWNER(node, fy_link_t, doomed_node));
    } else if ((node = fy_list_pop(&engine->poked_ops))) {
        fy_op_advance(FY_OWNER(node, fy_op_t, poked_node));
    } else if ((node = fy_list_pop(&engine->poked_stations))) {
        fy_station_advance(FY_OWNER(node, fy_station_t, poked_node));
    }
    return node;
}

void fy_progress_settle(fy_engine_t *engine)
{
    bool entered = enter_gpu(engine);
    while (settle_one(engine))
        continue;
    leave_gpu(engine, entered);
}

static bool step(fy_engine_t *engine, unsigned sweep)
{
    bool entered = enter_gpu(engine);
    bool events = fy_watches_pending(&engine->watches) && fy_watches_poll(&engine->watches, sweep);
    events |= !fy_list_empty(&engine->graphs) && fy_graphs_poll(engine);
    /* What a flag has released is more urgent than the next message. */
    while (events && settle_one(engine))
        continue;
    events |= fy_channels_poll(engine, sweep == SWEEP_BEFORE_SLEEP);
    events |= fy_ops_wake(engine);
    while (settle_one(engine))
        events = true;
    leave_gpu(engine, entered);
    return events;
}

/* Whether anything is awaited that wakes no descriptor. */
static bool must_poll(const fy_engine_t *engine)
{
    return fy_watches_pending(&engine->watches) || fy_ops_sleeping(engine) ||
           !fy_list_empty(&engine->congested) || !fy_list_empty(&engine->graphs);
}

/* Lets other threads have the lock, and the core if they want it. */
static void give_way(fy_engine_t *engine, int64_t now, int64_t idle)
{
    fy_unlock(engine);
    fy_relax(now, idle);
    for (int i = 0; i < 200 && atomic_load_explicit(&engine->contenders, memory_order_relaxed); i++)
        fy_pause();
    fy_lock(engine);
}

static void ring(fy_progress_t *progress)
{
    if (progress->state == FY_THREAD_AWAKE)
        return;
    progress->state = FY_THREAD_AWAKE;
    progress->waking = true;
    eventfd_write(progress->doorbell, 1);
}

void fy_progress_hand_over(fy_engine_t *engine)
{
    fy_progress_t *progress = &engine->progress;
    fy_errands_dispatch(engine, false);
    if (must_poll(engine) || engine->stations || progress->sleepers) {
        progress->stirred = true;
        if (!progress->drivers)
            ring(progress);
    } else if (progress->state == FY_THREAD_ARMED &&
               (engine->unarmed || (engine->board && !engine->board->asleep))) {
        ring(progress);
    }
}

void fy_progress_stand_in(fy_engine_t *engine)
{
    if (engine->progress.waking)
        step(engine, SWEEP_WHILE_POLLING);
}

void fy_progress_notify(fy_engine_t *engine)
{
    engine->changes++;
    if (engine->progress.sleepers)
        pthread_cond_broadcast(&engine->progress.changed);
}

void fy_progress_poll(fy_engine_t *engine)
{
    engine->progress.called = true;
    step(engine, SWEEP_WHILE_POLLING);
    fy_errands_dispatch(engine, true);
}

static void leave_it_to_thread(fy_engine_t *engine, int64_t deadline)
{
    fy_progress_t *progress = &engine->progress;
    progress->drivers--;
    progress->sleepers++;
    progress->called = false;
    fy_errands_dispatch(engine, false);
    if (progress->state == FY_THREAD_NAPPING || engine->unarmed || must_poll(engine) ||
        (engine->board && !engine->board->asleep))
        ring(progress);
    fy_cond_wait(&progress->changed, &engine->lock, deadline);
    progress->sleepers--;
    progress->drivers++;
}

bool fy_progress_until(fy_engine_t *engine, bool (*done)(void *argument), void *argument,
                       int64_t deadline)
{
    fy_progress_t *progress = &engine->progress;
    int64_t now = 0;
    int64_t last_event = 0;
    bool finished = done(argument);
    bool events = true;
    progress->drivers++;
    for (unsigned polls = 1; !finished; polls++) {
        progress->called = true;
        events |= step(engine, SWEEP_WHILE_POLLING);
        fy_errands_dispatch(engine, true);
        finished = done(argument);
        if (finished || (polls % POLLS_PER_CLOCK && deadline))
            continue;
        now = fy_now();
        if (now >= deadline)
            break;
        last_event = events ? now : last_event;
        events = false;
        if (now - last_event < engine->settings.spin || !progress->alive)
            give_way(engine, now, now - last_event);
        else
            leave_it_to_thread(engine, deadline);
        finished = done(argument);
    }
    progress->drivers--;
    return finished;
}

static void doze(fy_engine_t *engine, int descriptor, int64_t span)
{
    fy_progress_t *progress = &engine->progress;
    struct pollfd sources[] = {{progress->doorbell, POLLIN, 0}, {descriptor, POLLIN, 0}};
    struct timespec limit = fy_timespec(FY_MAX(span, 0));
    eventfd_t rings;
    progress->state = descriptor < 0 ? FY_THREAD_NAPPING : FY_THREAD_ARMED;
    fy_unlock(engine);
    if (ppoll(sources, FY_COUNT(sources), &limit, NULL) > 0 && sources[0].revents)
        eventfd_read(progress->doorbell, &rings);
    fy_lock(engine);
    progress->state = FY_THREAD_AWAKE;
    progress->waking = false;
}

/* Arming fails for as long as sends are queued for a peer that has stopped. */
static void sleep_until_event(fy_engine_t *engine, int64_t now, int64_t idle, int64_t span)
{
    bool entered = enter_gpu(engine);
    int descriptor = fy_worker_arm(engine->worker);
    leave_gpu(engine, entered);
    engine->unarmed = false;
    if (descriptor < 0 && idle < 200 * FY_US) {
        give_way(engine, now, idle);
        return;
    }
    if (descriptor < 0 || must_poll(engine))
        span = FY_MIN(fy_backoff(idle), span);
    /* A writer may have missed the sign as it went up, so the first sleep under it is short. */
    if (engine->board && !atomic_exchange(&engine->board->asleep, true))
        span = FY_MIN(50 * FY_US, span);
    doze(engine, descriptor, span);
}

/* While somebody polls, the writers of rings are spared the system call that wakes a sleeper. */
static void show_awake(fy_engine_t *engine)
{
    if (engine->board && atomic_load_explicit(&engine->board->asleep, memory_order_relaxed))
        engine->board->asleep = false;
}

static void serve(fy_engine_t *engine)
{
    fy_progress_t *progress = &engine->progress;
    int64_t last_event = fy_now();
    int64_t last_tick = last_event;
    bool hot = false; /* the latest event concerned work that a wake-up would delay */
    while (!progress->stop) {
        int64_t now = fy_now();
        if (now - last_tick >= FY_TICK) {
            step(engine, SWEEP_BEFORE_SLEEP);
            fy_tick(engine, now);
            fy_progress_settle(engine);
            last_tick = now;
        }
        if (progress->drivers) {
            show_awake(engine);
            fy_errands_dispatch(engine, false);
            doze(engine, -1, NAP);
            continue;
        }

        bool polling = hot && now - last_event < engine->settings.spin;
        bool events = step(engine, polling ? SWEEP_WHILE_POLLING : SWEEP_BEFORE_SLEEP);
        fy_errands_dispatch(engine, false);
        if (events || progress->stirred) {
            hot = polling || progress->stirred || must_poll(engine) || engine->stations ||
                  engine->parcels;
            last_event = now;
            progress->stirred = false;
        }
        /* A caller that polled a moment ago will soon do so again, and wants the core. Arming
         * would also make every sender to this rank pay for a wake-up. */
        bool stand_by =
            progress->called && !must_poll(engine) && !engine->stations && !progress->sleepers;
        progress->called = false;
        if (stand_by || events)
            show_awake(engine);
        if (stand_by) {
            hot = false;
            doze(engine, -1, NAP);
        } else if (events || (hot && now - last_event < engine->settings.spin)) {
            give_way(engine, now, now - last_event);
        } else {
            sleep_until_event(engine, now, now - last_event, last_tick + FY_TICK - now);
        }
    }
}

static void *run_thread(void *argument)
{
    fy_engine_t *engine = argument;
    fy_progress_t *progress = &engine->progress;
    fy_thread_tune(engine->settings.affinity == FY_AFFINITY_WIDE);
    if (engine->board)
        pthread_mutex_lock(&engine->board->life);

    fy_lock(engine);
    progress->cores = fy_thread_cores();
    progress->alive = true;
    pthread_cond_broadcast(&progress->changed);
    while (!progress->started && !progress->stop)
        doze(engine, -1, FY_SECOND);
    serve(engine);
    progress->alive = false;
    pthread_cond_broadcast(&progress->changed);
    fy_unlock(engine);

    if (engine->board)
        pthread_mutex_unlock(&engine->board->life);
    return NULL;
}

ferry_status_t fy_progress_start(fy_engine_t *engine)
{
    fy_progress_t *progress = &engine->progress;
    progress->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (progress->doorbell < 0)
        return fy_fail_errno(FERRY_ERR_NOMEM, errno, "cannot make an eventfd");
    ferry_status_t status =
        fy_thread_start(&progress->thread, "ferry-progress", run_thread, engine);
    if (status != FERRY_OK) {
        close(progress->doorbell);
        return status;
    }
    fy_lock(engine);
    progress->running = true;
    while (!progress->alive)
        pthread_cond_wait(&progress->changed, &engine->lock);
    fy_unlock(engine);
    return FERRY_OK;
}

void fy_progress_go(fy_engine_t *engine)
{
    fy_lock(engine);
    engine->progress.started = true;
    ring(&engine->progress);
    fy_unlock(engine);
}

void fy_progress_stop(fy_engine_t *engine)
{
    fy_progress_t *progress = &engine->progress;
    fy_lock(engine);
    bool running = progress->running;
    progress->running = false;
    progress->stop = true;
    ring(progress);
    fy_unlock(engine);
    if (running) {
        pthread_join(progress->thread, NULL);
        close(progress->doorbell);
    }
}
