#include "comm/window/device_ep.h"

#include "base/shm.h"
#include "comm/memory/device_ctx.h"
#include "device/flag.h"
#include "device/registry.h"

#include <stdlib.h>

static fy_device_ep_t *find(const ferry_comm_t *comm, int peer, const fy_device_t *device)
{
    FY_EACH (node, &comm->windows->eps) {
        fy_device_ep_t *ep = FY_OWNER(node, fy_device_ep_t, node);
        if (ep->peer == peer && ep->device == device)
            return ep;
    }
    return NULL;
}

/* No operation stands for a kernel's wait, so the peer is watched for good. */
static ferry_status_t add(ferry_comm_t *comm, int peer, fy_pad_pool_t *pool, fy_device_ep_t **ep)
{
    fy_device_ep_t *made = malloc(sizeof *made);
    if (!made)
        return fy_fail_memory("a view");
    *made = (fy_device_ep_t){.comm = comm, .peer = peer, .device = pool->device};
    ferry_status_t status = fy_pad_take(pool, &made->pad);
    if (status != FERRY_OK) {
        free(made);
        return status;
    }
    fy_list_append(&comm->windows->eps, &made->node);
    fy_engine_of(comm)->windows.eps++;
    fy_member_contact(comm, peer);
    comm->members[peer].link->watched = true;
    fy_device_ep_review(made);
    *ep = made;
    return FERRY_OK;
}

ferry_status_t fy_device_ep_get_unlocked(ferry_comm_t *comm, int peer, fy_device_t *device,
                                         fy_device_ep_t **ep)
{
    fy_device_ctx_t *ctx;
    fy_pad_pool_t *pool;
    ferry_status_t status = fy_device_ctx_get_unlocked(comm->requests->buffers, device, &ctx);
    if (status == FERRY_OK)
        status = fy_pad_pool_get_unlocked(device, ctx->stream, &pool);
    if (status != FERRY_OK)
        return status;
    fy_lock(comm->core);
    if (!(*ep = find(comm, peer, device)))
        status = add(comm, peer, pool, ep);
    fy_core_leave(comm->core);
    return status;
}

void fy_device_ep_add_to_view(const fy_device_ep_t *ep, ferry_view_t *view)
{
    view->pair = &ep->pad->on_host->status;
    view->pair_state = ep->pad->state;
    view->timeout_ns = (uint64_t)ep->comm->core->settings.timeout;
}

ferry_status_t fy_outcome_judge(ferry_comm_t *comm, int peer, unsigned outcome, const char **why)
{
    const fy_member_t *member = &comm->members[peer];
    switch (outcome) {
    case FERRY_IMPL_DONE:
        *why = NULL;
        return FERRY_OK;
    case FERRY_IMPL_REVOKED:
        *why = "its key has been revoked";
        return FERRY_ERR_ACCESS;
    case FERRY_IMPL_EXPIRED:
        *why = "the deadline (FERRY_TIMEOUT) has passed";
        fy_link_fail(member->link, FERRY_ERR_TIMEOUT,
                     "the deadline of %.6g s (FERRY_TIMEOUT) has passed while a kernel waited for "
                     "rank %d",
                     fy_seconds(comm->core->settings.timeout), peer);
        return FERRY_ERR_TIMEOUT;
    default:
        *why = member->status != FERRY_OK ? member->why : "its communicator has failed";
        return member->status != FERRY_OK ? member->status : FERRY_ERR_PEER;
    }
}

void fy_device_ep_review(fy_device_ep_t *ep)
{
    ferry_comm_t *comm = ep->comm;
    const fy_pad_t *pad = ep->pad;
    uint32_t flag = fy_flag_read(&pad->on_host->flag);
    const char *why;
    if (ferry_impl_load(&pad->on_host->status.value) == pad->state)
        fy_outcome_judge(comm, ep->peer, FERRY_IMPL_EXPIRED, &why);
    if (flag && comm->status == FERRY_OK) {
        ferry_status_t status = fy_outcome_judge(comm, ep->peer, flag - 1, &why);
        fy_comm_fail(comm, status, "a graph's put, get or wait for rank %d failed: %s", ep->peer,
                     why ? why : ferry_status_string(status));
    }
    if (comm->status != FERRY_OK && !comm->holds_streams)
        fy_pad_expire(pad);
    else if (comm->status != FERRY_OK || comm->members[ep->peer].status != FERRY_OK)
        ferry_impl_store(&pad->on_host->status.state, pad->state | FY_PAIR_IS_LOST);
}

static void end(fy_deferred_free_t *deferred)
{
    fy_device_ep_t *ep = FY_OWNER(deferred, fy_device_ep_t, end);
    fy_device_t *device = ep->device;
    if (ep->queue.memory.base)
        fy_memory_free_late(&ep->queue.memory);
    if (ep->peer_pool.on_host && device->ops->unpin && !device->gone)
        device->ops->unpin(device, ep->peer_pool.on_host);
    if (ep->peer_pool.on_host)
        fy_shm_detach(ep->peer_pool.on_host);
    free(ep);
}

void fy_device_ep_free(fy_device_ep_t *ep)
{
    fy_list_remove(&ep->node);
    fy_engine_of(ep->comm)->windows.eps--;
    fy_pad_give(ep->pad);
    fy_import_release(&ep->peer_pool.import);
    ep->end.run = end;
    fy_reclaim_add(&ep->end);
}
