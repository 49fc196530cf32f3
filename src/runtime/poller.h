/* Host work that waits for flags, on a few threads that exist only while there is some.
 *
 * These tasks release parked streams, so a step neither blocks nor calls CUDA. */
#ifndef FERRY_RUNTIME_POLLER_H
#define FERRY_RUNTIME_POLLER_H

#include "base/list.h"
#include "device/registry.h"

typedef enum {
    FY_STEP_IDLE,
    FY_STEP_PROGRESS,
    FY_STEP_DONE /* and it may have been freed */
} fy_step_result_t;

typedef struct fy_polled_task {
    fy_list_t node;
    fy_step_result_t (*step)(struct fy_polled_task *task);
    fy_device_t *device; /* whose flags it awaits, or NULL; a step must end once that is `lost` */
    bool heavy;          /* it deserves a thread of its own */
    int64_t idle_since;
} fy_polled_task_t;

/* How many heavy polled tasks can run at once. */
enum {
    FY_POLLER_THREADS_MAX = 4
};
unsigned fy_poller_threads(void);

ferry_status_t fy_poller_add(fy_polled_task_t *task);

/* Finds out in the background whether the device is `lost`. */
void fy_device_probe_async(fy_device_t *device);

#endif
