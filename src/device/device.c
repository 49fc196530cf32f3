#include "device/device.h"

#include "device/flag.h"

#include <stdio.h>

static pthread_mutex_t faults_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    _Atomic ferry_status_t status;
    char reason[256];
} faults[FY_DEVICES_MAX];

void fy_device_init(fy_device_t *device, const fy_device_ops_t *ops, ferry_device_t name)
{
    device->ops = ops;
    device->kind = name.kind;
    device->index = name.index;
    fy_pool_init(&device->staging, device, FERRY_MEMORY_PINNED);
    fy_pool_init(&device->bounce, device, FERRY_MEMORY_DEVICE);
    fy_slots_init(&device->slots);
    fy_workspace_init(fy_workspace_of(device, FERRY_MEMORY_PINNED), device, FERRY_MEMORY_PINNED);
    fy_workspace_init(fy_workspace_of(device, FERRY_MEMORY_DEVICE), device, FERRY_MEMORY_DEVICE);
}

ferry_status_t fy_device_check(ferry_device_t name)
{
    if (name.kind != FERRY_DEVICE_CPU && name.kind != FERRY_DEVICE_CUDA)
        return fy_fail(FERRY_ERR_INVALID, "device has the unknown kind %d", (int)name.kind);
    int count = ferry_device_count(name.kind);
    if (name.index < 0 || name.index >= count)
        return fy_fail(FERRY_ERR_INVALID, "device index %d is out of range: %s devices: %d",
                       name.index, name.kind == FERRY_DEVICE_CPU ? "CPU" : "CUDA", count);
    return FERRY_OK;
}

ferry_status_t fy_device_get(ferry_device_t name, fy_device_t **device)
{
    ferry_status_t status = fy_device_check(name);
    if (status != FERRY_OK)
        return status;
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

void fy_fault_leave(ferry_device_t name, ferry_status_t status, const char *reason)
{
    int slot = fy_device_number(name);
    pthread_mutex_lock(&faults_lock);
    if (faults[slot].status == FERRY_OK) {
        snprintf(faults[slot].reason, sizeof faults[slot].reason, "%s", reason);
        faults[slot].status = status;
    }
    pthread_mutex_unlock(&faults_lock);
}

ferry_status_t fy_fault_take(ferry_device_t name)
{
    int slot = fy_device_number(name);
    if (faults[slot].status == FERRY_OK)
        return FERRY_OK;
    pthread_mutex_lock(&faults_lock);
    ferry_status_t status = atomic_exchange(&faults[slot].status, FERRY_OK);
    if (status != FERRY_OK)
        fy_set_error("earlier work on %s %d failed: %s",
                     name.kind == FERRY_DEVICE_CPU ? "CPU" : "GPU", name.index,
                     faults[slot].reason);
    pthread_mutex_unlock(&faults_lock);
    return status;
}

ferry_status_t fy_device_use(ferry_device_t name, fy_device_t **device)
{
    ferry_status_t status = fy_device_get(name, device);
    return status == FERRY_OK ? fy_fault_take(name) : status;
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
    return status == FERRY_OK ? fy_fault_take(fy_device_name(on->device)) : status;
}

ferry_status_t fy_stream_refuse_capture(const fy_stream_t *on, const char *what)
{
    if (on->capture)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "%s cannot be captured into a CUDA graph", what);
    return FERRY_OK;
}

ferry_status_t fy_stream_mark(const fy_stream_t *on, fy_slot_t *slot)
{
    fy_flag_value_t set = {.flag = &slot->mailbox->arrived, .value = slot->issued + 1};
    ferry_status_t status =
        on->device->ops->signal(on->device, on->handle, set, (fy_flag_value_t){0});
    if (status == FERRY_OK)
        slot->issued = set.value;
    return status;
}

void fy_flag_slot_give(fy_slot_t *slot)
{
    if (!fy_flag_reached(&slot->mailbox->arrived, slot->issued)) {
        slot->owed = &slot->mailbox->arrived;
        slot->owed_value = slot->issued;
    }
    fy_slot_give(slot);
}
