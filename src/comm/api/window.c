/* The public calls of ferry/window.h. */
#include "comm/api/check.h"
#include "comm/engine/progress.h"
#include "comm/memory/device_ctx.h"
#include "comm/memory/shape.h"
#include "comm/request/timer.h"
#include "comm/window/counter.h"
#include "comm/window/mapped.h"
#include "comm/window/queue.h"
#include "comm/window/revoke.h"
#include "comm/window/rma_request.h"

static ferry_status_t check_list(const char *name, const void *list, size_t count)
{
    if (count > FERRY_BLOCKS_MAX)
        return fy_fail(FERRY_ERR_INVALID, "count %zu is more than FERRY_BLOCKS_MAX (%d)", count,
                       FERRY_BLOCKS_MAX);
    return count && !list
               ? fy_fail(FERRY_ERR_INVALID, "%s is NULL, with a count of %zu", name, count)
               : FERRY_OK;
}

static ferry_status_t check_key(const ferry_comm_t *comm, ferry_key_t key, bool at_owner)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (!key.id || key.owner < 0 || key.owner >= comm->size || key.peer < 0 ||
        key.peer >= comm->size)
        return fy_fail(FERRY_ERR_INVALID, "key is none that ferry_grant has made here");
    if ((at_owner ? key.owner : key.peer) != comm->rank)
        return fy_fail(FERRY_ERR_INVALID,
                       "key is of a grant from rank %d to rank %d, and this call is its %s's",
                       key.owner, key.peer, at_owner ? "owner" : "peer");
    return FERRY_OK;
}

static ferry_status_t resolve(const ferry_comm_t *comm, ferry_stream_t stream, fy_stream_t *on)
{
    fy_buffers_t *buffers = comm->requests->buffers;
    fy_device_ctx_t *ctx;
    ferry_status_t status = fy_stream_resolve(stream, fy_only_gpu_unlocked(buffers), on);
    return status == FERRY_OK && on->device ? fy_device_ctx_get_unlocked(buffers, on->device, &ctx)
                                            : status;
}

static ferry_status_t settle_form(fy_access_t *access)
{
    ferry_status_t status = resolve(access->comm, access->stream, &access->on);
    if (status != FERRY_OK)
        return status;
    if (access->form == FY_POST_STREAM_WAITS && !access->on.device)
        access->form = FY_POST_HOST_WAITS;
    if (access->form == FY_POST_HOST_WAITS && access->on.capture)
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "stream is being captured into a CUDA graph, for which the host cannot "
                       "wait; use ferry_enqueue_put and ferry_enqueue_get");
    return FERRY_OK;
}

/* ---- At the owner ---- */

ferry_status_t ferry_window_create(ferry_comm_t *comm, void *base, size_t bytes,
                                   ferry_window_t **window)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (!window)
        return fy_fail(FERRY_ERR_INVALID, "window is NULL");
    fy_call_enter_unlocked(comm, __func__);
    return fy_call_leave_unlocked(comm, fy_window_create_unlocked(comm, base, bytes, window));
}

ferry_status_t ferry_window_destroy(ferry_window_t *window)
{
    if (!window)
        return FERRY_OK;
    ferry_comm_t *comm = window->comm;
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    fy_call_enter(comm, __func__);
    fy_revoke_all(window);
    ferry_status_t status = fy_revoke_await_may_unlock(
        window, fy_uptime_after(comm->core, fy_timeout_under(&fy_terms, comm->core)));
    if (status == FERRY_OK)
        fy_window_free(window);
    return fy_call_leave(comm, status);
}

