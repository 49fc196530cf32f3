#include "comm/window/rkey.h"

#include "base/shm.h"
#include "comm/engine/progress.h"
#include "comm/request/timer.h"
#include "comm/transport/health.h"

#include <stdlib.h>

/* For the driver to open a mapping. Meanwhile the owner can serve. */
#define MAP_PATIENCE FY_SECOND

void fy_rkey_unpack(ferry_comm_t *comm, int owner, fy_packed_rkey_t *packed)
{
    fy_windows_t *windows = comm->windows;
    fy_rkey_t *rkey = malloc(sizeof *rkey);
    if (!rkey) {
        fy_link_fail(comm->members[owner].link, FERRY_ERR_NOMEM, "out of host memory for a grant");
        free(packed);
        return;
    }
    *rkey =
        (fy_rkey_t){.users = 1, .owner = owner, .packed = packed, .unmappable = !packed->device};
    fy_table_add(&windows->rkeys_by_key, &rkey->entry, packed->key, (uint64_t)owner);
    fy_list_append(&windows->rkeys, &rkey->node);
    windows->peers[owner].latest = packed->key;
}

static fy_rkey_t *look_up(const ferry_comm_t *comm, int owner, uint64_t key)
{
    fy_entry_t *entry = fy_table_find(&comm->windows->rkeys_by_key, key, (uint64_t)owner);
    return entry ? FY_OWNER(entry, fy_rkey_t, entry) : NULL;
}

static void free_rkey(fy_rkey_t *rkey)
{
    fy_import_release(&rkey->import);
    free(rkey->packed);
    free(rkey);
}

void fy_rkey_release_unlocked(ferry_comm_t *comm, fy_rkey_t *rkey)
{
    if (--rkey->users)
        return;
    fy_lock(comm->core);
    free_rkey(rkey);
    fy_unlock(comm->core);
}

void fy_rkey_forget(ferry_comm_t *comm, int owner, uint64_t key)
{
    fy_rkey_t *rkey = look_up(comm, owner, key);
    if (!rkey)
        return;
    fy_table_remove(&comm->windows->rkeys_by_key, &rkey->entry);
    fy_list_remove(&rkey->node);
    if (!--rkey->users)
        free_rkey(rkey);
}

/* ---- Finding one ---- */

typedef struct {
    ferry_comm_t *comm;
    const fy_member_t *owner;
    uint64_t ping;
} question_t;

static bool is_answered(void *argument)
{
    const question_t *question = argument;
    return question->owner->link->pongs >= question->ping || question->owner->status != FERRY_OK ||
           question->comm->status != FERRY_OK;
}

/* The packed rkey was sent before the key was given out, and so comes before the answer to a ping.
 */
static void await_rkeys_may_unlock(ferry_comm_t *comm, int owner)
{
    fy_link_t *link = comm->members[owner].link;
    int64_t timeout = fy_timeout_under(&fy_terms, comm->core);
    fy_member_contact(comm, owner);
    fy_link_ping(link);
    question_t question = {comm, &comm->members[owner], link->pings};
    link->pending++;
    if (!fy_progress_within_may_unlock(fy_engine_of(comm), is_answered, &question,
                                       fy_uptime_after(comm->core, timeout)))
        fy_link_fail(link, FERRY_ERR_TIMEOUT,
                     "the deadline of %.6g s%s has passed while it was asked about a key",
                     fy_seconds(timeout), fy_timeout_source(&fy_terms));
    link->pending--;
    fy_core_drain(comm->core);
}

ferry_status_t fy_rkey_find_may_unlock(ferry_comm_t *comm, int owner, uint64_t key,
                                       fy_rkey_t **rkey)
{
    const fy_member_t *member = &comm->members[owner];
    ferry_status_t status = fy_windows_open(comm);
    if (status != FERRY_OK)
        return status;
    if (key > comm->windows->peers[owner].latest)
        fy_progress_poll(fy_engine_of(comm));
    if (key > comm->windows->peers[owner].latest)
        await_rkeys_may_unlock(comm, owner);
    if ((status = fy_comm_check(comm)) != FERRY_OK)
        return status;
    if (member->status != FERRY_OK)
        return fy_fail(member->status, "the window of rank %d is out of reach: %s", owner,
                       member->why);
    if (!(*rkey = look_up(comm, owner, key)))
        return fy_fail(FERRY_ERR_ACCESS, "key is stale or has been revoked");
    (*rkey)->users++;
    return FERRY_OK;
}

/* ---- Mapping ---- */

