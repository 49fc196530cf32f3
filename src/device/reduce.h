/* Reductions on a device. */
#ifndef FERRY_DEVICE_REDUCE_H
#define FERRY_DEVICE_REDUCE_H

#include "device/device.h"
#include "device/reduce_math.h"

/* Loads the device's kernel, which a parked stream could hold up. Cheap when repeated. */
ferry_status_t fy_reduce_prepare(fy_device_t *device);

/* Enqueues the fold on the stream, or runs it on this thread if `on` has no device. */
ferry_status_t fy_reduce(const fy_stream_t *on, const fy_reduce_desc_t *fold);

/* ---- CUDA ---- */

ferry_status_t fy_cuda_reduce_prepare(fy_device_t *device);
ferry_status_t fy_cuda_reduce(const fy_stream_t *on, const fy_reduce_desc_t *fold);

#endif
