#ifndef EXAMPLES_PREFETCH_H
#define EXAMPLES_PREFETCH_H

#include <ferry/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Doubles each number, in the order of a CUDA stream. Returns 0, or CUDA's error. */
int double_on_gpu(int *numbers, int count, ferry_stream_t stream);

#ifdef __cplusplus
}
#endif

#endif
