/* Blocks of pinned or device memory, kept for reuse. */
#ifndef FERRY_DEVICE_POOL_H
#define FERRY_DEVICE_POOL_H

#include "device/interface.h"

typedef struct {
    fy_list_t node;
    struct fy_slab *slab;
    const fy_memory_t *memory; /* the allocation around it */
    char *data;
    size_t bytes;
    unsigned references; /* under the pool's lock */
    unsigned users;      /* for whoever has taken the block */
} fy_block_t;

void fy_pool_init(fy_pool_t *pool, fy_device_t *device, ferry_memory_kind_t kind);

/* The size of the block that a request for `bytes` gets. */
size_t fy_pool_round(size_t bytes);

/* May allocate, so it is not for the progress thread. */
ferry_status_t fy_pool_take(fy_pool_t *pool, size_t bytes, fy_block_t **block);

/* NULL rather than allocate. */
fy_block_t *fy_pool_try(fy_pool_t *pool, size_t bytes);

/* A block that has been taken stays allocated until each reference to it has been given back. */
void fy_pool_retain(fy_block_t *block);
void fy_pool_give(fy_block_t *block);

/* Has the reclaim thread free slabs that have been unused for `idle`, until only `keep` bytes
 * remain. */
void fy_pool_trim(fy_pool_t *pool, int64_t idle, size_t keep);

#endif
