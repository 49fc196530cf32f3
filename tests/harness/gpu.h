/* For the cases that call CUDA themselves. */
#ifndef HARNESS_GPU_H
#define HARNESS_GPU_H

#include "buffers.h"
#include "kernels.h"

#include <cuda.h>

void gpu_check(cudaError_t result, const char *call);
void gpu_check_driver(CUresult result, const char *call);
void *gpu_driver_symbol(const char *name);

#define CUDA(call) (HERE, gpu_check(call, #call))

/* Calls the driver without linking it, so that the program starts where there is none. The
 * function must be one that cuda.h does not rename. */
#define DRIVER(function, ...)                                                                      \
    gpu_check_driver(((__typeof__(&(function)))gpu_driver_symbol(#function))(__VA_ARGS__),         \
                     #function)

/* Puts new pages behind a buffer of MEMORY_VMM. The address stays. */
void gpu_remap(buffer_t buffer);
size_t gpu_vmm_chunk(void);

#endif
