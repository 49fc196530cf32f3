#include "comm/window/signal_pad.h"

#include "base/fork.h"
#include "base/shm.h"
#include "device/flag.h"
#include "device/registry.h"

#include <stdlib.h>

/* A pad rests behind this many others, so that a device's last stores have long landed. */
enum {
    RESTING_PADS = 128
};

static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(fy_pad_pool_t *) pools;

/* They are shared memory, which the parent goes on using. */
FY_IN_FORKED_CHILD(disown_pools)
{
    pthread_mutex_init(&pools_lock, NULL);
    for (fy_pad_pool_t *pool = pools; pool; pool = pool->next)
        pool->device = NULL;
}

static ferry_status_t make_host_pads(fy_pad_pool_t *pool)
{
    fy_device_t *device = pool->device;
    fy_memory_t memory;
    void *shared = fy_shm_create(FY_HOST_PADS_BYTES, &pool->segment);
    if (shared &&
        (!device->ops->pin || device->ops->pin(device, shared, FY_HOST_PADS_BYTES) == FERRY_OK)) {
        pool->on_host = shared;
        pool->is_shared = device->ops->export(&pool->memory, &pool->handle);
        return FERRY_OK;
    }
    if (shared)
        fy_shm_detach(shared);
    ferry_status_t status =
        fy_memory_alloc(device, FERRY_MEMORY_PINNED, FY_HOST_PADS_BYTES, &memory);
    if (status == FERRY_OK)
        pool->on_host = memset(memory.base, 0, FY_HOST_PADS_BYTES);
    return status;
}

/* The host's halves are still zero. */
static ferry_status_t clear_device_pads(const fy_pad_pool_t *pool, void *stream)
{
    fy_device_t *device = pool->device;
    if (device->kind == FERRY_DEVICE_CPU) {
        memset(pool->memory.base, 0, pool->memory.bytes);
        return FERRY_OK;
    }
    ferry_status_t status =
        device->ops->copy(device, stream, pool->memory.base, pool->on_host, pool->memory.bytes);
    return status == FERRY_OK ? device->ops->synchronize(device, stream) : status;
}

static ferry_status_t add(fy_device_t *device, void *stream)
{
    fy_pad_pool_t *pool = calloc(1, sizeof *pool);
    if (!pool)
        return fy_fail_memory("the grants of a device");
    pool->device = device;
    ferry_status_t status = fy_memory_alloc(device, FERRY_MEMORY_DEVICE,
                                            FY_PADS * sizeof(fy_device_pad_t), &pool->memory);
    if (status == FERRY_OK)
        status = make_host_pads(pool);
    if (status == FERRY_OK)
        status = clear_device_pads(pool, stream);
    if (status != FERRY_OK) {
        if (pool->memory.base)
            fy_memory_free(pool->memory.base);
        free(pool);
        return status;
    }
    pthread_mutex_init(&pool->lock, NULL);
    fy_list_init(&pool->free);
    pool->next = pools;
    pools = pool;
    return FERRY_OK;
}

static fy_pad_pool_t *find(const fy_device_t *device)
{
    fy_pad_pool_t *pool = pools;
    while (pool && pool->device != device)
        pool = pool->next;
    return pool;
}

ferry_status_t fy_pad_pool_get_unlocked(fy_device_t *device, void *stream, fy_pad_pool_t **pool)
{
    ferry_status_t status = FERRY_OK;
    if (!find(device)) {
        pthread_mutex_lock(&pools_lock);
        status = find(device) ? FERRY_OK : add(device, stream);
        pthread_mutex_unlock(&pools_lock);
    }
    *pool = find(device);
    return status;
}

void fy_pad_expire(const fy_pad_t *pad)
{
    ferry_impl_store(&pad->on_host->status.state, pad->state + 2);
}

static fy_pad_t *pop(fy_pad_pool_t *pool)
{
    if (pool->free_count > RESTING_PADS) {
        pool->free_count--;
        return FY_OWNER(fy_list_pop(&pool->free), fy_pad_t, node);
    }
    if (pool->used == FY_PADS)
        return NULL;
    size_t index = pool->used++;
    pool->pads[index] =
        (fy_pad_t){.pool = pool,
                   .on_device = (fy_device_pad_t *)(void *)pool->memory.base + index,
                   .on_host = pool->on_host + index};
    return &pool->pads[index];
}

ferry_status_t fy_pad_take(fy_pad_pool_t *pool, fy_pad_t **pad)
{
    pthread_mutex_lock(&pool->lock);
    *pad = pop(pool);
    pthread_mutex_unlock(&pool->lock);
    if (!*pad)
        return fy_fail(FERRY_ERR_NOMEM,
                       "a device has room for about 16,000 grants at a time; revoke some");
    fy_host_pad_t *on_host = (*pad)->on_host;
    (*pad)->state += 4;
    ferry_impl_store(&on_host->raised, 0);
    ferry_impl_store(&on_host->taken, 0);
    ferry_impl_store(&on_host->owner_failed, 0);
    ferry_impl_store(&on_host->status.value, 0);
    ferry_impl_store(&on_host->status.state, (*pad)->state);
    fy_flag_write(&on_host->flag, 0);
    return FERRY_OK;
}

void fy_pad_give(fy_pad_t *pad)
{
    fy_pad_pool_t *pool = pad->pool;
    fy_pad_expire(pad);
    pthread_mutex_lock(&pool->lock);
    fy_list_append(&pool->free, &pad->node);
    pool->free_count++;
    pthread_mutex_unlock(&pool->lock);
}
