#include "comm/shape.h"

static ferry_status_t too_long(void)
{
    return fy_fail(FERRY_ERR_INVALID, "the length of its blocks overflows the address space");
}

static bool overflows(const void *address, size_t bytes)
{
    return bytes > PTRDIFF_MAX || (uintptr_t)address + bytes < (uintptr_t)address;
}

static ferry_status_t read_segments(const ferry_op_t *op, fy_plan_t *plan)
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
        if (overflows(segment->address, segment->bytes) || (total += segment->bytes) > PTRDIFF_MAX)
            return too_long();
        if (!filled++)
            plan->buffer = segment->address;
    }
    plan->bytes = total;
    plan->shape = filled > 1 ? op : NULL;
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

static size_t region_reach(const ferry_op_t *op)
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

static ferry_status_t read_region(const ferry_op_t *op, fy_plan_t *plan)
{
    size_t rows = FY_MAX(op->rows, 1);
    size_t plane_bytes;
    if (__builtin_mul_overflow(op->bytes, rows, &plane_bytes) ||
        __builtin_mul_overflow(plane_bytes, FY_MAX(op->planes, 1), &plan->bytes) ||
        plan->bytes > PTRDIFF_MAX || overflows(op->buffer, region_reach(op)))
        return too_long();
    if (!plan->sends && plan->bytes && overlaps_itself(op))
        return fy_fail(FERRY_ERR_INVALID,
                       "row_pitch %zu and plane_pitch %zu make the rows of a receive overlap",
                       op->row_pitch, op->plane_pitch);
    bool dense = (rows == 1 || op->row_pitch == op->bytes) &&
                 (op->planes <= 1 || op->plane_pitch == plane_bytes);
    plan->shape = dense || !plan->bytes || !op->buffer ? NULL : op;
    return FERRY_OK;
}

ferry_status_t fy_shape_read(const ferry_op_t *op, fy_plan_t *plan)
{
    if (op->segments || op->segment_count)
        return read_segments(op, plan);
    return op->rows > 1 || op->planes > 1 ? read_region(op, plan) : FERRY_OK;
}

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

ferry_status_t fy_shape_locate(fy_plan_t *plan, fy_device_t *hint)
{
    const ferry_op_t *op = plan->shape;
    fy_memory_t *first = &plan->memory;
    ferry_status_t status =
        locate_block(plan->buffer, op->segments ? 0 : region_reach(op), hint, first);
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

fy_layout_t fy_shape_region(const ferry_op_t *op)
{
    return (fy_layout_t){
        .width = op->bytes,
        .base = op->buffer,
        .rows = FY_MAX(op->rows, 1),
        .row_pitch = op->row_pitch,
        .plane_pitch = op->plane_pitch,
    };
}

size_t fy_shape_layout_bytes(const fy_plan_t *plan)
{
    return sizeof(fy_layout_t) + plan->shape->segment_count * sizeof(fy_span_t);
}

void fy_shape_write_layout(fy_plan_t *plan)
{
    const ferry_op_t *op = plan->shape;
    fy_layout_t *layout = (fy_layout_t *)(void *)plan->draft->data;
    fy_span_t *spans = (fy_span_t *)(void *)(layout + 1);
    size_t count = 0;
    uint64_t end = 0;
    for (size_t i = 0; i < op->segment_count; i++) {
        end += op->segments[i].bytes;
        if (op->segments[i].bytes)
            spans[count++] = (fy_span_t){end, op->segments[i].address};
    }
    *layout =
        count ? (fy_layout_t){.span_count = count, .width = end / count} : fy_shape_region(op);
    plan->layout_bytes = sizeof *layout + count * sizeof *spans;
    plan->shape = NULL;
}

void fy_shape_move(const fy_plan_t *plan, size_t bytes)
{
    char *packed = plan->staging->data;
    char *layout = plan->draft->data;
    fy_copy_desc_run(&(fy_copy_desc_t){
        .to = plan->sends ? packed : layout,
        .from = plan->sends ? layout : packed,
        .bytes = bytes,
        .scattered = plan->sends ? FY_FROM_LAYOUT : FY_TO_LAYOUT,
    });
}
