/* Work that must not run under the lock. */
#ifndef FERRY_COMM_CORE_WORK_H
#define FERRY_COMM_CORE_WORK_H

#include "comm/core/core.h"

typedef enum {
    FY_WORK_HOST,  /* short, and waits for no stream: any thread that polls runs it */
    FY_WORK_DEVICE /* a launch or an allocation, which a stream can hold: the helper runs it */
} fy_work_kind_t;

typedef struct fy_work {
    fy_list_t node;
    void (*run_may_unlock)(struct fy_work *work);
    pthread_t waiter; /* if set, a thread that cannot return before this is done, and may do it */
} fy_work_t;

static inline void fy_work_add(fy_core_t *core, fy_work_kind_t kind, fy_work_t *work)
{
    fy_list_append(kind == FY_WORK_HOST ? &core->work.host : &core->work.device, &work->node);
}

/* Runs host work for a short while. Returns whether that has moved anything on. */
bool fy_work_run_host_may_unlock(fy_core_t *core);

/* For a caller that polls: runs the device work that is its own, and leaves the helper the rest. */
void fy_work_run_own_may_unlock(fy_core_t *core);

/* Starting is for one thread at a time, and cheap when repeated. Stopping finishes all work. */
ferry_status_t fy_helper_start_unlocked(fy_core_t *core);
void fy_helper_stop_unlocked(fy_core_t *core);

#endif
