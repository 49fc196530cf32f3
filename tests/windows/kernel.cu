#include "kernel.h"

#include <cuda_runtime.h>

namespace
{

constexpr unsigned THREADS = 128;

__host__ __device__ unsigned size_of(ferry_scope_t scope)
{
    return scope == FERRY_SCOPE_BLOCK ? THREADS : scope == FERRY_SCOPE_WARP ? 32 : 1;
}

__global__ void run(const __grid_constant__ kernel_t kernel)
{
    const unsigned thread = blockIdx.x * THREADS + threadIdx.y * blockDim.x + threadIdx.x;
    if (thread / size_of(kernel.scope) < kernel.groups)
        kernel_run(&kernel, thread / size_of(kernel.scope));
}

} // namespace

void kernel_load(void)
{
    cudaFuncAttributes attributes;
    cudaFuncGetAttributes(&attributes, run);
}

bool kernel_launch_on_gpu(const kernel_t *kernel, void *stream)
{
    const unsigned blocks = (kernel->groups * size_of(kernel->scope) + THREADS - 1) / THREADS;
    run<<<blocks, dim3(16, THREADS / 16), 0, static_cast<cudaStream_t>(stream)>>>(*kernel);
    return cudaGetLastError() == cudaSuccess;
}
