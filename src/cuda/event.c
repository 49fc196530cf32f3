/* CUDA's own events. */
#include "cuda/gpu.h"

static ferry_status_t create(fy_device_t *device, bool timing, void **event)
{
    CUevent made = NULL;
    fy_scope_t scope = fy_scope_enter(device, true);
    CUresult result = fy_cu.EventCreate(&made, timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
    *event = made;
    return fy_scope_leave(scope, result, "cuEventCreate");
}

static void destroy(fy_device_t *device, void *event)
{
    fy_scope_t scope = fy_scope_enter(device, true);
    fy_cu.EventDestroy(event);
    fy_scope_leave(scope, CUDA_SUCCESS, NULL);
}

static ferry_status_t record(fy_device_t *device, void *stream, void *event)
{
    fy_scope_t scope = fy_scope_enter(device, false);
    return fy_scope_leave(scope, fy_cu.EventRecord(event, stream), "cuEventRecord");
}

static ferry_status_t await(fy_device_t *device, void *stream, void *event)
{
    fy_scope_t scope = fy_scope_enter(device, false);
    return fy_scope_leave(scope, fy_cu.StreamWaitEvent(stream, event, 0), "cuStreamWaitEvent");
}

static ferry_status_t health(fy_device_t *device, void *event)
{
    fy_scope_t scope = fy_scope_enter(device, true);
    CUresult result = fy_cu.EventQuery(event);
    return fy_scope_leave(scope, result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result,
                          "work on the GPU");
}

/* The caller has seen the flags behind both events, so neither wait lasts. */
static ferry_status_t elapsed(fy_device_t *device, void *start, void *end, double *milliseconds)
{
    float span = 0;
    fy_scope_t scope = fy_scope_enter(device, true);
    fy_cu.EventSynchronize(start);
    fy_cu.EventSynchronize(end);
    CUresult result = fy_cu.EventElapsedTime(&span, start, end);
    if (result == CUDA_SUCCESS)
        *milliseconds = span;
    return fy_scope_leave(scope, result, "cuEventElapsedTime");
}

const fy_event_ops_t fy_gpu_events = {
    .create = create,
    .destroy = destroy,
    .record = record,
    .await = await,
    .health = health,
    .elapsed = elapsed,
};

/* A context in which a kernel has faulted refuses every call. */
ferry_status_t fy_gpu_probe(fy_device_t *device)
{
    void *event;
    ferry_status_t status = create(device, false, &event);
    if (status != FERRY_OK)
        return status;
    status = health(device, event);
    destroy(device, event);
    return status;
}
