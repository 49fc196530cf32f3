#include "comm/window/counter.h"

#include "comm/request/op_state.h"
#include "comm/request/wait_mode.h"
#include "comm/stream/wait.h"
#include "comm/window/task.h"

/* A device's last signal may still be on the bus when its host has said goodbye. */
#define LAST_SIGNAL_TIME (2 * FY_MS)

static bool take(const fy_grant_t *grant, uint32_t count)
{
    fy_host_pad_t *pad = grant->pad->on_host;
    uint64_t total = ferry_impl_load(&pad->taken) + count;
    if (ferry_impl_load(&pad->raised) + ferry_impl_load(&pad->status.value) < total)
        return false;
    ferry_impl_store(&pad->taken, total);
    return true;
}

static bool no_more_can_come(fy_grant_t *grant)
{
    if (fy_grant_comm(grant)->members[grant->peer].status == FERRY_OK ||
        !fy_list_empty(&grant->serving))
        return false;
    int64_t now = fy_now();
    grant->lost_at = grant->lost_at ? grant->lost_at : now;
    return !fy_grant_is_mapped(grant) || now - grant->lost_at >= LAST_SIGNAL_TIME;
}

/* The owner has withdrawn it, but a stream must not go on as if the data had come. */
static void end_revoked(fy_op_t *op)
{
    bool blocks_caller = (op->waits & FY_UNTIL_ENDED) && op->owner == FY_OWNED_BY_HANDLE;
    if (op->waits & FY_STREAM_WAITS)
        fy_rma_op_end(op, FERRY_ERR_ACCESS, "its key has been revoked");
    else if (blocks_caller && op->comm->windows->closing)
        fy_rma_op_end(op, FERRY_ERR_ABORTED, "the communicator was destroyed");
    else
        fy_rma_op_end(op, FERRY_ERR_CANCELED, "its key has been revoked");
}

bool fy_counter_advance(fy_grant_t *grant)
{
    const fy_member_t *member = &fy_grant_comm(grant)->members[grant->peer];
    FY_EACH (node, &grant->waits) {
        fy_op_t *op = fy_rma_op_at(node);
        if (take(grant, fy_rma_desc_of(op)->amount))
            fy_rma_op_end(op, FERRY_OK, NULL);
        else if (grant->failure != FERRY_OK)
            fy_rma_op_end(op, grant->failure, "a put under its key has failed");
        else if (!grant->live)
            end_revoked(op);
        else if (no_more_can_come(grant))
            fy_rma_op_end(op, member->status, member->why);
        else
            return fy_grant_is_mapped(grant);
    }
    return false;
}

/* ---- A wait that the host ends ---- */

/* It was posted to this rank, as it may have its signal although the peer is lost. Its deadline
 * and the watch for silence are for the peer all the same. */
static void start(fy_op_t *op)
{
    fy_rma_op_start(op);
    op->link->pending--;
    op->link = NULL;
    fy_op_set_link(op, op->comm->members[fy_rma_desc_of(op)->peer].link);
}

static void advance(fy_op_t *op)
{
    const fy_rma_desc_t *desc = fy_rma_desc_of(op);
    fy_list_t *node = &fy_rma_op_state(op)->node;
    if (!op->ready || fy_list_linked(node))
        return;
    fy_grant_t *grant = fy_grant_find(op->comm, desc->key, desc->peer);
    if (!grant || grant->revocation.begun) {
        end_revoked(op);
        return;
    }
    fy_list_append(&grant->waits, node);
    if (fy_counter_advance(grant))
        fy_grant_schedule(grant);
}

static const char *describe(const fy_op_t *op)
{
    return op->ready ? "it has not come" : "its stream has not reached the wait";
}

static const fy_route_t table = {
    .start_send = start,
    .advance = advance,
    .abort = fy_rma_op_abort,
    .describe = describe,
    .name = fy_rma_op_name,
};

/* ---- Waits in a kernel ---- */

static ferry_status_t find(ferry_comm_t *comm, uint64_t key, int peer, fy_grant_t **grant)
{
    ferry_status_t status = fy_comm_check(comm);
    *grant = fy_grant_find(comm, key, peer);
    if (status == FERRY_OK && (!*grant || (*grant)->revocation.begun))
        return fy_fail(FERRY_ERR_ACCESS, "key is stale or has been revoked");
    return status;
}

static void add_grant(fy_grant_t *grant, bool unseen, ferry_view_t *view)
{
    const fy_pad_t *pad = grant->pad;
    view->grant = &pad->on_host->status;
    view->grant_state = pad->state;
    if (fy_grant_is_mapped(grant)) {
        view->flags |= FERRY_IMPL_COUNTS;
        view->refcount = &pad->on_device->refcount;
        view->generation = pad->generation;
    } else if (unseen && grant->live && !grant->holds_park &&
               pad->pool->device->kind != FERRY_DEVICE_CPU) {
        grant->holds_park = true;
        fy_parks++;
    }
}

static ferry_status_t add_ep_unlocked(ferry_comm_t *comm, int peer, fy_device_t *device,
                                      ferry_view_t *view)
{
    fy_device_ep_t *ep;
    ferry_status_t status = fy_device_ep_get_unlocked(comm, peer, device, &ep);
    if (status == FERRY_OK)
        fy_device_ep_add_to_view(ep, view);
    return status;
}

ferry_status_t fy_counter_view_unlocked(ferry_comm_t *comm, ferry_key_t key, fy_device_t *device,
                                        ferry_view_t *view)
{
    fy_grant_t *grant;
    fy_lock(comm->core);
    ferry_status_t status = find(comm, key.id, key.peer, &grant);
    if (status == FERRY_OK && grant->window->pool->device != device)
        status = fy_fail(FERRY_ERR_INVALID, "stream is not of the window's device");
    if (status == FERRY_OK)
        add_grant(grant, true, view);
    fy_unlock(comm->core);
    return status == FERRY_OK ? add_ep_unlocked(comm, key.peer, device, view) : status;
}

ferry_status_t fy_counter_wait_unlocked(fy_access_t *access)
{
    ferry_comm_t *comm = access->comm;
    const fy_rma_desc_t *desc = &access->desc;
    fy_device_t *device = access->on.device;
    fy_window_task_t task = {.kind = FY_TASK_WAIT};
    fy_task_state_t *state;
    fy_grant_t *grant;
    fy_lock(comm->core);
    ferry_status_t status = find(comm, desc->key, desc->peer, &grant);
    if (status == FERRY_OK && grant->window->pool->device == device &&
        fy_comm_polls(comm, device) && !fy_host_must_wait(comm->requests, device)) {
        add_grant(grant, access->on.capture, &task.view);
        task.taken = &grant->pad->on_host->taken;
    }
    fy_unlock(comm->core);
    if (status != FERRY_OK)
        return status;
    if (!task.taken) {
        fy_plan_t plan;
        fy_rma_op_plan(&plan, desc, &table, comm->rank, fy_access_tag(access));
        return fy_access_post_unlocked(access, &plan, 1, 0);
    }
    status = add_ep_unlocked(comm, desc->peer, device, &task.view);
    if (status == FERRY_OK)
        status = fy_task_state_create(&state);
    return status == FERRY_OK ? fy_task_run_unlocked(access, &task, state) : status;
}
