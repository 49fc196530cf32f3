/* The public calls on memory. */
#include "runtime/check.h"

void ferry_set_memory_callback(ferry_memory_fn callback, void *context)
{
    fy_memory_set_callback(callback, context);
}

ferry_status_t ferry_set_allocator(ferry_device_t device, ferry_memory_kind_t kind,
                                   const ferry_allocator_t *allocator)
{
    if (allocator && (!allocator->alloc || !allocator->free))
        return fy_fail(FERRY_ERR_INVALID, "allocator needs both alloc and free");
    fy_device_t *owner;
    ferry_status_t status = fy_memory_check(kind, 0);
    if (status == FERRY_OK)
        status = fy_device_get(device, &owner);
    if (status == FERRY_OK)
        fy_memory_set_allocator(owner, kind, allocator ? *allocator : (ferry_allocator_t){0});
    return status;
}

ferry_status_t ferry_alloc(ferry_device_t device, ferry_memory_kind_t kind, size_t bytes,
                           void **memory)
{
    if (!memory)
        return fy_fail(FERRY_ERR_INVALID, "memory is NULL");
    fy_device_t *owner;
    fy_memory_t made = {0};
    ferry_status_t status = fy_memory_check(kind, bytes);
    if (status == FERRY_OK)
        status = fy_device_use(device, &owner);
    if (status == FERRY_OK && bytes)
        status = fy_memory_alloc_for(FY_FOR_USER, owner, kind, bytes, &made);
    if (status == FERRY_OK)
        *memory = made.base;
    return status;
}

ferry_status_t ferry_free(void *memory)
{
    return memory ? fy_memory_free_for_user(memory) : FERRY_OK;
}

ferry_status_t ferry_memory_info(const void *pointer, ferry_memory_info_t *info)
{
    if (!info)
        return fy_fail(FERRY_ERR_INVALID, "info is NULL");
    if (!fy_memory_info(pointer, info) && fy_gpus_count())
        fy_gpus_locate(pointer, 1, info);
    return FERRY_OK;
}

static ferry_status_t check_pinnable(const void *memory, size_t bytes)
{
    if (!memory || bytes > UINTPTR_MAX - (uintptr_t)memory)
        return fy_fail(FERRY_ERR_INVALID, "%zu bytes at %p are no range of memory", bytes, memory);
    ferry_memory_info_t info;
    ferry_memory_info(memory, &info);
    if (info.kind != FERRY_MEMORY_HOST)
        return fy_fail(FERRY_ERR_INVALID, "memory %p is %s", memory,
                       info.kind == FERRY_MEMORY_PINNED ? "pinned already" : "device memory");
    return FERRY_OK;
}

ferry_status_t ferry_pin(ferry_device_t device, void *memory, size_t bytes)
{
    fy_device_t *owner;
    ferry_status_t status = fy_device_use(device, &owner);
    if (status != FERRY_OK || !bytes)
        return status;
    status = check_pinnable(memory, bytes);
    return status == FERRY_OK ? fy_memory_pin(owner, memory, bytes) : status;
}

ferry_status_t ferry_unpin(void *memory, size_t bytes)
{
    return bytes ? fy_memory_unpin(memory, bytes) : FERRY_OK;
}
