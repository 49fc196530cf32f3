#include "runtime/event_record.h"

#include "base/thread.h"
#include "device/flag.h"
#include "device/reclaim.h"
#include "runtime/check.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK_INTERVAL (100 * FY_MS)
#define SPIN_FLAGGED (10 * FY_MS) /* nothing wakes such a waiter, so sleeping costs it more */
#define SPIN_OTHERWISE (50 * FY_US)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished;

static void init(void)
{
    fy_cond_init(&finished);
}

static bool is_flagged(const fy_moment_t *moment)
{
    return moment->finisher == FY_BY_GPU || moment->finisher == FY_BY_OTHER;
}

static ferry_status_t create(fy_finisher_t finisher, fy_ledger_t *ledger, fy_moment_t **moment)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init);
    fy_moment_t *made = malloc(sizeof *made);
    if (!made)
        return fy_fail_memory("an event");
    *made = (fy_moment_t){.holds = 1,
                          .status = FERRY_PENDING,
                          .finisher = finisher,
                          .checked_at = fy_now(),
                          .ledger = ledger ? fy_ledger_hold(ledger) : NULL};
    fy_list_init(&made->parks);
    *moment = made;
    return FERRY_OK;
}

fy_moment_t *fy_moment_hold(fy_moment_t *moment)
{
    moment->holds++;
    return moment;
}

void fy_moment_drop(fy_moment_t *moment)
{
    if (--moment->holds)
        return;
    if (moment->slot)
        fy_flag_slot_give(moment->slot);
    if (moment->ledger)
        fy_ledger_drop(moment->ledger);
    free(moment);
}

static const char *cause(const fy_moment_t *moment, ferry_status_t status)
{
    if (moment->finisher == FY_BY_GPU)
        return "its GPU has had a fault";
    if (moment->finisher == FY_BY_OTHER && status == FERRY_ERR_PEER)
        return "the process that recorded it has died, or failed it";
    return ferry_status_string(status);
}

/* The fault comes first, so that whoever sees the stream go on also finds that. */
static void release(const fy_moment_t *moment, fy_slot_t *park, ferry_status_t status)
{
    if (status != FERRY_OK) {
        char reason[160];
        snprintf(reason, sizeof reason, "a stream waited for an event that failed: %s",
                 cause(moment, status));
        fy_fault_leave(fy_device_name(park->device), status, reason);
    }
    fy_parks--;
    fy_flag_raise(&park->mailbox->arrived, park->issued);
    fy_flag_slot_give(park);
}

bool fy_moment_finish(fy_moment_t *moment, ferry_status_t status)
{
    int64_t now = fy_now();
    pthread_mutex_lock(&lock);
    bool first = moment->status == FERRY_PENDING;
    if (first) {
        bool ours_to_tell = !is_flagged(moment) || (moment->finisher == FY_BY_GPU && status);
        if (moment->ledger && ours_to_tell)
            fy_ledger_finish(moment->ledger, moment->mark, status);
        moment->time = now;
        moment->status = status;
        for (fy_list_t *node; (node = fy_list_pop(&moment->parks));)
            release(moment, FY_OWNER(node, fy_slot_t, node), status);
        pthread_cond_broadcast(&finished);
    }
    pthread_mutex_unlock(&lock);
    return first;
}

static void finish_task(void *moment)
{
    fy_moment_finish(moment, FERRY_OK);
    fy_moment_drop(moment);
}

static ferry_status_t enqueue_task(fy_moment_t *moment, const fy_stream_t *on)
{
    ferry_status_t status =
        on->device->ops->call(on->device, on->handle, finish_task, fy_moment_hold(moment));
    if (status != FERRY_OK)
        moment->holds--;
    return status;
}

static ferry_status_t enqueue_flag(fy_moment_t *moment, const fy_stream_t *on)
{
    moment->duty.device = on->device;
    if (moment->ledger)
        return on->device->ops->signal(on->device, on->handle, moment->mark, (fy_flag_value_t){0});
    ferry_status_t status = fy_slot_take(on->device, FY_SLOT_FLAG, &moment->slot);
    if (status == FERRY_OK)
        status = fy_stream_mark(on, moment->slot);
    if (status == FERRY_OK)
        moment->mark = (fy_flag_value_t){.flag = &moment->slot->mailbox->arrived,
                                         .value = moment->slot->issued};
    return status;
}

ferry_status_t fy_moment_record(const fy_stream_t *on, fy_ledger_t *ledger, fy_moment_t **moment)
{
    fy_finisher_t finisher = FY_BY_HOST;
    if (on->device)
        finisher = on->device->kind == FERRY_DEVICE_CPU ? FY_BY_TASK : FY_BY_GPU;
    fy_moment_t *made;
    ferry_status_t status = create(finisher, ledger, &made);
    if (status != FERRY_OK)
        return status;
    if (ledger)
        status = fy_ledger_next(ledger, &made->mark);
    if (status == FERRY_OK && on->device)
        status = finisher == FY_BY_TASK ? enqueue_task(made, on) : enqueue_flag(made, on);
    if (status != FERRY_OK) {
        fy_moment_drop(made);
        return status;
    }
    if (ledger)
        fy_ledger_publish(ledger, made->mark);
    *moment = made;
    return FERRY_OK;
}

ferry_status_t fy_moment_import(fy_ledger_t *ledger, fy_moment_t **moment)
{
    ferry_status_t status = create(FY_BY_OTHER, ledger, moment);
    if (status == FERRY_OK) {
        (*moment)->mark = fy_ledger_latest(ledger);
        (*moment)->checked_at = 0; /* a caller that only queries makes a new moment each time */
    }
    return status;
}

