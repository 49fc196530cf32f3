/* Blocks from the devices' pools, counted against FERRY_STAGING_LIMIT. */
#ifndef FERRY_COMM_MEMORY_STAGING_H
#define FERRY_COMM_MEMORY_STAGING_H

#include "comm/memory/buffer.h"

/* Whether that many bytes are within the limit beside `held`. The second says why not. */
bool fy_staging_fits(const fy_buffers_t *buffers, size_t held, size_t bytes);
ferry_status_t fy_staging_check(const fy_buffers_t *buffers, size_t held, size_t bytes);

/* NULL rather than allocate or pass the limit. */
fy_block_t *fy_block_try(fy_buffers_t *buffers, fy_pool_t *pool, size_t bytes);

/* May allocate, so it is not for the progress thread. */
ferry_status_t fy_block_take_may_unlock(fy_buffers_t *buffers, fy_pool_t *pool, size_t bytes,
                                        fy_block_t **block);

void fy_block_release(fy_buffers_t *buffers, fy_block_t **held);

/* Makes the caller one more user of each of the buffer's blocks, or one fewer. */
void fy_buffer_retain(const fy_buffer_t *buffer);
void fy_buffer_release(fy_buffers_t *buffers, fy_buffer_t *buffer);

#endif
