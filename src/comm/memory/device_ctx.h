/* The devices that an engine uses. The list only grows, so it is read without a lock. */
#ifndef FERRY_COMM_MEMORY_DEVICE_CTX_H
#define FERRY_COMM_MEMORY_DEVICE_CTX_H

#include "comm/memory/buffer.h"

/* On zeroed memory. */
void fy_buffers_init(fy_buffers_t *buffers, fy_core_t *core, void (*on_gpu)(void));

/* Once the helper has stopped: the first destroys the engine's streams, and the second the rest. */
void fy_device_ctxs_close_unlocked(fy_buffers_t *buffers);
void fy_buffers_free(fy_buffers_t *buffers);

/* The first use loads the device's kernels, and starts the helper thread. */
ferry_status_t fy_device_ctx_get_unlocked(fy_buffers_t *buffers, fy_device_t *device,
                                          fy_device_ctx_t **ctx);

/* NULL unless the engine uses exactly one GPU. */
fy_device_t *fy_only_gpu_unlocked(const fy_buffers_t *buffers);

/* Frees what has been unused for `idle` in the devices' pools, beyond `keep` bytes in each. */
void fy_pools_trim_unlocked(fy_buffers_t *buffers, int64_t idle, size_t keep);

#endif
