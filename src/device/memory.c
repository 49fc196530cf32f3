#include "device/memory.h"

#include "device/device.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

static pthread_rwlock_t registry_lock = PTHREAD_RWLOCK_INITIALIZER;
static void *registry;
static atomic_size_t cpu_device_allocations;

/* Ranges that overlap are equal, so a one-byte range finds the allocation around it. */
static int compare(const void *left, const void *right)
{
    const fy_memory_t *a = left;
    const fy_memory_t *b = right;
    if ((uintptr_t)a->base + a->bytes <= (uintptr_t)b->base)
        return -1;
    return (uintptr_t)b->base + b->bytes <= (uintptr_t)a->base;
}

static bool is_cpu_device_memory(const fy_memory_t *memory)
{
    return memory->device->kind == FERRY_DEVICE_CPU && memory->kind == FERRY_MEMORY_DEVICE;
}

static fy_memory_t *find(const void *pointer)
{
    fy_memory_t key = {.base = (char *)pointer, .bytes = 1};
    fy_memory_t **found = tfind(&key, &registry, compare);
    return found ? *found : NULL;
}

ferry_status_t fy_memory_alloc(fy_device_t *device, ferry_memory_kind_t kind, size_t bytes,
                               fy_memory_t *memory)
{
    fy_memory_t *record = malloc(sizeof *record);
    if (!record)
        return fy_fail_memory("an allocation record");
    *record = (fy_memory_t){.device = device, .bytes = bytes, .kind = kind};
    ferry_status_t status = device->ops->alloc(device, bytes, kind, record);
    if (status != FERRY_OK)
        goto free_record;

    pthread_rwlock_wrlock(&registry_lock);
    bool added = tsearch(record, &registry, compare);
    pthread_rwlock_unlock(&registry_lock);
    if (!added) {
        status = fy_fail_memory("an allocation record");
        goto free_memory;
    }
    cpu_device_allocations += is_cpu_device_memory(record);
    *memory = *record;
    return FERRY_OK;

free_memory:
    device->ops->free(record);
free_record:
    free(record);
    return status;
}

ferry_status_t fy_memory_free(void *base)
{
    pthread_rwlock_wrlock(&registry_lock);
    fy_memory_t *record = find(base);
    bool ours = record && record->base == base;
    if (ours)
        tdelete(record, &registry, compare);
    pthread_rwlock_unlock(&registry_lock);
    if (!ours)
        return fy_fail(FERRY_ERR_INVALID, "memory %p %s", base,
                       record ? "lies inside an allocation, not at its start"
                              : "did not come from ferry_alloc, or was freed already");
    cpu_device_allocations -= is_cpu_device_memory(record);
    record->device->ops->free(record);
    free(record);
    return FERRY_OK;
}

bool fy_memory_lookup(const void *pointer, fy_memory_t *memory)
{
    pthread_rwlock_rdlock(&registry_lock);
    const fy_memory_t *record = find(pointer);
    if (record)
        *memory = *record;
    pthread_rwlock_unlock(&registry_lock);
    return record;
}

ferry_status_t fy_memory_classify(const void *pointer, fy_device_t *hint, fy_memory_t *memory)
{
    if (atomic_load_explicit(&cpu_device_allocations, memory_order_relaxed) &&
        fy_memory_lookup(pointer, memory) && is_cpu_device_memory(memory))
        return FERRY_OK;
    *memory = (fy_memory_t){0};
    return fy_cuda_classify(pointer, hint, memory);
}
