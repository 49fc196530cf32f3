/* Loads and launches the kernel that reduces. */
#include "device/reduce.h"
#include "cuda/gpu.h"

#include <stdlib.h>

enum {
    THREADS = 256,
    THREAD_BYTES = 16,
    BLOCKS_PER_MULTIPROCESSOR = 32
};

__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        "fy_reduce_image: .incbin \"" FY_REDUCE_IMAGE "\"\n"
        ".popsection");
extern const char fy_reduce_image[] __attribute__((visibility("hidden")));

/* Like devices, these last as long as the process. */
typedef struct loaded {
    struct loaded *next;
    const fy_device_t *device;
    CUfunction kernel;
} loaded_t;

static _Atomic(loaded_t *) kernels;

static CUfunction kernel_of(const fy_device_t *device)
{
    const loaded_t *loaded = kernels;
    while (loaded && loaded->device != device)
        loaded = loaded->next;
    return loaded ? loaded->kernel : NULL;
}

/* Asking for an attribute loads the kernel now, and not at its first launch. */
static ferry_status_t load(fy_device_t *device)
{
    loaded_t *loaded = malloc(sizeof *loaded);
    if (!loaded)
        return fy_fail_memory("a kernel");
    *loaded = (loaded_t){.next = kernels, .device = device};
    CUmodule module;
    int registers;
    fy_scope_t scope = fy_scope_enter(device, true);
    CUresult result = fy_cu.ModuleLoadData(&module, fy_reduce_image);
    if (result == CUDA_SUCCESS)
        result = fy_cu.ModuleGetFunction(&loaded->kernel, module, "ferry_fold");
    if (result == CUDA_SUCCESS)
        result = fy_cu.FuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, loaded->kernel);
    if (result == CUDA_SUCCESS)
        kernels = loaded;
    else
        free(loaded);
    return fy_scope_leave(scope, result, "loading Ferry's reduction kernel");
}

ferry_status_t fy_cuda_reduce_prepare(fy_device_t *device)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (kernel_of(device))
        return FERRY_OK;
    pthread_mutex_lock(&lock);
    ferry_status_t status = kernel_of(device) ? FERRY_OK : load(device);
    pthread_mutex_unlock(&lock);
    return status;
}

ferry_status_t fy_cuda_reduce(const fy_stream_t *on, const fy_reduce_desc_t *fold)
{
    size_t wanted = fold->count * ferry_type_size(fold->type) / (THREADS * THREAD_BYTES) + 1;
    size_t most = (size_t)fy_gpu_of(on->device)->multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
    fy_scope_t scope = fy_scope_enter(on->device, false);
    CUresult result =
        fy_cu.LaunchKernel(kernel_of(on->device), (unsigned)FY_MIN(wanted, most), 1, 1, THREADS, 1,
                           1, 0, on->handle, (void *[]){(void *)fold}, NULL);
    return fy_scope_leave(scope, result, "cuLaunchKernel");
}
