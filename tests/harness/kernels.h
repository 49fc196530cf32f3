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

/* Several times more blocks than the GPU holds, which take some tens of milliseconds in all. */
cudaError_t launch_flood(cudaStream_t stream);

/* For work that is replayed: the seed of each picture is raised by the rounds that have ended. */
typedef struct {
    uint64_t ended, first_bad;
} rounds_t;

void launch_paint_round(cudaStream_t stream, picture_t picture, const rounds_t *rounds);

/* Compares, and counts the round. */
void launch_end_round(cudaStream_t stream, picture_t picture, rounds_t *rounds);

#ifdef __cplusplus
}
#endif

#endif
