/* The public calls on the stream-ordered pools. */
#include "base/clock.h"
#include "device/reclaim.h"
#include "runtime/check.h"

ferry_status_t ferry_alloc_async(ferry_memory_kind_t kind, size_t bytes, ferry_stream_t stream,
                                 void **memory)
{
    if (!memory)
        return fy_fail(FERRY_ERR_INVALID, "memory is NULL");
    fy_stream_t on;
    ferry_status_t status = fy_memory_check(kind, bytes);
    if (status == FERRY_OK)
        status = fy_stream_use(stream, &on);
    if (status == FERRY_OK)
        status = fy_stream_refuse_capture(&on, "ferry_alloc_async");
    if (status != FERRY_OK)
        return status;
    if (bytes)
        return fy_workspace_take(&on, kind, bytes, memory);
    *memory = NULL;
    return FERRY_OK;
}

ferry_status_t ferry_free_async(void *memory, ferry_stream_t stream)
{
    if (!memory)
        return FERRY_OK;
    fy_stream_t on;
    ferry_status_t status = fy_stream_require(stream, &on);
    if (status == FERRY_OK)
        status = fy_stream_refuse_capture(&on, "ferry_free_async");
    return status == FERRY_OK ? fy_workspace_give(&on, memory) : status;
}

static ferry_status_t find(ferry_device_t name, ferry_memory_kind_t kind, fy_workspace_t **found)
{
    fy_device_t *device;
    ferry_status_t status = fy_memory_check(kind, 0);
    if (status == FERRY_OK)
        status = fy_device_get(name, &device);
    if (status == FERRY_OK)
        *found = fy_workspace_of(device, kind);
    return status;
}

ferry_status_t ferry_pool_set_limit(ferry_device_t device, ferry_memory_kind_t kind, size_t bytes)
{
    fy_workspace_t *workspace;
    ferry_status_t status = find(device, kind, &workspace);
    if (status == FERRY_OK)
        fy_workspace_set_limit(workspace, bytes);
    return status;
}

ferry_status_t ferry_pool_trim(ferry_device_t device, ferry_memory_kind_t kind, size_t keep)
{
    fy_workspace_t *workspace;
    ferry_status_t status = find(device, kind, &workspace);
    if (status != FERRY_OK)
        return status;
    fy_workspace_trim(workspace, 0, keep);
    fy_reclaim_wait(10 * FY_SECOND);
    return FERRY_OK;
}

ferry_status_t ferry_pool_usage(ferry_device_t device, ferry_memory_kind_t kind, size_t *held,
                                size_t *used)
{
    fy_workspace_t *workspace;
    ferry_status_t status = find(device, kind, &workspace);
    if (status == FERRY_OK)
        fy_workspace_usage(workspace, held, used);
    return status;
}
