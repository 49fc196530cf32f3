#include "comm/window/revoke.h"

#include "comm/engine/progress.h"
#include "comm/request/op_state.h"
#include "comm/request/timer.h"
#include "comm/window/rma_op.h"
#include "device/flag.h"

/* For a copy that a device had begun when its process died, or gave the copy up. */
#define QUIET_TIME FY_SECOND
#define FIRST_RETRY (50 * FY_US)

enum {
    MOST_DOUBLINGS = 9
};

static const char *obstacle_of(const fy_grant_t *grant)
{
    if (grant->revocation.failure != FERRY_OK)
        return "the device has failed";
    if (!fy_list_empty(&grant->serving))
        return "an access of that rank is still being served; the rank may be stopped";
    if (grant->ping ||
        (grant->revocation.tries && grant->revocation.refcount != FY_REFCOUNT_CLOSED))
        return "that rank is in the middle of an access, and may be stopped";
    return "this rank's device has yet to invalidate the key, which a stream wait can hold up";
}

static void advance(fy_op_t *op)
{
    (void)op;
}

static const char *describe(const fy_op_t *op)
{
    const fy_rma_desc_t *desc = fy_rma_desc_of(op);
    return obstacle_of(fy_grant_find(op->comm, desc->key, desc->peer));
}

/* It has no link, so its deadline leaves the pair alone. */
static const fy_route_t table = {
    .advance = advance,
    .abort = fy_rma_op_abort,
    .describe = describe,
    .name = fy_rma_op_name,
};

/* ---- The refcount ---- */

static void launch_may_unlock(fy_work_t *work)
{
    fy_grant_t *grant = FY_OWNER(work, fy_grant_t, revocation.launch);
    ferry_comm_t *comm = fy_grant_comm(grant);
    const fy_pad_t *pad = grant->pad;
    fy_device_t *device = pad->pool->device;
    fy_window_task_t task = {
        .view = {.refcount = &pad->on_device->refcount, .generation = pad->generation},
        .kind = FY_TASK_CLOSE,
        .flag = &pad->on_host->flag,
    };
    bool exiting = comm->core->exiting;
    fy_flag_write(task.flag, 0);
    comm->callers++;
    fy_unlock(comm->core);
    ferry_status_t status =
        exiting ? FERRY_ERR_ABORTED : device->ops->run_window(device, grant->window->stream, &task);
    fy_lock(comm->core);
    comm->callers--;
    grant->revocation.refcount = FY_REFCOUNT_CLOSING;
    grant->revocation.failure = status;
    fy_grant_schedule(grant);
}

/* A link that has failed no longer shows that. */
static bool has_died(const fy_link_t *link)
{
    bool gone = link->ended;
    if (gone || !link->closed || !link->locality.same_zone || !link->control_name.cookie)
        return gone;
    fy_control_t *control = fy_control_open(link->control_name, link->job_size, &gone);
    gone = control ? !fy_control_alive(control) : gone;
    fy_control_close(control);
    return gone;
}

/* Whether the peer has been unable to begin a copy for long enough. */
static bool has_gone_quiet(fy_grant_t *grant, bool cannot_begin)
{
    const ferry_comm_t *comm = fy_grant_comm(grant);
    int64_t *quiet_at = &grant->revocation.quiet_at;
    if (!*quiet_at && cannot_begin)
        *quiet_at = FY_MAX(fy_uptime_after(comm->core, QUIET_TIME), comm->quiet_at);
    return *quiet_at && fy_uptime_after(comm->core, 0) >= *quiet_at;
}

static void advance_refcount(fy_grant_t *grant, const fy_link_t *link)
{
    fy_refcount_state_t *refcount = &grant->revocation.refcount;
    uint32_t flag = *refcount == FY_REFCOUNT_CLOSING ? fy_flag_read(&grant->pad->on_host->flag) : 0;
    if (flag == FERRY_IMPL_DONE + 1) {
        *refcount = FY_REFCOUNT_CLOSED;
    } else if (flag) {
        unsigned doublings = FY_MIN(grant->revocation.tries, MOST_DOUBLINGS);
        grant->revocation.tries++;
        grant->revocation.next_try = fy_now() + (FIRST_RETRY << doublings);
        *refcount = has_gone_quiet(grant, has_died(link)) ? FY_REFCOUNT_STUCK : FY_REFCOUNT_OPEN;
    } else if (*refcount == FY_REFCOUNT_OPEN && fy_now() >= grant->revocation.next_try) {
        *refcount = FY_REFCOUNT_LAUNCHING;
        grant->revocation.launch.run_may_unlock = launch_may_unlock;
        fy_work_add(link->transport->core, FY_WORK_DEVICE, &grant->revocation.launch);
    }
}

