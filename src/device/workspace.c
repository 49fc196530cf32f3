#include "device/workspace.h"

#include "base/fork.h"
#include "device/flag.h"
#include "device/registry.h"
#include "device/slot.h"

#include <stdlib.h>

/* A block that is out of its pool: in use, or returned on a stream that then raises the flag. */
typedef struct {
    fy_entry_t entry; /* in `in_use`, or else in its workspace's `by_stream` */
    fy_list_t node;
    fy_workspace_t *workspace;
    fy_block_t *block;
    fy_slot_t *slot; /* NULL until it is first returned */
    uint64_t stream; /* the one that writes to the slot */
} lease_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static fy_table_t in_use;

FY_IN_FORKED_CHILD(forget_leases)
{
    pthread_mutex_init(&lock, NULL);
    fy_table_init(&in_use);
}

void fy_workspace_init(fy_workspace_t *workspace, fy_device_t *device, ferry_memory_kind_t kind)
{
    fy_pool_init(&workspace->pool, device, kind);
    workspace->pool.origin = FY_FOR_WORKSPACE;
    for (size_t i = 0; i < FY_COUNT(workspace->returning); i++)
        fy_list_init(&workspace->returning[i].leases);
    fy_table_init(&workspace->by_stream);
    pthread_mutex_lock(&lock);
    if (!in_use.buckets)
        fy_table_init(&in_use);
    pthread_mutex_unlock(&lock);
}

fy_workspace_t *fy_workspace_of(fy_device_t *device, ferry_memory_kind_t kind)
{
    return &device->workspaces[kind == FERRY_MEMORY_DEVICE];
}

static void report(const lease_t *lease, ferry_memory_change_t change)
{
    fy_memory_t part = *lease->block->memory;
    part.base = lease->block->data;
    part.bytes = lease->block->bytes;
    fy_memory_report(change, &part);
}

static void unlist(lease_t *lease)
{
    fy_list_remove(&lease->node);
    fy_table_remove(&lease->workspace->by_stream, &lease->entry);
}

static fy_list_t *returns_on(fy_workspace_t *workspace, uint64_t stream)
{
    fy_returns_t *shared = workspace->returning, *vacant = NULL;
    for (fy_returns_t *own = shared + 1; stream && own < shared + FY_COUNT(workspace->returning);
         own++) {
        if (own->stream == stream)
            return &own->leases;
        if (!vacant && fy_list_empty(&own->leases))
            vacant = own;
    }
    if (!vacant)
        return &shared->leases;
    vacant->stream = stream;
    return &vacant->leases;
}

static void sweep_returns(fy_returns_t *returns)
{
    FY_EACH (node, &returns->leases) {
        lease_t *lease = FY_OWNER(node, lease_t, node);
        if (fy_flag_reached(&lease->slot->mailbox->arrived, lease->slot->issued)) {
            unlist(lease);
            fy_slot_give(lease->slot);
            fy_pool_give(lease->block);
            free(lease);
        } else if (returns->stream) {
            return; /* it has not reached the later ones either */
        }
    }
}

/* Puts the blocks whose streams have passed their return back in the pool. */
static void sweep(fy_workspace_t *workspace)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < FY_COUNT(workspace->returning); i++)
        sweep_returns(&workspace->returning[i]);
    pthread_mutex_unlock(&lock);
}

static lease_t *reuse(fy_workspace_t *workspace, uint64_t stream, size_t bytes)
{
    size_t rounded = fy_pool_round(bytes);
    pthread_mutex_lock(&lock);
    fy_entry_t *entry = stream ? fy_table_find(&workspace->by_stream, stream, rounded) : NULL;
    lease_t *lease = entry ? FY_OWNER(entry, lease_t, entry) : NULL;
    if (lease)
        unlist(lease);
    pthread_mutex_unlock(&lock);
    return lease;
}

