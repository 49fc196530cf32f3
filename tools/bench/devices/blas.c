/* cuBLAS is loaded at run time, so the build needs neither its header nor its library. */
#include "devices/blas.h"

#include "devices/gpu.h"

#include <dlfcn.h>
#include <library_types.h>

enum {
    ORDER = 4096,
    BLAS_PLAIN = 0,
    BLAS_TRANSPOSED = 1,
    BLAS_COMPUTE_32F = 68,
    BLAS_ANY_ALGORITHM = -1
};

static const size_t matrix_bytes = (size_t)ORDER * ORDER * sizeof(uint16_t);

static struct {
    int (*Create_v2)(void **handle);
    int (*Destroy_v2)(void *handle);
    int (*SetStream_v2)(void *handle, void *stream);
    int (*GemmEx)(void *handle, int a_form, int b_form, int m, int n, int k, const void *alpha,
                  const void *a, cudaDataType a_type, int a_pitch, const void *b,
                  cudaDataType b_type, int b_pitch, const void *beta, void *c, cudaDataType c_type,
                  int c_pitch, int compute_type, int algorithm);
} cublas;

static bool tried;
static void *handle, *own_stream;
static char *matrices; /* two factors and their product */

#define LOAD(name) (cublas.name = (__typeof__(cublas.name))dlsym(library, "cublas" #name))

static bool load(void)
{
    void *library = dlopen("libcublas.so.13", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        library = dlopen("libcublas.so.12", RTLD_NOW | RTLD_LOCAL);
    return library && LOAD(Create_v2) && LOAD(Destroy_v2) && LOAD(SetStream_v2) && LOAD(GemmEx);
}

static int product(void)
{
    static const float one = 1, zero = 0;
    return cublas.GemmEx(handle, BLAS_TRANSPOSED, BLAS_PLAIN, ORDER, ORDER, ORDER, &one, matrices,
                         CUDA_R_16BF, ORDER, matrices + matrix_bytes, CUDA_R_16BF, ORDER, &zero,
                         matrices + 2 * matrix_bytes, CUDA_R_16BF, ORDER, BLAS_COMPUTE_32F,
                         BLAS_ANY_ALGORITHM);
}

static void release(void)
{
    if (handle)
        cublas.Destroy_v2(handle);
    if (matrices)
        CUDA(cudaFree(matrices));
    handle = matrices = NULL;
}

bool blas_open(ferry_stream_t stream)
{
    void *memory, *made;
    if (tried)
        return handle;
    tried = true;
    if (!load() || cublas.Create_v2(&made) != 0)
        return false;
    handle = made;
    own_stream = stream.handle;
    CUDA(cudaMalloc(&memory, 3 * matrix_bytes));
    matrices = memory;
    CUDA(cudaMemsetAsync(matrices, 0x3c, 3 * matrix_bytes, stream.handle));
    /* The first product loads its kernel, which would stall behind a waiting stream. It also finds
     * out whether this GPU has bf16. */
    bool works = cublas.SetStream_v2(handle, stream.handle) == 0 && product() == 0;
    CUDA(cudaStreamSynchronize(stream.handle));
    if (!works)
        release();
    return works;
}

void blas_multiply(ferry_stream_t stream)
{
    if (stream.handle != own_stream)
        die("cuBLAS was opened for another stream");
    int status = product();
    if (status != 0)
        die("cublasGemmEx: error %d", status);
}

void blas_close(void)
{
    release();
    tried = false;
}
