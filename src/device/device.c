#include "device/device.h"

void fy_device_init(fy_device_t *device, const fy_device_ops_t *ops, ferry_device_t name)
{
    device->ops = ops;
    device->kind = name.kind;
    device->index = name.index;
    fy_pool_init(&device->staging, device, FERRY_MEMORY_PINNED);
    fy_pool_init(&device->stand_ins, device, FERRY_MEMORY_DEVICE);
    fy_cells_init(&device->cells);
}

ferry_status_t fy_device_get(ferry_device_t name, fy_device_t **device)
{
    if (name.kind != FERRY_DEVICE_CPU && name.kind != FERRY_DEVICE_CUDA)
        return fy_fail(FERRY_ERR_INVALID, "device has the unknown kind %d", (int)name.kind);
    int count = ferry_device_count(name.kind);
    if (name.index < 0 || name.index >= count)
        return fy_fail(FERRY_ERR_INVALID, "device index %d is out of range: %s devices: %d",
                       name.index, name.kind == FERRY_DEVICE_CPU ? "CPU" : "CUDA", count);
    if (name.kind == FERRY_DEVICE_CUDA)
        return fy_cuda_device(name.index, device);
    *device = fy_cpu_device();
    return FERRY_OK;
}

ferry_status_t fy_stream_resolve(ferry_stream_t stream, fy_device_t *hint, fy_stream_t *resolved)
{
    *resolved = (fy_stream_t){0};
    switch (stream.kind) {
    case FERRY_STREAM_NONE:
        return FERRY_OK;
    case FERRY_STREAM_CUDA:
        return fy_cuda_stream(stream.handle, hint, resolved);
    case FERRY_STREAM_CPU:
        if (!stream.handle)
            return fy_fail(FERRY_ERR_INVALID, "stream is a CPU stream with a NULL handle");
        resolved->device = fy_cpu_device();
        resolved->handle = stream.handle;
        resolved->identity = fy_cpu_stream_identity(stream.handle);
        return FERRY_OK;
    default:
        return fy_fail(FERRY_ERR_INVALID, "stream has the unknown kind %d", stream.kind);
    }
}
