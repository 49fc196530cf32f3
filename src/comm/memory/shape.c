#include "comm/memory/shape.h"

static ferry_status_t too_long(void)
{
    return fy_fail(FERRY_ERR_INVALID, "the length of its blocks overflows the address space");
}

static ferry_status_t read_segments(const ferry_op_t *op, fy_buffer_t *buffer)
{
    if (op->buffer || op->bytes || op->rows || op->planes)
        return fy_fail(FERRY_ERR_INVALID, "segments cannot go with buffer, bytes, rows or planes");
    if (op->segment_count > FERRY_SEGMENTS_MAX)
        return fy_fail(FERRY_ERR_INVALID, "segment_count %zu is more than FERRY_SEGMENTS_MAX (%d)",
                       op->segment_count, FERRY_SEGMENTS_MAX);
    if (!op->segments)
        return fy_fail(FERRY_ERR_INVALID, "segments is NULL, with a segment_count of %zu",
                       op->segment_count);
    size_t total = 0;
    size_t filled = 0;
    for (size_t i = 0; i < op->segment_count; i++) {
        const ferry_segment_t *segment = &op->segments[i];
        if (!segment->bytes)
            continue;
        if (!segment->address)
            return fy_fail(FERRY_ERR_INVALID, "segments[%zu].address is NULL, with %zu bytes", i,
                           segment->bytes);
        if (fy_range_overflows(segment->address, segment->bytes) ||
            (total += segment->bytes) > PTRDIFF_MAX)
            return too_long();
        if (!filled++)
            buffer->data = segment->address;
    }
    buffer->bytes = total;
    buffer->shape = filled > 1 ? op : NULL;
    return FERRY_OK;
}

/* From the first byte of `count` items of `extent` to behind the last. SIZE_MAX on overflow. */
static size_t reach(size_t count, size_t pitch, size_t extent)
{
    size_t bytes;
    if (count <= 1)
        return extent;
    if (__builtin_mul_overflow(count - 1, pitch, &bytes) ||
        __builtin_add_overflow(bytes, extent, &bytes))
        return SIZE_MAX;
    return bytes;
}

size_t fy_region_reach(const ferry_op_t *op)
{
    return reach(op->planes, op->plane_pitch, reach(op->rows, op->row_pitch, op->bytes));
}

/* The larger pitch must step over all that the smaller one reaches. */
static bool overlaps_itself(const ferry_op_t *op)
{
    size_t plane = reach(op->rows, op->row_pitch, op->bytes);
    size_t column = reach(op->planes, op->plane_pitch, op->bytes);
    if ((op->rows > 1 && op->row_pitch < op->bytes) ||
        (op->planes > 1 && op->plane_pitch < op->bytes))
        return true;
    return op->rows > 1 && op->planes > 1 && op->plane_pitch < plane && op->row_pitch < column;
}

static ferry_status_t read_region(const ferry_op_t *op, fy_buffer_t *buffer)
{
    size_t rows = FY_MAX(op->rows, 1);
    size_t plane_bytes;
    if (__builtin_mul_overflow(op->bytes, rows, &plane_bytes) ||
        __builtin_mul_overflow(plane_bytes, FY_MAX(op->planes, 1), &buffer->bytes) ||
        buffer->bytes > PTRDIFF_MAX || fy_range_overflows(op->buffer, fy_region_reach(op)))
        return too_long();
    if (op->kind == FERRY_OP_RECV && buffer->bytes && overlaps_itself(op))
        return fy_fail(FERRY_ERR_INVALID,
                       "row_pitch %zu and plane_pitch %zu make the rows of a receive overlap",
                       op->row_pitch, op->plane_pitch);
    bool dense = (rows == 1 || op->row_pitch == op->bytes) &&
                 (op->planes <= 1 || op->plane_pitch == plane_bytes);
    buffer->shape = dense || !buffer->bytes || !op->buffer ? NULL : op;
    return FERRY_OK;
}

ferry_status_t fy_shape_read(const ferry_op_t *op, fy_buffer_t *buffer)
{
    if (op->segments || op->segment_count)
        return read_segments(op, buffer);
    return op->rows > 1 || op->planes > 1 ? read_region(op, buffer) : FERRY_OK;
}
