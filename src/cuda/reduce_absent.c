/* Stands in for reduce.c in a build without the CUDA toolkit, where no device is a GPU. */
#include "base/error.h"
#include "device/reduce.h"

ferry_status_t fy_cuda_reduce_prepare(fy_device_t *device)
{
    return fy_fail(FERRY_ERR_UNSUPPORTED, "this build of Ferry has no kernel for GPU %d",
                   device->index);
}

ferry_status_t fy_cuda_reduce(const fy_stream_t *on, const fy_reduce_desc_t *fold)
{
    (void)fold;
    return fy_cuda_reduce_prepare(on->device);
}