ferry_status_t ferry_grant(ferry_window_t *window, int peer, const ferry_range_t *ranges,
                           size_t count, unsigned rights, ferry_key_t *key)
{
    if (!window || !key)
        return fy_fail(FERRY_ERR_INVALID, "%s is NULL", window ? "key" : "window");
    ferry_comm_t *comm = window->comm;
    if (fy_check_rank(comm, "peer", peer) != FERRY_OK ||
        check_list("ranges", ranges, count) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (rights & ~(FERRY_MAY_GET | FERRY_MAY_PUT))
        return fy_fail(FERRY_ERR_INVALID, "rights 0x%x are not all known", rights);
    ferry_range_t whole = {0, window->bytes};
    fy_call_enter_unlocked(comm, __func__);
    return fy_call_leave_unlocked(comm,
                                  fy_grant_create_unlocked(window, peer, ranges ? ranges : &whole,
                                                           ranges ? count : 1, rights, key));
}

ferry_status_t ferry_revoke(ferry_comm_t *comm, ferry_key_t key, ferry_request_t *request)
{
    if (check_key(comm, key, true) != FERRY_OK)
        return FERRY_ERR_INVALID;
    fy_call_enter(comm, __func__);
    return fy_call_leave(comm, fy_revoke(comm, key, request));
}

static ferry_status_t wait_signal(const char *name, ferry_key_t key, uint32_t count,
                                  fy_access_t *access)
{
    if (check_key(access->comm, key, true) != FERRY_OK)
        return FERRY_ERR_INVALID;
    access->desc =
        (fy_rma_desc_t){.opcode = FY_RMA_WAIT, .peer = key.peer, .key = key.id, .amount = count};
    fy_call_enter_unlocked(access->comm, name);
    ferry_status_t status = settle_form(access);
    return fy_call_leave_unlocked(access->comm,
                                  status == FERRY_OK ? fy_counter_wait_unlocked(access) : status);
}

ferry_status_t ferry_wait_signal(ferry_comm_t *comm, ferry_key_t key, uint32_t count)
{
    return wait_signal(__func__, key, count, &(fy_access_t){comm, .form = FY_POST_HOST_WAITS});
}

ferry_status_t ferry_enqueue_wait_signal(ferry_comm_t *comm, ferry_key_t key, uint32_t count,
                                         ferry_stream_t stream)
{
    return wait_signal(__func__, key, count,
                       &(fy_access_t){comm, .stream = stream, .form = FY_POST_STREAM_WAITS});
}

ferry_status_t ferry_iwait_signal(ferry_comm_t *comm, ferry_key_t key, uint32_t count,
                                  ferry_request_t *request)
{
    return wait_signal(__func__, key, count,
                       &(fy_access_t){comm, .form = FY_POST_ONLY, .request = request});
}

/* ---- At the peer ---- */

static ferry_status_t check_blocks(fy_access_t *access, const fy_packed_rkey_t *packed)
{
    bool puts = access->desc.opcode == FY_RMA_PUT;
    size_t total = 0;
    for (size_t i = 0; i < access->count; i++) {
        const ferry_block_t *block = &access->blocks[i];
        if (!fy_packed_rkey_covers(packed, block->offset, block->bytes))
            return fy_fail(FERRY_ERR_ACCESS,
                           "blocks[%zu], %zu bytes at %zu, reaches beyond the grant's %zu", i,
                           block->bytes, block->offset, (size_t)packed->bytes);
        if (block->bytes && !block->address)
            return fy_fail(FERRY_ERR_INVALID, "blocks[%zu].address is NULL, with %zu bytes", i,
                           block->bytes);
        if (fy_range_overflows(block->address, block->bytes) ||
            (total += block->bytes) > PTRDIFF_MAX)
            return fy_fail(FERRY_ERR_INVALID, "the length of blocks overflows the address space");
    }
    access->desc.bytes = total;
    if (total && !(packed->rights & (puts ? FERRY_MAY_PUT : FERRY_MAY_GET)))
        return fy_fail(FERRY_ERR_ACCESS, "the grant lacks %s",
                       puts ? "FERRY_MAY_PUT" : "FERRY_MAY_GET");
    return FERRY_OK;
}

static ferry_status_t find_rkey(ferry_comm_t *comm, ferry_key_t key, fy_rkey_t **rkey)
{
    fy_lock(comm->core);
    ferry_status_t status = fy_rkey_find_may_unlock(comm, key.owner, key.id, rkey);
    fy_core_leave(comm->core);
    return status;
}

static ferry_status_t move(const char *name, fy_rma_opcode_t opcode, ferry_key_t key,
                           uint32_t signal, fy_access_t *access)
{
    ferry_comm_t *comm = access->comm;
    fy_rkey_t *rkey;
    if (check_key(comm, key, false) != FERRY_OK ||
        check_list("blocks", access->blocks, access->count) != FERRY_OK)
        return FERRY_ERR_INVALID;
    access->desc =
        (fy_rma_desc_t){.opcode = opcode, .peer = key.owner, .key = key.id, .amount = signal};
    fy_call_enter_unlocked(comm, name);
    ferry_status_t status = settle_form(access);
    if (status == FERRY_OK)
        status = find_rkey(comm, key, &rkey);
    if (status != FERRY_OK)
        return fy_call_leave_unlocked(comm, status);
    status = check_blocks(access, rkey->packed);
    if (status == FERRY_OK)
        status = fy_mapped_access_unlocked(access, rkey);
    if (status == FERRY_PENDING)
        status = fy_rma_request_unlocked(access);
    fy_rkey_release_unlocked(comm, rkey);
    return fy_call_leave_unlocked(comm, status);
}

#define ACCESS(how, handle)                                                                        \
    (&(fy_access_t){comm, .blocks = blocks, .count = count, .stream = stream, .form = (how),       \
                    .request = (handle)})

ferry_status_t ferry_put(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                         size_t count, uint32_t signal, ferry_stream_t stream)
{
    return move(__func__, FY_RMA_PUT, key, signal, ACCESS(FY_POST_HOST_WAITS, NULL));
}

ferry_status_t ferry_get(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                         size_t count, uint32_t signal, ferry_stream_t stream)
{
    return move(__func__, FY_RMA_GET, key, signal, ACCESS(FY_POST_HOST_WAITS, NULL));
}

ferry_status_t ferry_enqueue_put(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                                 size_t count, uint32_t signal, ferry_stream_t stream)
{
    return move(__func__, FY_RMA_PUT, key, signal, ACCESS(FY_POST_STREAM_WAITS, NULL));
}

ferry_status_t ferry_enqueue_get(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                                 size_t count, uint32_t signal, ferry_stream_t stream)
{
    return move(__func__, FY_RMA_GET, key, signal, ACCESS(FY_POST_STREAM_WAITS, NULL));
}

ferry_status_t ferry_iput(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                          size_t count, uint32_t signal, ferry_stream_t stream,
                          ferry_request_t *request)
{
    return move(__func__, FY_RMA_PUT, key, signal, ACCESS(FY_POST_ONLY, request));
}

ferry_status_t ferry_iget(ferry_comm_t *comm, ferry_key_t key, const ferry_block_t *blocks,
                          size_t count, uint32_t signal, ferry_stream_t stream,
                          ferry_request_t *request)
{
    return move(__func__, FY_RMA_GET, key, signal, ACCESS(FY_POST_ONLY, request));
}

/* ---- For kernels ---- */

static ferry_status_t add_rkey(ferry_comm_t *comm, fy_rkey_t *rkey, fy_device_t *device,
                               ferry_view_t *view)
{
    const fy_packed_rkey_t *packed = rkey->packed;
    fy_device_ep_t *ep;
    if (packed->count > 1 && (packed->rights & FERRY_MAY_PUT))
        return fy_fail(FERRY_ERR_UNSUPPORTED, "kernels put only into a grant of one range");
    ferry_status_t status = FERRY_OK;
    if (fy_rkey_map_unlocked(comm, rkey, device)) {
        *view = rkey->view;
        view->base = packed->count ? fy_rkey_address(rkey, packed->spans->address) : view->base;
    } else if ((status = fy_device_ep_get_unlocked(comm, rkey->owner, device, &ep)) == FERRY_OK) {
        fy_device_ep_add_to_view(ep, view);
        status = fy_queue_open_unlocked(ep, view);
    }
    view->key = packed->key;
    view->bytes = packed->rights & FERRY_MAY_PUT ? packed->bytes : 0;
    return status;
}

ferry_status_t ferry_key_view(ferry_comm_t *comm, ferry_key_t key, ferry_stream_t stream,
                              ferry_view_t *view)
{
    if (fy_check_comm(comm) != FERRY_OK ||
        check_key(comm, key, key.owner == comm->rank) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (!view || stream.kind == FERRY_STREAM_NONE)
        return fy_fail(FERRY_ERR_INVALID,
                       view ? "stream is none, and must name the kernels' device" : "view is NULL");
    ferry_view_t made = {0};
    fy_rkey_t *rkey;
    fy_stream_t on;
    fy_call_enter_unlocked(comm, __func__);
    ferry_status_t status = resolve(comm, stream, &on);
    if (status == FERRY_OK && key.peer == comm->rank &&
        (status = find_rkey(comm, key, &rkey)) == FERRY_OK) {
        status = add_rkey(comm, rkey, on.device, &made);
        fy_rkey_release_unlocked(comm, rkey);
    }
    if (status == FERRY_OK && key.owner == comm->rank)
        status = fy_counter_view_unlocked(comm, key, on.device, &made);
    if (status == FERRY_OK)
        *view = made;
    return fy_call_leave_unlocked(comm, status);
}
