/* Blocks of a pool that are taken and returned in stream order. */
#ifndef FERRY_DEVICE_WORKSPACE_H
#define FERRY_DEVICE_WORKSPACE_H

#include "device/pool.h"

void fy_workspace_init(fy_workspace_t *workspace, fy_device_t *device, ferry_memory_kind_t kind);
fy_workspace_t *fy_workspace_of(fy_device_t *device, ferry_memory_kind_t kind);

ferry_status_t fy_workspace_take(const fy_stream_t *on, ferry_memory_kind_t kind, size_t bytes,
                                 void **memory);
ferry_status_t fy_workspace_give(const fy_stream_t *on, void *memory);

/* Caps the pool, and trims it to that. */
void fy_workspace_set_limit(fy_workspace_t *workspace, size_t bytes);

/* The bytes in the pool, and those taken from it. Either pointer may be NULL. */
void fy_workspace_usage(fy_workspace_t *workspace, size_t *held, size_t *used);

/* As fy_pool_trim. It makes no call to the device. */
void fy_workspace_trim(fy_workspace_t *workspace, int64_t idle, size_t keep);

#endif
