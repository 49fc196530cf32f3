/* What a public call checks before it starts: its arguments, and the device's asynchronous error.
 */
#ifndef FERRY_RUNTIME_CHECK_H
#define FERRY_RUNTIME_CHECK_H

#include "runtime/backends.h"

enum {
    FY_DEVICES_MAX = FY_GPUS_MAX + 1
};

/* Where a valid device is in an array of FY_DEVICES_MAX. */
static inline int fy_device_number(ferry_device_t name)
{
    return name.kind == FERRY_DEVICE_CPU ? FY_GPUS_MAX : name.index % FY_GPUS_MAX;
}

/* Keeps a failure in the background for the device's next call, which takes it. */
void fy_async_error_set(ferry_device_t name, ferry_status_t status, const char *reason);
ferry_status_t fy_async_error_take(ferry_device_t name);

/* `require` refuses ferry_no_stream(). The two `use` also take the asynchronous error. */
ferry_status_t fy_device_use(ferry_device_t name, fy_device_t **device);
ferry_status_t fy_stream_require(ferry_stream_t stream, fy_stream_t *on);
ferry_status_t fy_stream_use(ferry_stream_t stream, fy_stream_t *on);
ferry_status_t fy_stream_refuse_capture(const fy_stream_t *on, const char *what);

/* Refuses an unknown kind and an impossible size. */
ferry_status_t fy_memory_check(ferry_memory_kind_t kind, size_t bytes);

#endif
