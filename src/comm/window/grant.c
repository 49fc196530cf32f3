#include "comm/window/grant.h"

#include "base/fork.h"
#include "comm/memory/device_ctx.h"
#include "comm/route/ipc_export.h"
#include "device/reclaim.h"
#include "runtime/backends.h"

#include <stdlib.h>

/* A process's keys rise from a random start, so that none passes for another process's. */
static _Atomic uint64_t last_key;

FY_IN_FORKED_CHILD(forget_keys)
{
    last_key = 0;
}

static uint64_t next_key(void)
{
    uint64_t none = 0;
    if (!last_key)
        atomic_compare_exchange_strong(&last_key, &none, fy_nonce() >> 1);
    return ++last_key;
}

/* ---- Windows ---- */

static ferry_status_t locate_unlocked(ferry_window_t *window)
{
    fy_buffers_t *buffers = window->comm->requests->buffers;
    fy_buffer_t buffer = {.data = window->base, .bytes = window->bytes};
    fy_device_ctx_t *ctx;
    ferry_status_t status =
        fy_buffer_locate_unlocked(&buffer, true, fy_only_gpu_unlocked(buffers), NULL);
    fy_device_t *device = buffer.memory.device ? buffer.memory.device : fy_device_cpu();
    if (status == FERRY_OK)
        status = fy_device_ctx_get_unlocked(buffers, device, &ctx);
    if (status != FERRY_OK)
        return status;
    window->memory = buffer.memory;
    window->stream = ctx->stream;
    window->is_exported =
        buffer.memory.exportable && device->ops->export(&buffer.memory, &window->handle);
    return fy_pad_pool_get_unlocked(device, ctx->stream, &window->pool);
}

void fy_grants_visit(fy_windows_t *windows, void (*visit)(fy_grant_t *grant))
{
    FY_EACH (each, &windows->own) {
        FY_EACH (node, &FY_OWNER(each, ferry_window_t, node)->grants)
            visit(FY_OWNER(node, fy_grant_t, node));
    }
}

ferry_status_t fy_window_create_unlocked(ferry_comm_t *comm, void *base, size_t bytes,
                                         ferry_window_t **window)
{
    ferry_window_t *made = malloc(sizeof *made);
    if (!made)
        return fy_fail_memory("a window");
    *made = (ferry_window_t){.comm = comm, .base = base, .bytes = bytes};
    fy_list_init(&made->grants);
    ferry_status_t status = locate_unlocked(made);
    fy_lock(comm->core);
    if (status == FERRY_OK)
        status = fy_comm_check(comm);
    if (status == FERRY_OK)
        status = fy_windows_open(comm);
    if (status == FERRY_OK) {
        fy_list_append(&comm->windows->own, &made->node);
        *window = made;
    } else {
        free(made);
    }
    fy_unlock(comm->core);
    return status;
}

void fy_window_free(ferry_window_t *window)
{
    fy_list_remove(&window->node);
    free(window);
}

/* ---- Grants ---- */

/* Ranges that follow each other become one span, and empty ones none. */
static ferry_status_t add_spans(fy_packed_rkey_t *packed, const ferry_window_t *window,
                                const ferry_range_t *ranges, size_t count)
{
    const char *end = NULL;
    for (size_t i = 0; i < count; i++) {
        const ferry_range_t *range = &ranges[i];
        if (range->offset > window->bytes || range->bytes > window->bytes - range->offset)
            return fy_fail(FERRY_ERR_INVALID,
                           "ranges[%zu], %zu bytes at %zu, reaches beyond the window's %zu", i,
                           range->bytes, range->offset, window->bytes);
        if (range->bytes > PTRDIFF_MAX - packed->bytes)
            return fy_fail(FERRY_ERR_INVALID, "the length of the ranges overflows");
        if (!range->bytes)
            continue;
        char *start = window->base + range->offset;
        if (start != end)
            packed->spans[packed->count++].address = start;
        packed->spans[packed->count - 1].end = packed->bytes += range->bytes;
        end = start + range->bytes;
    }
    return FERRY_OK;
}

