/* Stands in for this whole folder in a build without the CUDA toolkit. */
#include "device/device.h"

#define ABSENCE "this build of Ferry is host-only, as the CUDA toolkit was not in use"

int fy_cuda_count(void)
{
    return 0;
}

void fy_cuda_survey(fy_gpus_t *gpus)
{
    *gpus = (fy_gpus_t){0};
}

void fy_cuda_describe(fy_text_t *text)
{
    fy_text_add(text, "GPUs: none; " ABSENCE "\n");
}

ferry_status_t fy_cuda_device(int index, fy_device_t **device)
{
    (void)device;
    return fy_fail(FERRY_ERR_UNSUPPORTED, "there is no GPU %d: " ABSENCE, index);
}

fy_device_t *fy_cuda_current(void)
{
    return NULL;
}

ferry_status_t fy_cuda_stream(void *handle, fy_device_t *hint, fy_stream_t *resolved)
{
    (void)handle, (void)hint, (void)resolved;
    return fy_fail(FERRY_ERR_UNSUPPORTED, "stream is a CUDA stream, but " ABSENCE);
}

ferry_status_t fy_cuda_graph_follow(const fy_stream_t *on, ferry_task_fn ended, void *argument)
{
    (void)on, (void)ended, (void)argument;
    return fy_fail(FERRY_ERR_UNSUPPORTED, "there are no graphs: " ABSENCE);
}

ferry_status_t fy_cuda_classify(const void *pointer, fy_device_t *hint, fy_memory_t *memory)
{
    (void)pointer, (void)hint, (void)memory;
    return FERRY_OK;
}

void fy_cuda_locate(const void *pointer, size_t bytes, ferry_memory_info_t *info)
{
    (void)pointer, (void)bytes, (void)info;
}

ferry_status_t fy_cuda_info(int index, ferry_device_info_t *info)
{
    (void)info;
    return fy_cuda_device(index, NULL);
}

void fy_trace_push(const char *name)
{
    (void)name;
}

void fy_trace_pop(void)
{
}
