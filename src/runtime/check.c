#include "runtime/check.h"

#include "base/fork.h"

#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    _Atomic ferry_status_t status;
    char reason[256];
} errors[FY_DEVICES_MAX];

FY_IN_FORKED_CHILD(forget_errors)
{
    pthread_mutex_init(&lock, NULL);
    for (size_t i = 0; i < FY_COUNT(errors); i++)
        errors[i].status = FERRY_OK;
}

void fy_async_error_set(ferry_device_t name, ferry_status_t status, const char *reason)
{
    int number = fy_device_number(name);
    pthread_mutex_lock(&lock);
    if (errors[number].status == FERRY_OK) {
        snprintf(errors[number].reason, sizeof errors[number].reason, "%s", reason);
        errors[number].status = status;
    }
    pthread_mutex_unlock(&lock);
}

ferry_status_t fy_async_error_take(ferry_device_t name)
{
    int number = fy_device_number(name);
    if (errors[number].status == FERRY_OK)
        return FERRY_OK;
    pthread_mutex_lock(&lock);
    ferry_status_t status = atomic_exchange(&errors[number].status, FERRY_OK);
    if (status != FERRY_OK)
        fy_set_error("earlier work on %s %d failed: %s",
                     name.kind == FERRY_DEVICE_CPU ? "CPU" : "GPU", name.index,
                     errors[number].reason);
    pthread_mutex_unlock(&lock);
    return status;
}

ferry_status_t fy_device_use(ferry_device_t name, fy_device_t **device)
{
    ferry_status_t status = fy_device_get(name, device);
    return status == FERRY_OK ? fy_async_error_take(name) : status;
}

ferry_status_t fy_stream_require(ferry_stream_t stream, fy_stream_t *on)
{
    ferry_status_t status = fy_stream_resolve(stream, NULL, on);
    if (status == FERRY_OK && !on->device)
        return fy_fail(FERRY_ERR_INVALID, "stream is ferry_no_stream(), and this call needs one");
    return status;
}

ferry_status_t fy_stream_use(ferry_stream_t stream, fy_stream_t *on)
{
    ferry_status_t status = fy_stream_require(stream, on);
    return status == FERRY_OK ? fy_async_error_take(fy_device_name(on->device)) : status;
}

ferry_status_t fy_stream_refuse_capture(const fy_stream_t *on, const char *what)
{
    if (on->capture)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "%s cannot be captured into a CUDA graph", what);
    return FERRY_OK;
}

ferry_status_t fy_memory_check(ferry_memory_kind_t kind, size_t bytes)
{
    if ((unsigned)kind > FERRY_MEMORY_DEVICE)
        return fy_fail(FERRY_ERR_INVALID, "kind %d is no kind of memory", (int)kind);
    if (bytes > PTRDIFF_MAX)
        return fy_fail(FERRY_ERR_NOMEM, "%zu bytes exceed the address space", bytes);
    return FERRY_OK;
}
