#include "comm/memory/layout.h"

#include "comm/memory/device_ctx.h"
#include "comm/memory/staging.h"
#include "runtime/backends.h"

#include <string.h>

static fy_layout_t layout_of_region(const ferry_op_t *op)
{
    return (fy_layout_t){
        .width = op->bytes,
        .base = op->buffer,
        .rows = FY_MAX(op->rows, 1),
        .row_pitch = op->row_pitch,
        .plane_pitch = op->plane_pitch,
    };
}

static fy_block_t *find(const fy_buffers_t *buffers, const fy_layout_t *layout,
                        const fy_device_t *device)
{
    for (size_t i = 0; i < FY_MIN(buffers->cache.seen, FY_CACHED_LAYOUTS); i++) {
        const fy_layout_t *cached = &buffers->cache.layouts[i];
        if (cached->base == layout->base && !memcmp(cached, layout, sizeof *layout) &&
            buffers->cache.blocks[i]->memory->device == device)
            return buffers->cache.blocks[i];
    }
    return NULL;
}

void fy_layout_cache_add(fy_buffers_t *buffers, const fy_buffer_t *buffer)
{
    const fy_layout_t *layout = (const fy_layout_t *)(const void *)buffer->host_layout->data;
    if (layout->span_count || find(buffers, layout, buffer->memory.device))
        return;
    size_t at = buffers->cache.seen++ % FY_CACHED_LAYOUTS;
    fy_block_release(buffers, &buffers->cache.blocks[at]);
    buffers->cache.layouts[at] = *layout;
    buffers->cache.blocks[at] = buffer->device_layout;
    buffer->device_layout->users++;
}

void fy_layout_cache_clear(fy_buffers_t *buffers)
{
    for (size_t i = 0; i < FY_CACHED_LAYOUTS; i++)
        fy_block_release(buffers, &buffers->cache.blocks[i]);
}

static ferry_status_t take_blocks_may_unlock(fy_buffers_t *buffers, fy_buffer_t *buffer)
{
    const ferry_op_t *op = buffer->shape;
    fy_device_t *device = buffer->ctx ? buffer->memory.device : fy_device_cpu();
    fy_layout_t region = layout_of_region(op);
    if (buffer->ctx && !op->segments && (buffer->device_layout = find(buffers, &region, device))) {
        buffer->device_layout->users++;
        return FERRY_OK;
    }
    size_t bytes = sizeof(fy_layout_t) + op->segment_count * sizeof(fy_span_t);
    ferry_status_t status =
        fy_block_take_may_unlock(buffers, &device->staging, bytes, &buffer->host_layout);
    if (status != FERRY_OK)
        return status;
    return buffer->ctx
               ? fy_block_take_may_unlock(buffers, &device->bounce, bytes, &buffer->device_layout)
               : fy_block_take_may_unlock(buffers, &device->staging, buffer->bytes,
                                          &buffer->staging);
}

static void write_layout(fy_buffer_t *buffer)
{
    const ferry_op_t *op = buffer->shape;
    fy_layout_t *layout = (fy_layout_t *)(void *)buffer->host_layout->data;
    fy_span_t *spans = (fy_span_t *)(void *)(layout + 1);
    size_t count = 0;
    uint64_t end = 0;
    for (size_t i = 0; i < op->segment_count; i++) {
        end += op->segments[i].bytes;
        if (op->segments[i].bytes)
            spans[count++] = (fy_span_t){end, op->segments[i].address};
    }
    *layout =
        count ? (fy_layout_t){.span_count = count, .width = end / count} : layout_of_region(op);
    buffer->layout_bytes = sizeof *layout + count * sizeof *spans;
}

ferry_status_t fy_layout_make_unlocked(fy_buffers_t *buffers, fy_buffer_t *buffer,
                                       const fy_stream_t *on)
{
    if (buffer->ctx && !fy_stream_can_copy(on, buffer))
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "a scattered buffer needs a stream of its own device, or none");
    fy_lock(buffers->core);
    ferry_status_t status = take_blocks_may_unlock(buffers, buffer);
    fy_unlock(buffers->core);
    if (status != FERRY_OK)
        return status;
    if (buffer->host_layout)
        write_layout(buffer);
    if (!buffer->ctx)
        buffer->data = buffer->staging->data;
    buffer->shape = NULL;
    return FERRY_OK;
}

ferry_status_t fy_buffer_prepare_unlocked(fy_buffers_t *buffers, fy_buffer_t *buffer,
                                          const fy_stream_t *on)
{
    ferry_status_t status =
        fy_device_ctx_get_unlocked(buffers, buffer->memory.device, &buffer->ctx);
    return status == FERRY_OK && buffer->shape ? fy_layout_make_unlocked(buffers, buffer, on)
                                               : status;
}

void fy_layout_pack_unlocked(const fy_buffer_t *buffer, bool gathers, size_t offset, size_t bytes)
{
    char *packed = buffer->data + offset;
    char *layout = buffer->host_layout->data;
    fy_copy_desc_run(&(fy_copy_desc_t){
        .to = gathers ? packed : layout,
        .from = gathers ? layout : packed,
        .bytes = bytes,
        .scattered = gathers ? FY_FROM_LAYOUT : FY_TO_LAYOUT,
        .offset = offset,
    });
}
