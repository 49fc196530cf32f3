/* Polls the layers: on the thread of a caller that waits, or else on the progress thread. */
#ifndef FERRY_COMM_ENGINE_PROGRESS_H
#define FERRY_COMM_ENGINE_PROGRESS_H

#include "comm/engine/engine.h"
#include "comm/request/op.h"
#include "runtime/backends.h"

/* The thread takes the control block's life lock, and then waits for the second call. */
ferry_status_t fy_progress_start_unlocked(fy_engine_t *engine);
void fy_progress_go_unlocked(fy_engine_t *engine);
void fy_progress_stop_unlocked(fy_engine_t *engine);

/* Polls once, as a caller. */
void fy_progress_poll(fy_engine_t *engine);

/* For a call whose work needs no host once it has been matched. In a quick run of those, the
 * callers poll and the progress thread keeps off, since each cache line that it takes delays them.
 */
void fy_progress_note_call(fy_engine_t *engine, bool needs_no_host);

/* Drives the engine until `done` holds or the instant `deadline` has passed, and returns which. It
 * asks `done` at first, and then after each fy_core_notify. */
bool fy_progress_until_may_unlock(fy_engine_t *engine, bool (*done)(void *argument), void *argument,
                                  int64_t deadline);

/* The same with a deadline from fy_uptime_after. */
bool fy_progress_within_may_unlock(fy_engine_t *engine, bool (*done)(void *argument),
                                   void *argument, int64_t deadline);

/* Waits until an operation with a handle ends, and retires it. */
ferry_status_t fy_op_wait_may_unlock(fy_op_t *op, ferry_message_t *got);

/* Waits until all have ended or one has failed. Requests may be zero. FERRY_PENDING if `given_up`,
 * which may be NULL, is set first. */
ferry_status_t fy_ops_wait_may_unlock(ferry_comm_t *comm, const ferry_request_t *requests,
                                      size_t count, const atomic_bool *given_up);

/* These two bracket a public call that may drop the lock on the way. They take and release it. */
static inline void fy_call_enter(ferry_comm_t *comm, const char *name)
{
    fy_trace_push(name);
    comm->callers++;
    fy_lock(comm->core);
}

static inline ferry_status_t fy_call_leave(ferry_comm_t *comm, ferry_status_t status)
{
    fy_core_t *core = comm->core;
    comm->callers--;
    fy_core_leave(core);
    fy_log_flush();
    fy_trace_pop();
    return status;
}

/* The same for one that takes the lock only now and then. */
static inline void fy_call_enter_unlocked(ferry_comm_t *comm, const char *name)
{
    fy_trace_push(name);
    comm->callers++;
}

static inline ferry_status_t fy_call_leave_unlocked(ferry_comm_t *comm, ferry_status_t status)
{
    comm->callers--;
    fy_log_flush();
    fy_trace_pop();
    return status;
}

#endif