static bool check_is_due(fy_moment_t *moment)
{
    int64_t now = fy_now();
    bool due = now - moment->checked_at > CHECK_INTERVAL;
    if (due)
        moment->checked_at = now;
    return due;
}

static ferry_status_t read_flag(const fy_moment_t *moment)
{
    if (!fy_flag_reached(moment->mark.flag, moment->mark.value))
        return FERRY_PENDING;
    return moment->ledger ? fy_ledger_outcome(moment->ledger, moment->mark) : FERRY_OK;
}

static ferry_status_t look(fy_moment_t *moment)
{
    ferry_status_t status = read_flag(moment);
    if (status != FERRY_PENDING)
        return status;
    bool gpu = moment->finisher == FY_BY_GPU;
    bool hopeless = gpu ? moment->duty.device->lost
                        : check_is_due(moment) && fy_ledger_creator_died(moment->ledger);
    status = read_flag(moment);
    if (status == FERRY_PENDING && hopeless)
        return gpu ? FERRY_ERR_DEVICE : FERRY_ERR_PEER;
    return status;
}

ferry_status_t fy_moment_poll(fy_moment_t *moment)
{
    if (moment->status == FERRY_PENDING && is_flagged(moment)) {
        ferry_status_t seen = look(moment);
        if (seen != FERRY_PENDING)
            fy_moment_finish(moment, seen);
    }
    ferry_status_t status = moment->status;
    if (status == FERRY_OK || status == FERRY_PENDING)
        return status;
    return fy_fail(status, "the event failed: %s", cause(moment, status));
}

static fy_stride_t poll_for_parks(fy_duty_t *duty)
{
    fy_moment_t *moment = FY_OWNER(duty, fy_moment_t, duty);
    if (fy_moment_poll(moment) == FERRY_PENDING)
        return FY_DUTY_STUCK;
    fy_moment_drop(moment);
    return FY_DUTY_DONE;
}

/* Sees to it that a flagged moment is polled until it finishes. */
static ferry_status_t follow(fy_moment_t *moment)
{
    ferry_status_t status = FERRY_OK;
    pthread_mutex_lock(&lock);
    if (!moment->followed) {
        moment->duty.step = poll_for_parks;
        status = fy_duty_add(&fy_moment_hold(moment)->duty);
        moment->followed = status == FERRY_OK;
        moment->holds -= !moment->followed;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void fy_moment_abandon(fy_moment_t *moment)
{
    if (moment->finisher == FY_BY_HOST)
        fy_moment_finish(moment, FERRY_ERR_CANCELED);
    /* A ledger stays pinned while the GPU may write to it: for ever, if nobody can watch. */
    bool owed = moment->finisher == FY_BY_GPU && moment->ledger && look(moment) == FERRY_PENDING;
    if (!owed || follow(moment) == FERRY_OK)
        fy_moment_drop(moment);
}

/* While a stream is parked a CUDA call may be held, and this thread may be the one to release it.
 */
static void check_gpu(fy_device_t *gpu, void *native)
{
    if (fy_parks || !native)
        fy_device_suspect(gpu);
    else if (gpu->ops->events->health(gpu, native) == FERRY_ERR_DEVICE)
        gpu->lost = true;
}

static void sleep_until(fy_moment_t *moment, int64_t deadline)
{
    pthread_mutex_lock(&lock);
    if (moment->status == FERRY_PENDING)
        fy_cond_wait(&finished, &lock, deadline);
    pthread_mutex_unlock(&lock);
}

ferry_status_t fy_moment_wait(fy_moment_t *moment, void *native, bool blocking, int64_t timeout)
{
    int64_t start = fy_now();
    int64_t deadline = fy_after(start, timeout);
    int64_t spin = is_flagged(moment) ? SPIN_FLAGGED : SPIN_OTHERWISE;
    for (int64_t now = start;; now = fy_now()) {
        ferry_status_t status = fy_moment_poll(moment);
        if (status != FERRY_PENDING)
            return status;
        if (moment->finisher == FY_BY_GPU && check_is_due(moment))
            check_gpu(moment->duty.device, native);
        if (now >= deadline)
            return FERRY_PENDING;
        if (!blocking && now - start < spin)
            fy_relax(now, now - start);
        else if (is_flagged(moment))
            fy_sleep(fy_backoff(now - start));
        else
            sleep_until(moment, deadline);
    }
}

static ferry_status_t park(fy_moment_t *moment, const fy_stream_t *on)
{
    fy_slot_t *slot;
    ferry_status_t status = fy_slot_take(on->device, FY_SLOT_FLAG, &slot);
    if (status != FERRY_OK)
        return status;
    pthread_mutex_lock(&lock);
    bool pending = moment->status == FERRY_PENDING;
    fy_flag_value_t await = {.flag = &slot->mailbox->arrived, .value = slot->issued + 1};
    if (pending) {
        slot->issued = await.value;
        fy_parks++;
        fy_list_append(&moment->parks, &slot->node);
    }
    pthread_mutex_unlock(&lock);
    if (pending) {
        fy_reclaim_let_pass();
        return on->device->ops->signal(on->device, on->handle, (fy_flag_value_t){0}, await);
    }
    fy_flag_slot_give(slot);
    return fy_moment_poll(moment);
}

ferry_status_t fy_moment_await(fy_moment_t *moment, const fy_stream_t *on)
{
    ferry_status_t status = fy_moment_poll(moment);
    if (status != FERRY_PENDING)
        return status;
    status = on->device->ops->prepare ? on->device->ops->prepare(on->device) : FERRY_OK;
    if (status == FERRY_OK && !on->device->can_park)
        return fy_moment_wait(moment, NULL, false, FY_NEVER);
    if (status == FERRY_OK && is_flagged(moment))
        status = follow(moment);
    return status == FERRY_OK ? park(moment, on) : status;
}
