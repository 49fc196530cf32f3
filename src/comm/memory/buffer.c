#include "comm/memory/buffer.h"

#include "comm/memory/shape.h"
#include "runtime/backends.h"

/* `memory` holds the previous block's, which is often this one's too. */
static ferry_status_t locate_block(const char *address, size_t bytes, fy_device_t *hint,
                                   fy_memory_t *memory)
{
    ferry_status_t status = FERRY_OK;
    if (!memory->device || (uintptr_t)address - (uintptr_t)memory->base >= memory->bytes)
        status = fy_memory_classify(address, hint, memory);
    if (status == FERRY_OK && memory->exportable &&
        bytes > (size_t)(memory->base + memory->bytes - address))
        return fy_fail(FERRY_ERR_INVALID, "the block at %p reaches beyond its allocation",
                       (const void *)address);
    return status;
}

/* The memory is `exportable` only if one allocation holds all of the blocks. */
static ferry_status_t locate_scattered(fy_buffer_t *buffer, fy_device_t *hint)
{
    const ferry_op_t *op = buffer->shape;
    fy_memory_t *first = &buffer->memory;
    ferry_status_t status =
        locate_block(buffer->data, op->segments ? 0 : fy_region_reach(op), hint, first);
    fy_memory_t memory = *first;
    for (size_t i = 0; status == FERRY_OK && i < op->segment_count; i++) {
        const ferry_segment_t *segment = &op->segments[i];
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a NULL list has no segments */
        if (!segment->bytes)
            continue;
        status = locate_block(segment->address, segment->bytes, first->device, &memory);
        if (status == FERRY_OK && memory.device != first->device)
            return fy_fail(FERRY_ERR_INVALID,
                           "segments[%zu] is not in the same kind of memory, on the same device, "
                           "as the segments before it",
                           i);
        first->exportable &= memory.id == first->id;
    }
    return status;
}

ferry_status_t fy_buffer_locate_unlocked(fy_buffer_t *buffer, bool sends, fy_device_t *hint,
                                         const fy_memory_t *known)
{
    const fy_memory_t *memory = &buffer->memory;
    const char *size_name = sends ? "bytes" : "bytes (the capacity)";
    if (!buffer->bytes)
        return FERRY_OK;
    if (buffer->shape)
        return locate_scattered(buffer, hint);
    if (!buffer->data)
        return fy_fail(FERRY_ERR_INVALID, "buffer is NULL, with %zu %s", buffer->bytes, size_name);
    if (fy_range_overflows(buffer->data, buffer->bytes))
        return fy_fail(FERRY_ERR_INVALID, "%zu %s overflow the address space", buffer->bytes,
                       size_name);
    ferry_status_t status = FERRY_OK;
    if (known && fy_memory_holds(known, buffer->data))
        buffer->memory = *known;
    else
        status = fy_memory_classify(buffer->data, hint, &buffer->memory);
    /* Mapped ranges may lie side by side, so only a plain allocation has a known end. */
    if (status != FERRY_OK || !memory->exportable)
        return status;
    size_t left = (size_t)(memory->base + memory->bytes - buffer->data);
    if (buffer->bytes > left)
        return fy_fail(FERRY_ERR_INVALID, "buffer has %zu bytes left in its allocation, not %zu %s",
                       left, buffer->bytes, size_name);
    return FERRY_OK;
}
