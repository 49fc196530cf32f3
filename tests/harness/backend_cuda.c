/* A GPU, through CUDA's runtime API, as an application would use it. */
#define HARNESS_SOURCE
#include "backend.h"
#include "gpu.h"

#include <dlfcn.h>
#include <stdio.h>

#define MUST(call) gpu_check(call, #call)

static const CUmemAllocationProp vmm_properties = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};

void gpu_check(cudaError_t result, const char *call)
{
    if (result != cudaSuccess)
        test_fail("%s: %s", call, cudaGetErrorName(result));
}

void gpu_check_driver(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        test_fail("%s: CUDA driver error %d", call, (int)result);
}

void *gpu_driver_symbol(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *symbol = driver ? dlsym(driver, name) : NULL;
    if (!symbol)
        test_fail("the CUDA driver has no %s", name);
    return symbol;
}

size_t gpu_vmm_chunk(void)
{
    size_t chunk = 0;
    DRIVER(cuMemGetAllocationGranularity, &chunk, &vmm_properties,
           CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return chunk;
}

static size_t whole_chunks(size_t bytes)
{
    size_t chunk = gpu_vmm_chunk();
    return (bytes + chunk - 1) / chunk * chunk;
}

/* Each chunk is an allocation of its own, as in PyTorch's expandable segments. */
static void vmm_map(CUdeviceptr base, size_t bytes)
{
    size_t chunk = gpu_vmm_chunk();
    for (size_t at = 0; at < bytes; at += chunk) {
        CUmemGenericAllocationHandle pages = 0;
        DRIVER(cuMemCreate, &pages, chunk, &vmm_properties, 0);
        DRIVER(cuMemMap, base + at, chunk, 0, pages, 0);
        DRIVER(cuMemRelease, pages);
    }
    CUmemAccessDesc access = {vmm_properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    DRIVER(cuMemSetAccess, base, whole_chunks(bytes), &access, 1);
}

static void vmm_unmap(CUdeviceptr base, size_t bytes)
{
    size_t chunk = gpu_vmm_chunk();
    for (size_t at = 0; at < bytes; at += chunk)
        DRIVER(cuMemUnmap, base + at, chunk);
}

void gpu_remap(buffer_t buffer)
{
    vmm_unmap((CUdeviceptr)buffer.allocation, buffer.allocated);
    vmm_map((CUdeviceptr)buffer.allocation, buffer.allocated);
}

static void *cuda_alloc(memory_t kind, size_t bytes)
{
    void *memory = NULL;
    CUdeviceptr address = 0;
    switch (kind) {
    case MEMORY_HOST:
        return cpu_backend.alloc(kind, bytes);
    case MEMORY_PINNED:
        MUST(cudaMallocHost(&memory, bytes));
        break;
    case MEMORY_DEVICE:
        MUST(cudaMalloc(&memory, bytes));
        break;
    case MEMORY_MANAGED:
        MUST(cudaMallocManaged(&memory, bytes, cudaMemAttachGlobal));
        break;
    case MEMORY_POOL:
        MUST(cudaMallocAsync(&memory, bytes, job.stream.handle));
        MUST(cudaStreamSynchronize(job.stream.handle));
        break;
    default:
        DRIVER(cuMemAddressReserve, &address, whole_chunks(bytes), 0, 0, 0);
        vmm_map(address, bytes);
        memory = (void *)address;
        break;
    }
    return memory;
}

static void cuda_free(memory_t kind, void *memory, size_t bytes)
{
    if (kind == MEMORY_HOST) {
        cpu_backend.free(kind, memory, bytes);
    } else if (kind == MEMORY_PINNED) {
        MUST(cudaFreeHost(memory));
    } else if (kind == MEMORY_VMM) {
        vmm_unmap((CUdeviceptr)memory, bytes);
        DRIVER(cuMemAddressFree, (CUdeviceptr)memory, whole_chunks(bytes));
    } else {
        MUST(cudaFree(memory));
    }
}

static ferry_stream_t cuda_stream_create(void)
{
    cudaStream_t stream = NULL;
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return ferry_cuda_stream(stream);
}

static void cuda_stream_destroy(ferry_stream_t stream)
{
    MUST(cudaStreamDestroy(stream.handle));
}

static void cuda_synchronize(ferry_stream_t stream)
{
    MUST(cudaStreamSynchronize(stream.handle));
}

static void cuda_paint(ferry_stream_t stream, memory_t kind, picture_t picture)
{
    if (kind == MEMORY_HOST)
        MUST(cudaLaunchHostFunc(stream.handle, paint_task, picture_task_new(picture, NULL)));
    else
        launch_paint(stream.handle, picture);
    gpu_check(cudaGetLastError(), "launching the paint kernel");
}

static void cuda_compare(ferry_stream_t stream, memory_t kind, picture_t picture,
                         uint64_t *mismatch)
{
    if (kind == MEMORY_HOST)
        MUST(cudaLaunchHostFunc(stream.handle, compare_task, picture_task_new(picture, mismatch)));
    else
        launch_compare(stream.handle, picture, mismatch);
    gpu_check(cudaGetLastError(), "launching the compare kernel");
}

static void cuda_delay(ferry_stream_t stream, int64_t ms, const uint64_t *released)
{
    launch_delay(stream.handle, ms, released);
    gpu_check(cudaGetLastError(), "launching the delay kernel");
}

static void cuda_mark(ferry_stream_t stream, uint64_t *reached)
{
    launch_mark(stream.handle, reached);
    gpu_check(cudaGetLastError(), "launching the mark kernel");
}

/* A kernel's first launch stalls the process while any stream waits for a peer. */
static void load_kernels(void)
{
    uint64_t *word = cuda_alloc(MEMORY_PINNED, sizeof *word);
    picture_t nothing = {.base = (unsigned char *)word};
    ferry_stream_t stream = ferry_cuda_stream(NULL);
    cuda_paint(stream, MEMORY_HOST, nothing);
    cuda_paint(stream, MEMORY_DEVICE, nothing);
    cuda_compare(stream, MEMORY_DEVICE, nothing, word);
    cuda_delay(stream, 0, NULL);
    cuda_mark(stream, word);
    cuda_synchronize(stream);
    cuda_free(MEMORY_PINNED, word, sizeof *word);
}

static const char *cuda_open(void)
{
    static char reason[128];
    int count = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result != cudaSuccess || count == 0) {
        snprintf(reason, sizeof reason, "there is no GPU (%s)", cudaGetErrorName(result));
        return reason;
    }
    MUST(cudaSetDevice(0));
    load_kernels();
    return NULL;
}

const backend_t cuda_backend = {
    .memory_kinds = MEMORY_KINDS,
    .open = cuda_open,
    .alloc = cuda_alloc,
    .free = cuda_free,
    .stream_create = cuda_stream_create,
    .stream_destroy = cuda_stream_destroy,
    .synchronize = cuda_synchronize,
    .paint = cuda_paint,
    .compare = cuda_compare,
    .delay = cuda_delay,
    .mark = cuda_mark,
};
