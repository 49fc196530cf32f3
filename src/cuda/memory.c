/* GPU memory: its kinds, its allocation, and CUDA IPC. */
#include "cuda/gpu.h"

#include <string.h>

typedef struct {
    unsigned type, managed;
    int ordinal;
    CUcontext context;
    char *base;
    size_t bytes;
    unsigned long long id;
    CUmemoryPool pool;
} attributes_t;

/* Host memory that CUDA does not know yields zeros. */
static CUresult query(const void *pointer, attributes_t *found)
{
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
    };
    void *values[] = {&found->type, &found->managed, &found->ordinal, &found->context,
                      &found->base, &found->bytes,   &found->id,      &found->pool};
    *found = (attributes_t){0};
    return fy_cu.PointerGetAttributes(FY_COUNT(names), names, values, fy_gpu_address(pointer));
}

static ferry_status_t find_owner(const attributes_t *found, fy_device_t *hint, fy_device_t **owner)
{
    bool adopt = hint && hint->kind == FERRY_DEVICE_CUDA &&
                 (found->managed || (!found->context && hint->index == found->ordinal));
    if (adopt) {
        *owner = hint;
        return FERRY_OK;
    }
    if (found->context)
        return fy_gpu_of_context(found->context, owner);
    *owner = fy_cuda_current();
    if (*owner && (*owner)->index == found->ordinal)
        return FERRY_OK;
    return fy_cuda_device(FY_MAX(found->ordinal, 0), owner);
}

/* Each attribute costs time, and one is enough for memory that CUDA does not know. */
static bool is_plain_host_memory(const void *pointer)
{
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    fy_cu.PointerGetAttributes(1, &name, (void *[]){&type}, fy_gpu_address(pointer));
    return type == 0;
}

ferry_status_t fy_cuda_classify(const void *pointer, fy_device_t *hint, fy_memory_t *memory)
{
    /* With a CUDA stream at hand the memory is likely the GPU's, and one query is the cheapest. */
    if (!fy_cuda_loaded() || (!hint && is_plain_host_memory(pointer)))
        return FERRY_OK;
    attributes_t found;
    ferry_status_t status = fy_cuda_check(query(pointer, &found), "cuPointerGetAttributes");
    if (status != FERRY_OK || (found.type != CU_MEMORYTYPE_DEVICE && !found.managed))
        return status;
    *memory = (fy_memory_t){
        .base = found.base,
        .bytes = found.bytes,
        .id = found.id,
        .kind = FERRY_MEMORY_DEVICE,
        /* Memory from cuMemMap and from pools belongs to no context. */
        .exportable = found.context && !found.managed && !found.pool,
        .managed = found.managed,
    };
    return find_owner(&found, hint, &memory->device);
}

void fy_cuda_locate(const void *pointer, size_t bytes, ferry_memory_info_t *info)
{
    attributes_t first;
    attributes_t last;
    if (!fy_cuda_loaded() || query(pointer, &first) != CUDA_SUCCESS || !first.type)
        return;
    bool pinned = first.type == CU_MEMORYTYPE_HOST && !first.managed;
    if (pinned && (query((const char *)pointer + bytes - 1, &last) != CUDA_SUCCESS ||
                   last.type != first.type || last.id != first.id))
        return;
    *info = (ferry_memory_info_t){
        .kind = pinned ? FERRY_MEMORY_PINNED : FERRY_MEMORY_DEVICE,
        .device = {FERRY_DEVICE_CUDA, FY_MAX(first.ordinal, 0)},
        .base = first.base,
        .bytes = first.bytes,
    };
}

bool fy_gpu_exists(const fy_memory_t *memory)
{
    attributes_t found;
    return query(memory->base, &found) == CUDA_SUCCESS && found.type && found.id == memory->id;
}