static void pack_mapping(const fy_grant_t *grant, fy_link_t *link)
{
    const ferry_window_t *window = grant->window;
    const fy_pad_pool_t *pool = window->pool;
    const fy_requests_t *requests = window->comm->requests;
    fy_packed_rkey_t *packed = grant->packed;
    if (!window->memory.device || window->memory.managed ||
        link->routes[pool->device->kind] != FERRY_ROUTE_IPC ||
        requests->core->settings.ipc != FY_IPC_ON)
        return;
    if (!link->locality.same_process) {
        fy_ipc_cache_t *cache = fy_ipc_cache(requests);
        if (!window->is_exported || !pool->is_shared)
            return;
        packed->window.allocation = fy_ipc_export(cache, link, &window->memory, &window->handle, 0);
        packed->refcount.allocation = fy_ipc_export(cache, link, &pool->memory, &pool->handle, 0);
    }
    packed->device = (uintptr_t)pool->device;
    packed->window.address = (uintptr_t)window->base;
    packed->window_bytes = window->bytes;
    packed->refcount.address = (uintptr_t)grant->pad->on_device;
    packed->generation = grant->pad->generation;
    packed->raised = (uintptr_t)&grant->pad->on_host->raised;
    packed->segment = pool->segment;
    packed->pad = (uint32_t)(grant->pad - pool->pads);
}

static ferry_status_t publish(fy_grant_t *grant, ferry_key_t *key)
{
    ferry_comm_t *comm = fy_grant_comm(grant);
    const fy_member_t *member = &comm->members[grant->peer];
    fy_packed_rkey_t *packed = grant->packed;
    ferry_status_t status = fy_comm_check(comm);
    if (status == FERRY_OK && member->status != FERRY_OK)
        return fy_fail(member->status, "the grant to rank %d failed: %s", grant->peer, member->why);
    if (status == FERRY_OK)
        status = fy_pad_take(grant->window->pool, &grant->pad);
    if (status != FERRY_OK)
        return status;
    packed->key = next_key();
    pack_mapping(grant, member->link);
    fy_list_append(&grant->window->grants, &grant->node);
    fy_table_add(&comm->windows->grants_by_key, &grant->entry, packed->key, (uint64_t)grant->peer);
    fy_record_send(comm, grant->peer, FY_RECORD_RKEY, packed,
                   sizeof *packed + packed->count * sizeof *packed->spans);
    *key = (ferry_key_t){packed->key, comm->rank, grant->peer};
    return FERRY_OK;
}

ferry_status_t fy_grant_create_unlocked(ferry_window_t *window, int peer,
                                        const ferry_range_t *ranges, size_t count, unsigned rights,
                                        ferry_key_t *key)
{
    fy_grant_t *grant = malloc(sizeof *grant);
    fy_packed_rkey_t *packed = calloc(1, sizeof *packed + count * sizeof *packed->spans);
    ferry_status_t status =
        grant && packed ? add_spans(packed, window, ranges, count) : fy_fail_memory("a grant");
    if (status == FERRY_OK) {
        *grant = (fy_grant_t){.window = window, .peer = peer, .packed = packed, .live = true};
        packed->rights = rights;
        fy_list_init(&grant->serving);
        fy_list_init(&grant->waits);
        fy_list_init(&grant->revocation.ops);
        fy_lock(window->comm->core);
        status = publish(grant, key);
        fy_core_leave(window->comm->core);
    }
    if (status != FERRY_OK) {
        free(packed);
        free(grant);
    }
    return status;
}

fy_grant_t *fy_grant_find(const ferry_comm_t *comm, uint64_t key, int peer)
{
    fy_entry_t *entry =
        comm->windows ? fy_table_find(&comm->windows->grants_by_key, key, (uint64_t)peer) : NULL;
    return entry ? FY_OWNER(entry, fy_grant_t, entry) : NULL;
}

void fy_grant_schedule(fy_grant_t *grant)
{
    fy_windows_t *windows = fy_grant_comm(grant)->windows;
    fy_list_remove(&grant->due_node);
    fy_list_prepend(&windows->due, &grant->due_node);
    fy_windows_update_polling(windows);
}

void fy_grant_close(fy_grant_t *grant)
{
    grant->live = false;
    fy_pad_expire(grant->pad);
    fy_parks -= grant->holds_park;
    grant->holds_park = false;
    fy_grant_schedule(grant);
}

/* A pad whose refcount may yet be taken, or that counts somebody inside, is never used again. */
void fy_grant_free(fy_grant_t *grant)
{
    fy_windows_t *windows = fy_grant_comm(grant)->windows;
    bool is_closed = grant->revocation.refcount == FY_REFCOUNT_CLOSED;
    grant->pad->generation += is_closed;
    if (is_closed || !fy_grant_is_mapped(grant))
        fy_pad_give(grant->pad);
    fy_table_remove(&windows->grants_by_key, &grant->entry);
    fy_list_remove(&grant->node);
    fy_list_remove(&grant->due_node);
    free(grant->packed);
    free(grant);
}
