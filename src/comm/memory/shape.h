/* Checks the segments or the strides of a ferry_op_t. Nothing here needs the lock. */
#ifndef FERRY_COMM_MEMORY_SHAPE_H
#define FERRY_COMM_MEMORY_SHAPE_H

#include "comm/memory/buffer.h"

/* Sets the buffer's length. A shape that is contiguous after all leaves the buffer without one. */
ferry_status_t fy_shape_read(const ferry_op_t *op, fy_buffer_t *buffer);

/* From a strided region's first byte to behind its last. SIZE_MAX on overflow. */
size_t fy_region_reach(const ferry_op_t *op);

static inline bool fy_range_overflows(const void *address, size_t bytes)
{
    return bytes > PTRDIFF_MAX || (uintptr_t)address + bytes < (uintptr_t)address;
}

#endif
