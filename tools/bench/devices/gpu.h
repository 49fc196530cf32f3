/* For the files that call the CUDA runtime. */
#ifndef BENCH_DEVICES_GPU_H
#define BENCH_DEVICES_GPU_H

#include "device.h"

#include <cuda_runtime_api.h>

#define CUDA(call) cuda_must(call, #call)

void cuda_must(cudaError_t result, const char *call);

extern device_t cuda_device;

#endif
