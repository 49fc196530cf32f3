/* Where the bytes of a scattered message lie. Kernels include this file too. */
#ifndef FERRY_DEVICE_LAYOUT_H
#define FERRY_DEVICE_LAYOUT_H

#include "device/mailbox.h"

#ifdef __CUDACC__
#define FY_ANYWHERE __device__ inline
#else
#define FY_ANYWHERE static inline
#endif

typedef struct {
    uint64_t end; /* the offset in the message behind this block */
    char *address;
} fy_span_t;

/* With spans, they follow it in memory and none is empty. Without, it is a strided region. */
typedef struct {
    uint64_t span_count;
    uint64_t width; /* of a row, or of the average span */
    char *base;
    uint64_t rows, row_pitch, plane_pitch;
} fy_layout_t;

/* One side of a copy, walked from front to back. */
typedef struct {
    const fy_layout_t *layout; /* NULL: contiguous */
    uint64_t span;             /* the next one */
    char *at;
    uint64_t left; /* contiguous bytes from `at` */
} fy_cursor_t;

FY_ANYWHERE const fy_span_t *fy_layout_spans(const fy_layout_t *layout)
{
    return (const fy_span_t *)(const void *)(layout + 1);
}

/* Points the cursor at `offset`, which is where its run has ended. */
FY_ANYWHERE void fy_cursor_refill(fy_cursor_t *cursor, uint64_t offset, int64_t shift)
{
    const fy_layout_t *layout = cursor->layout;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a plain run never ends */
    if (layout->span_count) {
        const fy_span_t *span = fy_layout_spans(layout) + cursor->span;
        uint64_t start = cursor->span++ ? span[-1].end : 0;
        cursor->at = span->address + (offset - start) + shift;
        cursor->left = span->end - offset;
        return;
    }
    uint64_t row = offset / layout->width;
    uint64_t plane = row / layout->rows;
    uint64_t column = offset - row * layout->width;
    cursor->at = layout->base + plane * layout->plane_pitch +
                 (row - plane * layout->rows) * layout->row_pitch + column + shift;
    cursor->left = layout->width - column;
}

/* A cursor `skip` bytes into the copy. With a layout it has yet to be refilled. */
FY_ANYWHERE fy_cursor_t fy_cursor_at(const char *side, int scattered, uint64_t offset,
                                     uint64_t skip)
{
    fy_cursor_t cursor = {0, 0, (char *)side + skip, UINT64_MAX};
    if (!scattered)
        return cursor;
    cursor.layout = (const fy_layout_t *)(const void *)side;
    cursor.left = 0;
    for (uint64_t high = cursor.layout->span_count; cursor.span < high;) {
        uint64_t middle = (cursor.span + high) / 2;
        if (fy_layout_spans(cursor.layout)[middle].end <= offset + skip)
            cursor.span = middle + 1;
        else
            high = middle;
    }
    return cursor;
}

/* Moves both cursors past the `passed` bytes before, and returns how many are contiguous on both
 * sides from `skip` bytes into the copy, up to `end`. */
FY_ANYWHERE uint64_t fy_cursors_next(const fy_copy_desc_t *desc, fy_cursor_t *to, fy_cursor_t *from,
                                     uint64_t passed, uint64_t skip, uint64_t end)
{
    to->at += passed;
    to->left -= passed;
    from->at += passed;
    from->left -= passed;
    if (!to->left)
        fy_cursor_refill(to, desc->offset + skip, 0);
    if (!from->left)
        fy_cursor_refill(from, desc->offset + skip, desc->shift);
    uint64_t run = to->left < from->left ? to->left : from->left;
    return run < end - skip ? run : end - skip;
}

/* Makes the copy on the calling thread. */
void fy_copy_desc_run(const fy_copy_desc_t *desc);

#endif
