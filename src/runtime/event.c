/* The public calls on events. */
#include "base/fork.h"
#include "base/thread.h"
#include "runtime/check.h"
#include "runtime/event_record.h"

#include <inttypes.h>
#include <stdlib.h>

#define ALL_FLAGS (FERRY_EVENT_TIMING | FERRY_EVENT_BLOCKING | FERRY_EVENT_INTERPROCESS)

typedef struct {
    fy_entry_t entry;
    atomic_int references;
    fy_device_t *device; /* NULL for an imported event */
    unsigned flags;
    void *native;
    fy_event_page_t *page;
    pthread_mutex_t recording;
    fy_event_record_t *latest; /* written with both locks */
} event_t;

/* An event as one call sees it. The record is NULL if it was never recorded. */
typedef struct {
    event_t *event;
    fy_event_record_t *record;
} view_t;

/* Ids start at random, so that another process's is not taken for one of these. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static fy_table_t events;
static uint64_t last_id;

static void reset(void)
{
    fy_table_init(&events);
    last_id = fy_nonce() >> 2;
}

FY_IN_FORKED_CHILD(forget_events)
{
    pthread_mutex_init(&lock, NULL);
    reset();
}

static void lock_events(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, reset);
    pthread_mutex_lock(&lock);
}

static event_t *find(ferry_event_t handle)
{
    fy_entry_t *entry = fy_table_find(&events, handle.id, 0);
    return entry ? FY_OWNER(entry, event_t, entry) : NULL;
}

static void explain_unknown(ferry_event_t handle)
{
    fy_set_error("event %" PRIu64 " was destroyed or never created, or is another process's, which "
                 "takes FERRY_EVENT_INTERPROCESS and ferry_event_import",
                 handle.id);
}

static void release_event(event_t *event)
{
    if (--event->references)
        return;
    if (event->latest)
        fy_event_record_abandon(event->latest);
    if (event->page)
        fy_event_page_release(event->page);
    if (event->device && event->native)
        event->device->ops->events->destroy(event->device, event->native);
    pthread_mutex_destroy(&event->recording);
    free(event);
}

static ferry_status_t acquire_view(ferry_event_t handle, view_t *view)
{
    lock_events();
    event_t *event = find(handle);
    *view = (view_t){.event = event};
    if (event) {
        event->references++;
        view->record = event->latest ? fy_event_record_retain(event->latest) : NULL;
    }
    pthread_mutex_unlock(&lock);
    if (event)
        return FERRY_OK;
    explain_unknown(handle);
    return FERRY_ERR_INVALID;
}

static ferry_status_t release_view(view_t view, ferry_status_t status)
{
    if (view.record)
        fy_event_record_release(view.record);
    if (view.event)
        release_event(view.event);
    return status;
}

static ferry_status_t acquire_for_wait(ferry_event_t handle, view_t *view)
{
    ferry_status_t status = acquire_view(handle, view);
    if (status == FERRY_OK && !view->event->device)
        status = fy_event_record_import(view->event->page, &view->record);
    return status;
}

static event_t *new_event(fy_device_t *device, unsigned flags)
{
    event_t *event = malloc(sizeof *event);
    if (event) {
        *event = (event_t){.references = 1, .device = device, .flags = flags};
        pthread_mutex_init(&event->recording, NULL);
    }
    return event;
}

static ferry_status_t register_event(event_t *event, ferry_status_t status, ferry_event_t *handle)
{
    if (status != FERRY_OK) {
        release_event(event);
        return status;
    }
    lock_events();
    handle->id = ++last_id;
    fy_table_add(&events, &event->entry, handle->id, 0);
    pthread_mutex_unlock(&lock);
    return FERRY_OK;
}

ferry_status_t ferry_event_create(ferry_device_t device, unsigned flags, ferry_event_t *event)
{
    if (!event)
        return fy_fail(FERRY_ERR_INVALID, "event is NULL");
    if (flags & ~(unsigned)ALL_FLAGS)
        return fy_fail(FERRY_ERR_INVALID, "flags %#x are not all FERRY_EVENT_* flags", flags);
    fy_device_t *owner;
    ferry_status_t status = fy_device_use(device, &owner);
    if (status != FERRY_OK)
        return status;
    event_t *made = new_event(owner, flags);
    if (!made)
        return fy_fail_memory("an event");
    if (owner->ops->events)
        status = owner->ops->events->create(owner, flags & FERRY_EVENT_TIMING, &made->native);
    if (status == FERRY_OK && flags & FERRY_EVENT_INTERPROCESS)
        status = fy_event_page_create(owner, &made->page);
    return register_event(made, status, event);
}

ferry_status_t ferry_event_destroy(ferry_event_t event)
{
    if (!event.id)
        return FERRY_OK;
    view_t view;
    if (acquire_view(event, &view) != FERRY_OK)
        return FERRY_ERR_INVALID;
    lock_events();
    view.event->references -= fy_list_linked(&view.event->entry.node);
    fy_table_remove(&events, &view.event->entry);
    pthread_mutex_unlock(&lock);
    /* Not left to the last release, since a thread that waits holds the event. */
    if (view.record && view.record->finisher == FY_BY_HOST)
        fy_event_record_finish(view.record, FERRY_ERR_CANCELED);
    return release_view(view, FERRY_OK);
}

