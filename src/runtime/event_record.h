/* One record of an event. A wait holds the record, so recording the event again does not touch it.
 *
 * Either a thread of this process finishes a record, or it is *flagged*: a GPU or another process
 * raises a flag, and whoever is interested polls. A stream waits by parking on a flag of its own,
 * which a plain store raises when the record finishes, however that is. */
#ifndef FERRY_RUNTIME_EVENT_RECORD_H
#define FERRY_RUNTIME_EVENT_RECORD_H

#include "runtime/event_ipc.h"
#include "runtime/poller.h"

typedef enum {
    FY_BY_HOST,  /* ferry_event_finish */
    FY_BY_TASK,  /* a CPU stream */
    FY_BY_GPU,   /* flagged */
    FY_BY_OTHER, /* flagged by another process */
} fy_finisher_t;

typedef struct {
    atomic_int references;
    _Atomic ferry_status_t status;
    fy_finisher_t finisher;
    int64_t time; /* at which it was finished */
    _Atomic int64_t checked_at;
    fy_flag_value_t flag_value; /* in the event page, or else in the slot */
    fy_event_page_t *page;
    fy_slot_t *slot;
    fy_list_t parks;
    fy_polled_task_t poll; /* polls for the parks; its device is the GPU */
    bool polled;           /* the poller has the task */
} fy_event_record_t;

/* A record in the stream, or one for the host if `on` has no device. `page` may be NULL. */
ferry_status_t fy_event_record_create(const fy_stream_t *on, fy_event_page_t *page,
                                      fy_event_record_t **record);

/* The latest record of another process's event. */
ferry_status_t fy_event_record_import(fy_event_page_t *page, fy_event_record_t **record);

/* From here to fy_event_record_wait nothing calls CUDA. */
fy_event_record_t *fy_event_record_retain(fy_event_record_t *record);
void fy_event_record_release(fy_event_record_t *record);

/* The release by the event that recorded it. */
void fy_event_record_abandon(fy_event_record_t *record);

/* False if it had finished before. */
bool fy_event_record_finish(fy_event_record_t *record, ferry_status_t status);

/* The status now. An error comes with its text. */
ferry_status_t fy_event_record_poll(fy_event_record_t *record);

/* `native` is the GPU's own event for it, which tells of a fault, or NULL. */
ferry_status_t fy_event_record_wait(fy_event_record_t *record, void *native, bool blocking,
                                    int64_t timeout);

/* Makes the stream wait. */
ferry_status_t fy_event_record_await(fy_event_record_t *record, const fy_stream_t *on);

#endif
