/* GPU memory mapped with cuMemMap, as PyTorch's expandable segments are. The driver is loaded at
 * run time so that the benchmark starts on hosts without one. */
#include "devices/gpu.h"

#include <cuda.h>
#include <dlfcn.h>

#define DRIVER(function, ...)                                                                      \
    driver_must(((__typeof__(&(function)))find(#function))(__VA_ARGS__), #function)

static void *find(const char *name)
{
    static void *driver;
    if (!driver)
        driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : NULL;
    if (!function)
        die("cannot find %s in the CUDA driver", name);
    return function;
}

static void driver_must(CUresult result, const char *name)
{
    if (result != CUDA_SUCCESS)
        die("%s: CUDA error %d", name, (int)result);
}

static CUmemAllocationProp properties(void)
{
    int index;
    CUDA(cudaGetDevice(&index));
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = index}};
}

static size_t whole_pages(size_t bytes)
{
    size_t page;
    CUmemAllocationProp kind = properties();
    DRIVER(cuMemGetAllocationGranularity, &page, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return (bytes + page - 1) / page * page;
}

static void *allocate_vmm(size_t bytes)
{
    CUmemAllocationProp kind = properties();
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    bytes = whole_pages(bytes);
    DRIVER(cuMemCreate, &handle, bytes, &kind, 0);
    DRIVER(cuMemAddressReserve, &address, bytes, 0, 0, 0);
    DRIVER(cuMemMap, address, bytes, 0, handle, 0);
    DRIVER(cuMemSetAccess, address, bytes, &access, 1);
    DRIVER(cuMemRelease, handle); /* the mapping keeps the memory */
    return (void *)address;
}

static void free_vmm(void *memory, size_t bytes)
{
    bytes = whole_pages(bytes);
    CUDA(cudaDeviceSynchronize());
    DRIVER(cuMemUnmap, (CUdeviceptr)memory, bytes);
    DRIVER(cuMemAddressFree, (CUdeviceptr)memory, bytes);
}

const memory_t gpu_vmm_memory = {"gpu-vmm", "cuMemCreate and cuMemMap", &cuda_device, allocate_vmm,
                                 free_vmm};
