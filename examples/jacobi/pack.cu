#include "pack.h"

static __global__ void copy_columns(pack_t pack)
{
    long y = blockIdx.x * blockDim.x + threadIdx.x;
    double *to = blockIdx.y ? pack.to[1] : pack.to[0];
    const double *from = blockIdx.y ? pack.from[1] : pack.from[0];
    if (y < pack.rows)
        to[y * pack.to_pitch] = from[y * pack.from_pitch];
}

void gpu_pack(pack_t pack, ferry_stream_t stream)
{
    dim3 blocks((pack.rows + 127) / 128, pack.columns);
    copy_columns<<<blocks, 128, 0, static_cast<cudaStream_t>(stream.handle)>>>(pack);
    cudaError_t result = cudaGetLastError();
    require(result == cudaSuccess, cudaGetErrorString(result));
}
