/* Makes a device's context current. */
#include "cuda/gpu.h"

bool fy_gpu_enter(fy_device_t *device)
{
    CUcontext wanted = fy_gpu_of(device)->context;
    CUcontext current = NULL;
    fy_cu.CtxGetCurrent(&current);
    return current != wanted && fy_cu.CtxPushCurrent(wanted) == CUDA_SUCCESS;
}

void fy_gpu_leave(void)
{
    CUcontext popped;
    fy_cu.CtxPopCurrent(&popped);
}

ferry_status_t fy_gpu_make_current(fy_device_t *device)
{
    return fy_cuda_check(fy_cu.CtxSetCurrent(fy_gpu_of(device)->context), "cuCtxSetCurrent");
}

fy_scope_t fy_scope_enter(fy_device_t *device, bool relaxed)
{
    fy_scope_t scope = {fy_gpu_enter(device), relaxed, CU_STREAM_CAPTURE_MODE_RELAXED};
    if (relaxed)
        fy_cu.ThreadExchangeStreamCaptureMode(&scope.mode);
    return scope;
}

ferry_status_t fy_scope_leave(fy_scope_t scope, CUresult result, const char *call)
{
    if (scope.relaxed)
        fy_cu.ThreadExchangeStreamCaptureMode(&scope.mode);
    if (scope.pushed)
        fy_gpu_leave();
    return fy_cuda_check(result, call);
}