static bool awaits_host(const fy_event_record_t *record)
{
    return record && record->finisher == FY_BY_HOST && record->status == FERRY_PENDING;
}

static ferry_status_t check_recordable(const event_t *event, const fy_stream_t *on)
{
    if (!event->device)
        return fy_fail(FERRY_ERR_INVALID, "event is imported, and only its creator records it");
    if (on->device && on->device != event->device)
        return fy_fail(FERRY_ERR_INVALID, "stream belongs to another device than the event");
    if (awaits_host(event->latest))
        return fy_fail(FERRY_ERR_INVALID, "event still waits for ferry_event_finish");
    ferry_status_t status = fy_stream_refuse_capture(on, "ferry_event_record");
    return status == FERRY_OK ? fy_async_error_take(fy_device_name(event->device)) : status;
}

static ferry_status_t record_on(event_t *event, const fy_stream_t *on)
{
    fy_event_record_t *record = NULL;
    ferry_status_t status = check_recordable(event, on);
    if (status == FERRY_OK && on->device && event->native)
        status = on->device->ops->events->record(on->device, on->handle, event->native);
    if (status == FERRY_OK)
        status = fy_event_record_create(on, event->page, &record);
    if (status != FERRY_OK)
        return status;
    lock_events();
    fy_event_record_t *before = event->latest;
    event->latest = record;
    pthread_mutex_unlock(&lock);
    if (before)
        fy_event_record_abandon(before);
    return FERRY_OK;
}

ferry_status_t ferry_event_record(ferry_event_t event, ferry_stream_t stream)
{
    view_t view;
    fy_stream_t on;
    ferry_status_t status = acquire_view(event, &view);
    if (status == FERRY_OK)
        status = fy_stream_resolve(stream, view.event->device, &on);
    if (status == FERRY_OK) {
        pthread_mutex_lock(&view.event->recording);
        status = record_on(view.event, &on);
        pthread_mutex_unlock(&view.event->recording);
    }
    return release_view(view, status);
}

/* It holds only the record: a task may call this, and the last release of an event calls CUDA. */
ferry_status_t ferry_event_finish(ferry_event_t event, ferry_status_t status)
{
    if (status != FERRY_OK && !fy_status_is_error(status))
        return fy_fail(FERRY_ERR_INVALID, "status %d is neither FERRY_OK nor an error",
                       (int)status);
    lock_events();
    const event_t *found = find(event);
    fy_event_record_t *record =
        found && awaits_host(found->latest) ? fy_event_record_retain(found->latest) : NULL;
    pthread_mutex_unlock(&lock);
    if (!found) {
        explain_unknown(event);
        return FERRY_ERR_INVALID;
    }
    bool finished = record && fy_event_record_finish(record, status);
    if (record)
        fy_event_record_release(record);
    if (!finished)
        return fy_fail(FERRY_ERR_INVALID,
                       "event has finished already, or was not recorded with ferry_no_stream()");
    return FERRY_OK;
}

ferry_status_t ferry_event_wait(ferry_event_t event, int64_t timeout_ms)
{
    if (timeout_ms < FERRY_FOREVER)
        return fy_fail(FERRY_ERR_INVALID, "timeout_ms %" PRId64 " is negative", timeout_ms);
    view_t view;
    ferry_status_t status = acquire_for_wait(event, &view);
    if (status == FERRY_OK && view.record)
        status =
            fy_event_record_wait(view.record, view.event->native,
                                 view.event->flags & FERRY_EVENT_BLOCKING, fy_from_ms(timeout_ms));
    if (status == FERRY_OK && view.event->device)
        status = fy_async_error_take(fy_device_name(view.event->device));
    return release_view(view, status);
}

static ferry_status_t await(view_t view, const fy_stream_t *on)
{
    if (!view.record)
        return FERRY_OK;
    if (view.record->finisher == FY_BY_GPU && on->device->ops->events)
        return on->device->ops->events->await(on->device, on->handle, view.event->native);
    return fy_event_record_await(view.record, on);
}