static ferry_status_t new_lease(fy_workspace_t *workspace, size_t bytes, lease_t **lease)
{
    lease_t *made = calloc(1, sizeof *made);
    if (!made)
        return fy_fail_memory("a pool");
    made->workspace = workspace;
    made->block = fy_pool_try(&workspace->pool, bytes);
    if (!made->block) {
        sweep(workspace);
        ferry_status_t status = fy_pool_take(&workspace->pool, bytes, &made->block);
        if (status != FERRY_OK) {
            free(made);
            return status;
        }
    }
    *lease = made;
    return FERRY_OK;
}

static void add_in_use(lease_t *lease)
{
    pthread_mutex_lock(&lock);
    fy_table_add(&in_use, &lease->entry, (uintptr_t)lease->block->data, 0);
    lease->workspace->used += lease->block->bytes;
    pthread_mutex_unlock(&lock);
}

ferry_status_t fy_workspace_take(const fy_stream_t *on, ferry_memory_kind_t kind, size_t bytes,
                                 void **memory)
{
    fy_workspace_t *workspace = fy_workspace_of(on->device, kind);
    lease_t *lease = reuse(workspace, on->identity, bytes);
    ferry_status_t status = lease ? FERRY_OK : new_lease(workspace, bytes, &lease);
    if (status != FERRY_OK)
        return status;
    *memory = lease->block->data;
    report(lease, FERRY_MEMORY_TAKEN);
    add_in_use(lease);
    return FERRY_OK;
}

static lease_t *remove_in_use(const void *memory)
{
    pthread_mutex_lock(&lock);
    fy_entry_t *entry = fy_table_find(&in_use, (uintptr_t)memory, 0);
    lease_t *lease = entry ? FY_OWNER(entry, lease_t, entry) : NULL;
    if (lease) {
        fy_table_remove(&in_use, entry);
        lease->workspace->used -= lease->block->bytes;
    }
    pthread_mutex_unlock(&lock);
    return lease;
}

/* Two streams never share a flag, since the slower one would set it back. */
static ferry_status_t signal_return(lease_t *lease, const fy_stream_t *on)
{
    if (lease->slot && (lease->stream != on->identity || lease->slot->device != on->device)) {
        fy_flag_slot_give(lease->slot);
        lease->slot = NULL;
    }
    ferry_status_t status =
        lease->slot ? FERRY_OK : fy_slot_take(on->device, FY_SLOT_FLAG, &lease->slot);
    lease->stream = on->identity;
    return status == FERRY_OK ? fy_slot_signal(on, lease->slot) : status;
}

ferry_status_t fy_workspace_give(const fy_stream_t *on, void *memory)
{
    lease_t *lease = remove_in_use(memory);
    if (!lease)
        return fy_fail(FERRY_ERR_INVALID,
                       "memory %p did not come from ferry_alloc_async, or was freed already",
                       memory);
    ferry_status_t status = signal_return(lease, on);
    if (status != FERRY_OK) {
        add_in_use(lease);
        return status;
    }
    report(lease, FERRY_MEMORY_RETURNED);
    pthread_mutex_lock(&lock);
    fy_list_append(returns_on(lease->workspace, on->identity), &lease->node);
    fy_table_add(&lease->workspace->by_stream, &lease->entry, on->identity, lease->block->bytes);
    pthread_mutex_unlock(&lock);
    return FERRY_OK;
}

void fy_workspace_trim(fy_workspace_t *workspace, int64_t idle, size_t keep)
{
    sweep(workspace);
    fy_pool_trim(&workspace->pool, idle, keep);
}

void fy_workspace_set_limit(fy_workspace_t *workspace, size_t bytes)
{
    pthread_mutex_lock(&workspace->pool.lock);
    workspace->pool.limit = bytes;
    pthread_mutex_unlock(&workspace->pool.lock);
    fy_workspace_trim(workspace, 0, bytes);
}

void fy_workspace_usage(fy_workspace_t *workspace, size_t *held, size_t *used)
{
    pthread_mutex_lock(&lock);
    pthread_mutex_lock(&workspace->pool.lock);
    if (held)
        *held = workspace->pool.bytes;
    if (used)
        *used = workspace->used;
    pthread_mutex_unlock(&workspace->pool.lock);
    pthread_mutex_unlock(&lock);
}
