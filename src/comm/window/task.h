/* Puts a task (device/window_task.h) on a stream, and learns what became of it. */
#ifndef FERRY_COMM_WINDOW_TASK_H
#define FERRY_COMM_WINDOW_TASK_H

#include "comm/window/device_ep.h"
#include "comm/window/rma_op.h"

/* What a task uses until it has run, or else for as long as its graph exists. */
typedef struct {
    fy_shared_t shared;
    fy_watch_t watch;
    fy_op_t *op;
    uint32_t base; /* of its flag */
    fy_pad_t *tally;
    fy_block_t *host_runs, *device_runs;
} fy_task_state_t;

/* The caller holds it. It needs no lock. */
ferry_status_t fy_task_state_create(fy_task_state_t **state);

/* Runs the task on `access->on`, after the copy of its runs to the device if it has any, and has
 * the call's waiter wait. It takes over the caller's hold. */
ferry_status_t fy_task_run_unlocked(fy_access_t *access, fy_window_task_t *task,
                                    fy_task_state_t *state);

/* Keeps a stream from a put until the host has verified the receives that it has passed. */
ferry_status_t fy_task_guard_unlocked(const fy_access_t *access);

#endif
