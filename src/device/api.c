/* The public calls on devices, memory and streams. */
#include "device/device.h"

ferry_stream_t ferry_no_stream(void)
{
    return (ferry_stream_t){FERRY_STREAM_NONE, NULL};
}

ferry_stream_t ferry_cuda_stream(void *cuda_stream)
{
    return (ferry_stream_t){FERRY_STREAM_CUDA, cuda_stream};
}

int ferry_device_count(ferry_device_kind_t kind)
{
    return kind == FERRY_DEVICE_CUDA ? fy_cuda_count() : kind == FERRY_DEVICE_CPU;
}

ferry_status_t ferry_stream_create(ferry_device_t device, ferry_stream_t *stream)
{
    if (!stream)
        return fy_fail(FERRY_ERR_INVALID, "stream is NULL");
    fy_device_t *owner;
    void *handle = NULL;
    ferry_status_t status = fy_device_get(device, &owner);
    if (status == FERRY_OK)
        status = owner->ops->stream_create(owner, false, &handle);
    if (status == FERRY_OK)
        *stream = (ferry_stream_t){(int)device.kind, handle};
    return status;
}

ferry_status_t ferry_stream_destroy(ferry_stream_t stream)
{
    fy_stream_t on;
    ferry_status_t status = fy_stream_resolve(stream, NULL, &on);
    if (status != FERRY_OK || !on.device)
        return status;
    status = on.device->ops->synchronize(on.device, on.handle);
    on.device->ops->stream_destroy(on.device, on.handle);
    return status;
}

ferry_status_t ferry_stream_synchronize(ferry_stream_t stream)
{
    fy_stream_t on;
    ferry_status_t status = fy_stream_resolve(stream, NULL, &on);
    if (status != FERRY_OK || !on.device)
        return status;
    return on.device->ops->synchronize(on.device, on.handle);
}

ferry_status_t ferry_stream_call(ferry_stream_t stream, ferry_task_fn task, void *argument)
{
    if (!task)
        return fy_fail(FERRY_ERR_INVALID, "task is NULL");
    fy_stream_t on;
    ferry_status_t status = fy_stream_use(stream, &on);
    return status == FERRY_OK ? on.device->ops->call(on.device, on.handle, task, argument) : status;
}

ferry_status_t ferry_copy(void *to, const void *from, size_t bytes, ferry_stream_t stream)
{
    fy_stream_t on;
    ferry_status_t status = fy_stream_use(stream, &on);
    if (status != FERRY_OK || !bytes)
        return status;
    if (!to || !from)
        return fy_fail(FERRY_ERR_INVALID, "%s is NULL", to ? "from" : "to");
    return on.device->ops->copy(on.device, on.handle, to, from, bytes);
}
