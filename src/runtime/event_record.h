/* One record of an event. A wait holds the moment, so recording the event again does not touch it.
 *
 * Either a thread of this process finishes a moment, or it is *flagged*: a GPU or another process
 * raises a flag, and whoever is interested polls. A stream waits by parking on a flag of its own,
 * which a plain store raises when the moment finishes, however that is. */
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
    atomic_int holds;
    _Atomic ferry_status_t status;
    fy_finisher_t finisher;
    int64_t time; /* at which it was finished */
    _Atomic int64_t checked_at;
    fy_flag_value_t mark; /* in the ledger, or else in the slot */
    fy_ledger_t *ledger;
    fy_slot_t *slot;
    fy_list_t parks;
    fy_duty_t duty; /* polls for the parks; its device is the GPU */
    bool followed;  /* the duty has been added */
} fy_moment_t;

/* A moment in the stream, or one for the host if `on` has no device. `ledger` may be NULL. */
ferry_status_t fy_moment_record(const fy_stream_t *on, fy_ledger_t *ledger, fy_moment_t **moment);

/* The latest record of another process's event. */
ferry_status_t fy_moment_import(fy_ledger_t *ledger, fy_moment_t **moment);

/* From here to fy_moment_wait nothing calls CUDA. */
fy_moment_t *fy_moment_hold(fy_moment_t *moment);
void fy_moment_drop(fy_moment_t *moment);

/* The drop of the event that recorded it. */
void fy_moment_abandon(fy_moment_t *moment);

/* False if it had finished before. */
bool fy_moment_finish(fy_moment_t *moment, ferry_status_t status);

/* The status now. An error comes with its text. */
ferry_status_t fy_moment_poll(fy_moment_t *moment);

/* `native` is the GPU's own event for it, which tells of a fault, or NULL. */
ferry_status_t fy_moment_wait(fy_moment_t *moment, void *native, bool blocking, int64_t timeout);

/* Makes the stream wait. */
ferry_status_t fy_moment_await(fy_moment_t *moment, const fy_stream_t *on);

#endif
