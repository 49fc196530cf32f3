#include "runtime/event_record.h"

#include "base/fork.h"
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

/* A broadcast would wait for the parent's sleepers to wake. */
FY_IN_FORKED_CHILD(forget_sleepers)
{
    pthread_mutex_init(&lock, NULL);
    init();
}

static bool is_flagged(const fy_event_record_t *record)
{
    return record->finisher == FY_BY_GPU || record->finisher == FY_BY_OTHER;
}

static ferry_status_t create(fy_finisher_t finisher, fy_event_page_t *page,
                             fy_event_record_t **record)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init);
    fy_event_record_t *made = malloc(sizeof *made);
    if (!made)
        return fy_fail_memory("an event");
    *made = (fy_event_record_t){.references = 1,
                                .status = FERRY_PENDING,
                                .finisher = finisher,
                                .checked_at = fy_now(),
                                .page = page ? fy_event_page_retain(page) : NULL};
    fy_list_init(&made->parks);
    *record = made;
    return FERRY_OK;
}

fy_event_record_t *fy_event_record_retain(fy_event_record_t *record)
{
    record->references++;
    return record;
}

void fy_event_record_release(fy_event_record_t *record)
{
    if (--record->references)
        return;
    if (record->slot)
        fy_flag_slot_give(record->slot);
    if (record->page)
        fy_event_page_release(record->page);
    free(record);
}

static const char *cause(const fy_event_record_t *record, ferry_status_t status)
{
    if (record->finisher == FY_BY_GPU)
        return "its GPU has had a fault";
    if (record->finisher == FY_BY_OTHER && status == FERRY_ERR_PEER)
        return "the process that recorded it has died, or failed it";
    return ferry_status_string(status);
}

/* The error comes first, so that whoever sees the stream go on also finds that. */
static void release_park(const fy_event_record_t *record, fy_slot_t *park, ferry_status_t status)
{
    if (status != FERRY_OK) {
        char reason[160];
        snprintf(reason, sizeof reason, "a stream waited for an event that failed: %s",
                 cause(record, status));
        fy_async_error_set(fy_device_name(park->device), status, reason);
    }
    fy_parks--;
    fy_flag_raise(&park->mailbox->arrived, park->issued);
    fy_flag_slot_give(park);
}

bool fy_event_record_finish(fy_event_record_t *record, ferry_status_t status)
{
    int64_t now = fy_now();
    pthread_mutex_lock(&lock);
    bool first = record->status == FERRY_PENDING;
    if (first) {
        bool ours_to_tell = !is_flagged(record) || (record->finisher == FY_BY_GPU && status);
        if (record->page && ours_to_tell)
            fy_event_page_finish(record->page, record->flag_value, status);
        record->time = now;
        record->status = status;
        for (fy_list_t *node; (node = fy_list_pop(&record->parks));)
            release_park(record, FY_OWNER(node, fy_slot_t, node), status);
        pthread_cond_broadcast(&finished);
    }
    pthread_mutex_unlock(&lock);
    return first;
}

static void finish_task(void *record)
{
    fy_event_record_finish(record, FERRY_OK);
    fy_event_record_release(record);
}

static ferry_status_t enqueue_task(fy_event_record_t *record, const fy_stream_t *on)
{
    ferry_status_t status =
        on->device->ops->call(on->device, on->handle, finish_task, fy_event_record_retain(record));
    if (status != FERRY_OK)
        record->references--;
    return status;
}

static ferry_status_t enqueue_flag(fy_event_record_t *record, const fy_stream_t *on)
{
    record->poll.device = on->device;
    if (record->page)
        return on->device->ops->signal(on->device, on->handle, record->flag_value,
                                       (fy_flag_value_t){0});
    ferry_status_t status = fy_slot_take(on->device, FY_SLOT_FLAG, &record->slot);
    if (status == FERRY_OK)
        status = fy_slot_signal(on, record->slot);
    if (status == FERRY_OK)
        record->flag_value = (fy_flag_value_t){.flag = &record->slot->mailbox->arrived,
                                               .value = record->slot->issued};
    return status;
}

ferry_status_t fy_event_record_create(const fy_stream_t *on, fy_event_page_t *page,
                                      fy_event_record_t **record)
{
    fy_finisher_t finisher = FY_BY_HOST;
    if (on->device)
        finisher = on->device->kind == FERRY_DEVICE_CPU ? FY_BY_TASK : FY_BY_GPU;
    fy_event_record_t *made;
    ferry_status_t status = create(finisher, page, &made);
    if (status != FERRY_OK)
        return status;
    if (page)
        status = fy_event_page_next(page, &made->flag_value);
    if (status == FERRY_OK && on->device)
        status = finisher == FY_BY_TASK ? enqueue_task(made, on) : enqueue_flag(made, on);
    if (status != FERRY_OK) {
        fy_event_record_release(made);
        return status;
    }
    if (page)
        fy_event_page_publish(page, made->flag_value);
    *record = made;
    return FERRY_OK;
}

ferry_status_t fy_event_record_import(fy_event_page_t *page, fy_event_record_t **record)
{
    ferry_status_t status = create(FY_BY_OTHER, page, record);
    if (status == FERRY_OK) {
        (*record)->flag_value = fy_event_page_latest(page);
        (*record)->checked_at = 0; /* a caller that only queries makes a new record each time */
    }
    return status;
}

static bool check_is_due(fy_event_record_t *record)
{
    int64_t now = fy_now();
    bool due = now - record->checked_at > CHECK_INTERVAL;
    if (due)
        record->checked_at = now;
    return due;
}