ferry_status_t fy_gpu_alloc(fy_device_t *device, size_t bytes, ferry_memory_kind_t kind,
                            fy_memory_t *memory)
{
    union {
        CUdeviceptr address;
        void *pointer;
    } made = {0};
    bool pinned = kind == FERRY_MEMORY_PINNED;
    fy_scope_t scope = fy_scope_enter(device, true);
    CUresult result = pinned
                          ? fy_cu.MemHostAlloc(&made.pointer, bytes,
                                               CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
                          : fy_cu.MemAlloc(&made.address, bytes);
    ferry_status_t status = fy_scope_leave(scope, result, pinned ? "cuMemHostAlloc" : "cuMemAlloc");
    if (status != FERRY_OK)
        return fy_fail(status, "cannot allocate %zu bytes of %s memory: %s", bytes,
                       pinned ? "pinned" : "GPU", ferry_last_error());
    attributes_t found;
    query(made.pointer, &found);
    memory->base = made.pointer;
    memory->id = found.id;
    memory->exportable = !pinned;
    return FERRY_OK;
}

ferry_status_t fy_gpu_pin(fy_device_t *device, void *memory, size_t bytes)
{
    CUdeviceptr address = 0;
    fy_scope_t scope = fy_scope_enter(device, true);
    CUresult result = fy_cu.MemHostRegister(
        memory, bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result == CUDA_SUCCESS &&
        (fy_cu.MemHostGetDevicePointer(&address, memory, 0) || address != fy_gpu_address(memory))) {
        fy_cu.MemHostUnregister(memory);
        result = CUDA_ERROR_NOT_SUPPORTED;
    }
    return fy_scope_leave(scope, result, "cuMemHostRegister");
}

ferry_status_t fy_gpu_unpin(fy_device_t *device, void *memory)
{
    fy_scope_t scope = fy_scope_enter(device, true);
    return fy_scope_leave(scope, fy_cu.MemHostUnregister(memory), "cuMemHostUnregister");
}

void fy_gpu_free(const fy_memory_t *memory)
{
    fy_scope_t scope = fy_scope_enter(memory->device, true);
    if (memory->kind == FERRY_MEMORY_PINNED)
        fy_cu.MemFreeHost(memory->base);
    else
        fy_cu.MemFree(fy_gpu_address(memory->base));
    fy_scope_leave(scope, CUDA_SUCCESS, NULL);
}

typedef struct {
    uint64_t id;
    bool known, exported;
    CUipcMemHandle handle;
} export_t;

_Static_assert(sizeof(CUipcMemHandle) == sizeof(fy_handle_t), "a handle is passed on whole");

static bool is_export_of(const export_t *entry, const fy_memory_t *memory)
{
    return entry->known && entry->id == memory->id;
}

static export_t look_up_export(const fy_memory_t *memory)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static export_t recent[512];
    export_t *slot = &recent[memory->id % FY_COUNT(recent)];
    pthread_mutex_lock(&lock);
    export_t entry = *slot;
    pthread_mutex_unlock(&lock);
    if (is_export_of(&entry, memory))
        return entry;

    entry = (export_t){.id = memory->id, .known = true};
    fy_scope_t scope = fy_scope_enter(memory->device, true);
    entry.exported =
        fy_cu.IpcGetMemHandle(&entry.handle, fy_gpu_address(memory->base)) == CUDA_SUCCESS;
    fy_scope_leave(scope, CUDA_SUCCESS, NULL);
    pthread_mutex_lock(&lock);
    *slot = entry;
    pthread_mutex_unlock(&lock);
    return entry;
}

bool fy_gpu_export(const fy_memory_t *memory, fy_handle_t *handle)
{
    static _Thread_local export_t latest;
    if (!memory->exportable)
        return false;
    if (!is_export_of(&latest, memory))
        latest = look_up_export(memory);
    memcpy(handle, &latest.handle, sizeof *handle);
    return latest.exported;
}

ferry_status_t fy_gpu_map(fy_device_t *device, const fy_handle_t *handle, size_t bytes,
                          void **mapped)
{
    (void)bytes;
    CUipcMemHandle native;
    CUdeviceptr address = 0;
    memcpy(&native, handle, sizeof native);
    fy_scope_t scope = fy_scope_enter(device, true);
    CUresult result = fy_cu.IpcOpenMemHandle(&address, native, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    memcpy(mapped, &address, sizeof *mapped);
    return fy_scope_leave(scope, result, "cuIpcOpenMemHandle");
}

void fy_gpu_unmap(fy_device_t *device, void *mapped)
{
    fy_scope_t scope = fy_scope_enter(device, true);
    fy_cu.IpcCloseMemHandle(fy_gpu_address(mapped));
    fy_scope_leave(scope, CUDA_SUCCESS, NULL);
}