/* ---- Revocations ---- */

static void end_ops(fy_grant_t *grant, ferry_status_t status, const char *why)
{
    FY_EACH (node, &grant->revocation.ops)
        fy_rma_op_end(fy_rma_op_at(node), status, why);
    fy_core_notify(fy_grant_comm(grant)->core);
}

bool fy_revoke_advance(fy_grant_t *grant, bool *polls)
{
    const fy_link_t *link = fy_grant_comm(grant)->members[grant->peer].link;
    if (grant->revocation.failure != FERRY_OK) {
        end_ops(grant, grant->revocation.failure, obstacle_of(grant));
        return false;
    }
    if (fy_grant_is_mapped(grant) && grant->revocation.refcount < FY_REFCOUNT_CLOSED) {
        advance_refcount(grant, link);
        if (grant->revocation.refcount < FY_REFCOUNT_CLOSED) {
            *polls = true;
            return false;
        }
    }
    if (!fy_list_empty(&grant->serving))
        return false;
    *polls |= grant->ping != 0;
    return !grant->ping || has_gone_quiet(grant, link->pongs >= grant->ping || has_died(link));
}

void fy_revoke_conclude(fy_grant_t *grant)
{
    fy_record_send(fy_grant_comm(grant), grant->peer, FY_RECORD_FORGET, &grant->packed->key,
                   sizeof grant->packed->key);
    end_ops(grant, FERRY_OK, NULL);
    fy_grant_free(grant);
}

static void begin(fy_grant_t *grant)
{
    grant->revocation.begun = true;
    fy_grant_close(grant);
}

ferry_status_t fy_revoke(ferry_comm_t *comm, ferry_key_t key, ferry_request_t *request)
{
    fy_rma_desc_t desc = {.opcode = FY_RMA_REVOKE, .peer = key.peer, .key = key.id};
    fy_grant_t *grant = fy_grant_find(comm, key.id, key.peer);
    fy_op_t *op;
    if (!grant)
        return fy_fail(FERRY_ERR_ACCESS, "key is stale: its grant has been revoked, or belongs to "
                                         "another communicator");
    ferry_status_t status = fy_rma_op_create(comm, &desc, &table, comm->rank, &op);
    if (status != FERRY_OK)
        return status;
    op->ready = true;
    fy_list_append(&grant->revocation.ops, &fy_rma_op_state(op)->node);
    begin(grant);
    return fy_access_conclude_may_unlock(&(fy_access_t){.form = FY_POST_ONLY, .request = request},
                                         op);
}

void fy_revoke_all(ferry_window_t *window)
{
    FY_EACH (node, &window->grants)
        begin(FY_OWNER(node, fy_grant_t, node));
}

static bool is_decided(void *argument)
{
    const ferry_window_t *window = argument;
    return fy_list_empty(&window->grants) ||
           FY_OWNER(window->grants.next, fy_grant_t, node)->revocation.failure != FERRY_OK;
}

ferry_status_t fy_revoke_await_may_unlock(ferry_window_t *window, int64_t deadline)
{
    bool decided =
        fy_progress_within_may_unlock(fy_engine_of(window->comm), is_decided, window, deadline);
    if (fy_list_empty(&window->grants))
        return FERRY_OK;
    const fy_grant_t *grant = FY_OWNER(window->grants.next, fy_grant_t, node);
    if (decided)
        return fy_fail(grant->revocation.failure, "a grant to rank %d cannot be revoked: %s",
                       grant->peer, obstacle_of(grant));
    return fy_fail(FERRY_ERR_TIMEOUT,
                   "the deadline%s has passed, and a grant to rank %d is not revoked: %s",
                   fy_timeout_source(&fy_terms), grant->peer, obstacle_of(grant));
}