static ferry_status_t read_flag(const fy_event_record_t *record)
{
    if (!fy_flag_reached(record->flag_value.flag, record->flag_value.value))
        return FERRY_PENDING;
    return record->page ? fy_event_page_outcome(record->page, record->flag_value) : FERRY_OK;
}

static ferry_status_t poll_flag(fy_event_record_t *record)
{
    ferry_status_t status = read_flag(record);
    if (status != FERRY_PENDING)
        return status;
    bool gpu = record->finisher == FY_BY_GPU;
    bool lost = gpu ? record->poll.device->lost
                    : check_is_due(record) && fy_event_page_creator_died(record->page);
    status = read_flag(record);
    if (status == FERRY_PENDING && lost)
        return gpu ? FERRY_ERR_DEVICE : FERRY_ERR_PEER;
    return status;
}

ferry_status_t fy_event_record_poll(fy_event_record_t *record)
{
    if (record->status == FERRY_PENDING && is_flagged(record)) {
        ferry_status_t seen = poll_flag(record);
        if (seen != FERRY_PENDING)
            fy_event_record_finish(record, seen);
    }
    ferry_status_t status = record->status;
    if (status == FERRY_OK || status == FERRY_PENDING)
        return status;
    return fy_fail(status, "the event failed: %s", cause(record, status));
}

static fy_step_result_t poll_for_parks(fy_polled_task_t *poll)
{
    fy_event_record_t *record = FY_OWNER(poll, fy_event_record_t, poll);
    if (fy_event_record_poll(record) == FERRY_PENDING)
        return FY_STEP_IDLE;
    fy_event_record_release(record);
    return FY_STEP_DONE;
}

/* Sees to it that a flagged record is polled until it finishes. */
static ferry_status_t start_polling(fy_event_record_t *record)
{
    ferry_status_t status = FERRY_OK;
    pthread_mutex_lock(&lock);
    if (!record->polled) {
        record->poll.step = poll_for_parks;
        status = fy_poller_add(&fy_event_record_retain(record)->poll);
        record->polled = status == FERRY_OK;
        record->references -= !record->polled;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void fy_event_record_abandon(fy_event_record_t *record)
{
    if (record->finisher == FY_BY_HOST)
        fy_event_record_finish(record, FERRY_ERR_CANCELED);
    /* An event page stays pinned while the GPU may write to it: for ever, if nobody can watch. */
    bool owed = record->finisher == FY_BY_GPU && record->page && poll_flag(record) == FERRY_PENDING;
    if (!owed || start_polling(record) == FERRY_OK)
        fy_event_record_release(record);
}

/* While a stream is parked a CUDA call may be held, and this thread may be the one to release it.
 */
static void check_gpu(fy_device_t *gpu, void *native)
{
    if (fy_parks || !native)
        fy_device_probe_async(gpu);
    else if (gpu->ops->events->health(gpu, native) == FERRY_ERR_DEVICE)
        gpu->lost = true;
}

static void sleep_until(fy_event_record_t *record, int64_t deadline)
{
    pthread_mutex_lock(&lock);
    if (record->status == FERRY_PENDING)
        fy_cond_wait(&finished, &lock, deadline);
    pthread_mutex_unlock(&lock);
}

ferry_status_t fy_event_record_wait(fy_event_record_t *record, void *native, bool blocking,
                                    int64_t timeout)
{
    int64_t start = fy_now();
    int64_t deadline = fy_after(start, timeout);
    int64_t spin = is_flagged(record) ? SPIN_FLAGGED : SPIN_OTHERWISE;
    for (int64_t now = start;; now = fy_now()) {
        ferry_status_t status = fy_event_record_poll(record);
        if (status != FERRY_PENDING)
            return status;
        if (record->finisher == FY_BY_GPU && check_is_due(record))
            check_gpu(record->poll.device, native);
        if (now >= deadline)
            return FERRY_PENDING;
        if (!blocking && now - start < spin)
            fy_relax(now, now - start);
        else if (is_flagged(record))
            fy_sleep(fy_backoff(now - start));
        else
            sleep_until(record, deadline);
    }
}

static ferry_status_t park(fy_event_record_t *record, const fy_stream_t *on)
{
    fy_slot_t *slot;
    ferry_status_t status = fy_slot_take(on->device, FY_SLOT_FLAG, &slot);
    if (status != FERRY_OK)
        return status;
    pthread_mutex_lock(&lock);
    bool pending = record->status == FERRY_PENDING;
    fy_flag_value_t await = {.flag = &slot->mailbox->arrived, .value = slot->issued + 1};
    if (pending) {
        slot->issued = await.value;
        fy_parks++;
        fy_list_append(&record->parks, &slot->node);
    }
    pthread_mutex_unlock(&lock);
    if (pending) {
        fy_parks_await_admission();
        return on->device->ops->signal(on->device, on->handle, (fy_flag_value_t){0}, await);
    }
    fy_flag_slot_give(slot);
    return fy_event_record_poll(record);
}

ferry_status_t fy_event_record_await(fy_event_record_t *record, const fy_stream_t *on)
{
    ferry_status_t status = fy_event_record_poll(record);
    if (status != FERRY_PENDING)
        return status;
    status = on->device->ops->prepare ? on->device->ops->prepare(on->device) : FERRY_OK;
    if (status == FERRY_OK && !on->device->can_park)
        return fy_event_record_wait(record, NULL, false, FY_NEVER);
    if (status == FERRY_OK && is_flagged(record))
        status = start_polling(record);
    return status == FERRY_OK ? park(record, on) : status;
}
