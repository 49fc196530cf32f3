/* Turns a buffer's shape into the layout that kernels and the packing read. A program sends the
 * same strided regions again and again, so the layouts of the latest stay on their device. */
#ifndef FERRY_COMM_MEMORY_LAYOUT_H
#define FERRY_COMM_MEMORY_LAYOUT_H

#include "comm/memory/buffer.h"

/* For a buffer with a shape, whose `ctx` has been decided. */
ferry_status_t fy_layout_make_unlocked(fy_buffers_t *buffers, fy_buffer_t *buffer,
                                       const fy_stream_t *on);

/* For a route that has the buffer's device copy it: sets `ctx`, and makes the layout if need be. */
ferry_status_t fy_buffer_prepare_unlocked(fy_buffers_t *buffers, fy_buffer_t *buffer,
                                          const fy_stream_t *on);

/* Gathers that range of a packed buffer's message, or else scatters it. */
void fy_layout_pack_unlocked(const fy_buffer_t *buffer, bool gathers, size_t offset, size_t bytes);

/* Takes in the layout that a stream has just put on the device. */
void fy_layout_cache_add(fy_buffers_t *buffers, const fy_buffer_t *buffer);
void fy_layout_cache_clear(fy_buffers_t *buffers);

#endif
