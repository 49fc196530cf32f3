/* CUDA streams, and the work on them that needs no kernel of Ferry's. */
#include "cuda/gpu.h"

ferry_status_t fy_gpu_follow_capture(const fy_stream_t *on, ferry_task_fn ended, void *argument)
{
    CUuserObject object;
    fy_scope_t scope = fy_scope_enter(on->device, true);
    CUresult result =
        fy_cu.UserObjectCreate(&object, argument, ended, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    /* If this fails the object is never released, so that `ended` is not called. */
    if (result == CUDA_SUCCESS)
        result = fy_cu.GraphRetainUserObject(on->graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    return fy_scope_leave(scope, result, "cuGraphRetainUserObject");
}

ferry_status_t fy_gpu_stream_create(fy_device_t *device, bool urgent, void **stream)
{
    int least = 0;
    int greatest = 0;
    CUstream made = NULL;
    fy_scope_t scope = fy_scope_enter(device, true);
    fy_cu.CtxGetStreamPriorityRange(&least, &greatest);
    CUresult result =
        fy_cu.StreamCreateWithPriority(&made, CU_STREAM_NON_BLOCKING, urgent ? greatest : 0);
    *stream = made;
    return fy_scope_leave(scope, result, "cuStreamCreate");
}

void fy_gpu_stream_destroy(fy_device_t *device, void *stream)
{
    fy_scope_t scope = fy_scope_enter(device, true);
    if (!fy_cuda_stream_is_implicit(stream))
        fy_cu.StreamDestroy(stream);
    fy_scope_leave(scope, CUDA_SUCCESS, NULL);
}

ferry_status_t fy_gpu_synchronize(fy_device_t *device, void *stream)
{
    fy_scope_t scope = fy_scope_enter(device, true);
    return fy_scope_leave(scope, fy_cu.StreamSynchronize(stream), "cuStreamSynchronize");
}

ferry_status_t fy_gpu_health(fy_device_t *device, void *stream)
{
    fy_scope_t scope = fy_scope_enter(device, true);
    CUresult result = fy_cu.StreamQuery(stream);
    return fy_scope_leave(scope, result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result,
                          "work on the GPU");
}

ferry_status_t fy_gpu_call(fy_device_t *device, void *stream, ferry_task_fn task, void *argument)
{
    fy_scope_t scope = fy_scope_enter(device, false);
    return fy_scope_leave(scope, fy_cu.LaunchHostFunc(stream, task, argument), "cuLaunchHostFunc");
}

ferry_status_t fy_gpu_copy(fy_device_t *device, void *stream, void *to, const void *from,
                           size_t bytes)
{
    fy_scope_t scope = fy_scope_enter(device, false);
    CUresult result = fy_cu.MemcpyAsync(fy_gpu_address(to), fy_gpu_address(from), bytes, stream);
    return fy_scope_leave(scope, result, "cuMemcpyAsync");
}

static CUstreamBatchMemOpParams write_step(uint32_t *flag, uint32_t value)
{
    CUstreamBatchMemOpParams step = {0};
    step.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    step.writeValue.address = fy_gpu_address(flag);
    step.writeValue.value = value;
    return step;
}

static CUstreamBatchMemOpParams park_step(fy_flag_value_t await)
{
    CUstreamBatchMemOpParams step = {0};
    step.waitValue.operation =
        await.closable ? CU_STREAM_MEM_OP_WAIT_VALUE_64 : CU_STREAM_MEM_OP_WAIT_VALUE_32;
    step.waitValue.address = fy_gpu_address(await.flag);
    step.waitValue.flags = CU_STREAM_WAIT_VALUE_GEQ;
    step.waitValue.value64 = await.value;
    return step;
}

ferry_status_t fy_gpu_signal(fy_device_t *device, void *stream, fy_flag_value_t set,
                             fy_flag_value_t await)
{
    CUstreamBatchMemOpParams steps[3];
    unsigned count = 0;
    if (await.rewind)
        steps[count++] = write_step(await.flag, await.value - FY_SEQ_STEP);
    if (set.flag)
        steps[count++] = write_step(set.flag, set.value);
    if (await.flag)
        steps[count++] = park_step(await);
    fy_scope_t scope = fy_scope_enter(device, false);
    return fy_scope_leave(scope, fy_cu.StreamBatchMemOp(stream, count, steps, 0),
                          "cuStreamBatchMemOp");
}