static ferry_status_t import_unlocked(const fy_device_ep_t *ep, fy_ipc_address_t at, size_t bytes,
                                      fy_import_t **import)
{
    ferry_comm_t *comm = ep->comm;
    fy_ipc_cache_t *cache = fy_ipc_cache(comm->requests);
    int64_t until = fy_now() + MAP_PATIENCE;
    fy_lock(comm->core);
    ferry_status_t status =
        fy_import_find(cache, comm->members[ep->peer].link, at, bytes, ep->device, import);
    while (status == FERRY_OK && !fy_import_view(*import, ep->device, at.address)) {
        status = fy_import_open_may_unlock(cache, *import, ep->device);
        status = status == FERRY_PENDING && fy_now() < until ? FERRY_OK : status;
    }
    if (status != FERRY_OK)
        fy_import_release(import);
    fy_core_leave(comm->core);
    return status;
}

static ferry_status_t map_pool_unlocked(fy_device_ep_t *ep, const fy_packed_rkey_t *packed)
{
    fy_device_t *device = ep->device;
    if (ep->peer_pool.allocation && ep->peer_pool.allocation != packed->refcount.allocation)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "its owner has windows on several devices");
    ep->peer_pool.allocation = packed->refcount.allocation;
    ferry_status_t status = FERRY_OK;
    if (!ep->peer_pool.import)
        status =
            import_unlocked(ep, packed->refcount, sizeof(fy_device_pad_t), &ep->peer_pool.import);
    if (status != FERRY_OK || ep->peer_pool.on_host)
        return status;
    void *pads = fy_shm_attach(packed->segment, FY_HOST_PADS_BYTES);
    if (!pads)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "its counters cannot be attached");
    status = device->ops->pin ? device->ops->pin(device, pads, FY_HOST_PADS_BYTES) : FERRY_OK;
    if (status == FERRY_OK)
        ep->peer_pool.on_host = pads;
    else
        fy_shm_detach(pads);
    return status;
}

static ferry_status_t map_unlocked(fy_rkey_t *rkey, fy_device_ep_t *ep)
{
    const fy_packed_rkey_t *packed = rkey->packed;
    const fy_device_t *device = ep->device;
    ferry_view_t *view = &rkey->view;
    *view = (ferry_view_t){.base = (char *)(uintptr_t)packed->window.address,
                           .refcount = (uint64_t *)(uintptr_t)packed->refcount.address,
                           .raised = (uint64_t *)(uintptr_t)packed->raised,
                           .generation = packed->generation,
                           .flags = FERRY_IMPL_MAPS | FERRY_IMPL_NEAR};
    fy_device_ep_add_to_view(ep, view);
    if (ep->comm->members[ep->peer].link->locality.same_process)
        return packed->device == (uintptr_t)device
                   ? FERRY_OK
                   : fy_fail(FERRY_ERR_UNSUPPORTED, "it is on another device of this process");
    ferry_status_t status = map_pool_unlocked(ep, packed);
    if (status == FERRY_OK)
        status = import_unlocked(ep, packed->window, packed->window_bytes, &rkey->import);
    if (status != FERRY_OK)
        return status;
    view->base = fy_import_view(rkey->import, device, packed->window.address);
    view->refcount =
        (uint64_t *)(void *)fy_import_view(ep->peer_pool.import, device, packed->refcount.address);
    view->raised = &ep->peer_pool.on_host[packed->pad % FY_PADS].raised;
    if (!fy_import_is_local(rkey->import, device))
        view->flags = FERRY_IMPL_MAPS;
    return FERRY_OK;
}

bool fy_rkey_map_unlocked(ferry_comm_t *comm, fy_rkey_t *rkey, fy_device_t *device)
{
    fy_device_ep_t *ep = rkey->ep;
    if (ep || rkey->unmappable || comm->core->settings.ipc != FY_IPC_ON)
        return ep && ep->device == device;
    pthread_mutex_lock(&comm->windows->setup_lock);
    if (!rkey->ep) {
        ferry_status_t status = fy_device_ep_get_unlocked(comm, rkey->owner, device, &ep);
        if (status == FERRY_OK)
            status = map_unlocked(rkey, ep);
        if (status == FERRY_OK)
            rkey->ep = ep;
        else
            fy_log(FERRY_LOG_INFO, "a window of rank %d is not mapped, so that rank serves it: %s",
                   rkey->owner, ferry_last_error());
        rkey->unmappable = status == FERRY_ERR_DEVICE;
    }
    pthread_mutex_unlock(&comm->windows->setup_lock);
    ep = rkey->ep;
    return ep && ep->device == device;
}