ferry_status_t ferry_stream_wait_event(ferry_stream_t stream, ferry_event_t event)
{
    view_t view;
    fy_stream_t on;
    ferry_status_t status = acquire_for_wait(event, &view);
    if (status == FERRY_OK)
        status = fy_stream_use(stream, &on);
    if (status == FERRY_OK)
        status = fy_stream_refuse_capture(&on, "a wait for a Ferry event");
    return release_view(view, status == FERRY_OK ? await(view, &on) : status);
}

/* Between two CUDA streams it uses only CUDA's own event, so a graph can capture it. */
ferry_status_t ferry_stream_wait(ferry_stream_t stream, ferry_stream_t other)
{
    fy_stream_t on;
    fy_stream_t behind;
    ferry_status_t status = fy_stream_use(stream, &on);
    if (status == FERRY_OK)
        status = fy_stream_resolve(other, on.device, &behind);
    if (status != FERRY_OK || !behind.device)
        return status;
    const fy_event_ops_t *native = behind.device->ops->events;
    if (native && on.device->ops->events) {
        void *event;
        status = native->create(behind.device, false, &event);
        if (status != FERRY_OK)
            return status;
        status = native->record(behind.device, behind.handle, event);
        if (status == FERRY_OK)
            status = on.device->ops->events->await(on.device, on.handle, event);
        native->destroy(behind.device, event);
        return status;
    }
    fy_event_record_t *record = NULL;
    status = fy_stream_refuse_capture(on.capture ? &on : &behind, "a wait across kinds of device");
    if (status == FERRY_OK)
        status = fy_event_record_create(&behind, NULL, &record);
    if (status != FERRY_OK)
        return status;
    status = fy_event_record_await(record, &on);
    fy_event_record_release(record);
    return status;
}

static ferry_status_t check_timed(view_t view, const char *name)
{
    if (!(view.event->flags & FERRY_EVENT_TIMING))
        return fy_fail(FERRY_ERR_INVALID, "%s was not created with FERRY_EVENT_TIMING", name);
    if (!view.record || view.record->finisher == FY_BY_HOST)
        return fy_fail(FERRY_ERR_INVALID, "%s was not recorded on a stream", name);
    return FERRY_OK;
}

static ferry_status_t measure(view_t start, view_t end, double *milliseconds)
{
    fy_device_t *device = start.event->device;
    if (check_timed(start, "start") != FERRY_OK || check_timed(end, "end") != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (device != end.event->device)
        return fy_fail(FERRY_ERR_INVALID, "start and end belong to different devices");
    ferry_status_t status = fy_event_record_wait(start.record, start.event->native, true, 0);
    if (status == FERRY_OK)
        status = fy_event_record_wait(end.record, end.event->native, true, 0);
    if (status != FERRY_OK)
        return status;
    if (device->ops->events)
        return device->ops->events->elapsed(device, start.event->native, end.event->native,
                                            milliseconds);
    *milliseconds = 1000 * fy_seconds(end.record->time - start.record->time);
    return FERRY_OK;
}

ferry_status_t ferry_event_elapsed(ferry_event_t start, ferry_event_t end, double *milliseconds)
{
    if (!milliseconds)
        return fy_fail(FERRY_ERR_INVALID, "milliseconds is NULL");
    view_t first;
    view_t second = {0};
    ferry_status_t status = acquire_view(start, &first);
    if (status == FERRY_OK)
        status = acquire_view(end, &second);
    if (status == FERRY_OK)
        status = measure(first, second, milliseconds);
    return release_view(first, release_view(second, status));
}

ferry_status_t ferry_event_export(ferry_event_t event, ferry_event_handle_t *handle)
{
    if (!handle)
        return fy_fail(FERRY_ERR_INVALID, "handle is NULL");
    view_t view;
    ferry_status_t status = acquire_view(event, &view);
    if (status == FERRY_OK && !view.event->page)
        status = fy_fail(FERRY_ERR_INVALID, "event was not created with FERRY_EVENT_INTERPROCESS");
    if (status == FERRY_OK)
        fy_event_page_export(view.event->page, handle);
    return release_view(view, status);
}

ferry_status_t ferry_event_import(const ferry_event_handle_t *handle, ferry_event_t *event)
{
    if (!handle || !event)
        return fy_fail(FERRY_ERR_INVALID, "%s is NULL", handle ? "event" : "handle");
    event_t *made = new_event(NULL, FERRY_EVENT_INTERPROCESS);
    if (!made)
        return fy_fail_memory("an event");
    return register_event(made, fy_event_page_import(handle, &made->page), event);
}
