/* Host work that waits for flags, on a few threads that exist only while there is some.
 *
 * Duties release parked streams, so a step neither blocks nor calls CUDA. */
#ifndef FERRY_RUNTIME_POLLER_H
#define FERRY_RUNTIME_POLLER_H

#include "base/list.h"
#include "device/registry.h"

typedef enum {
    FY_DUTY_STUCK,
    FY_DUTY_MOVED,
    FY_DUTY_DONE /* and it may have been freed */
} fy_stride_t;

typedef struct fy_duty {
    fy_list_t node;
    fy_stride_t (*step)(struct fy_duty *duty);
    fy_device_t *device; /* whose flags it awaits, or NULL; a step must end once that is `lost` */
    bool heavy;          /* it deserves a thread of its own */
    int64_t stuck_since;
} fy_duty_t;

/* How many heavy duties can run at once. */
enum {
    FY_DUTY_THREADS_MAX = 4
};
unsigned fy_duty_threads(void);

ferry_status_t fy_duty_add(fy_duty_t *duty);

/* Finds out in the background whether the device is `lost`. */
void fy_device_suspect(fy_device_t *device);

#endif
