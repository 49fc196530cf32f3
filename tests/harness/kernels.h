/* Launches of the tests' kernels. cudaGetLastError tells how one went. */
#ifndef HARNESS_KERNELS_H
#define HARNESS_KERNELS_H

#include "pattern.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

void launch_paint(cudaStream_t stream, picture_t picture);
void launch_compare(cudaStream_t stream, picture_t picture, uint64_t *mismatch);
void launch_delay(cudaStream_t stream, int64_t ms, const uint64_t *released);
void launch_mark(cudaStream_t stream, uint64_t *reached);

/* A kernel that the harness never loads in advance. */
void launch_unused_kernel(cudaStream_t stream);

/* Sets `met`, in pinned memory, to whether a kernel could take every thread that the GPU has. */
cudaError_t launch_on_the_whole_gpu(cudaStream_t stream, uint64_t *met);

#ifdef __cplusplus
}
#endif

#endif
