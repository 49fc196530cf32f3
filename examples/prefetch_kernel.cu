#include "prefetch.h"

static __global__ void double_each(int *numbers, int count)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < static_cast<unsigned>(count))
        numbers[i] *= 2;
}

int double_on_gpu(int *numbers, int count, ferry_stream_t stream)
{
    cudaStream_t on = static_cast<cudaStream_t>(stream.handle);
    double_each<<<(count + 255) / 256, 256, 0, on>>>(numbers, count);
    return cudaGetLastError();
}
