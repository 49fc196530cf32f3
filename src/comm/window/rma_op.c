#include "comm/window/rma_op.h"

#include "comm/engine/enqueue.h"
#include "comm/engine/jobs.h"
#include "comm/engine/progress.h"
#include "comm/request/handle.h"
#include "comm/request/op_state.h"

_Static_assert(sizeof(fy_rma_desc_t) <= sizeof((fy_plan_t *)0)->key, "a plan's key is too short");

void fy_shared_drop(void *shared)
{
    fy_shared_t *held = shared;
    if (held && !--held->holders)
        held->free(held);
}

/* A put's message goes the same way as that of the peer's get. */
int64_t fy_access_tag(const fy_access_t *access)
{
    return FY_TAG_ACCESSES - 2 * (int64_t)access->comm->windows->tags++ -
           (access->desc.opcode == FY_RMA_GET);
}

void fy_rma_op_plan(fy_plan_t *plan, const fy_rma_desc_t *desc, const fy_route_t *table, int peer,
                    int64_t tag)
{
    fy_plan_init(plan, true, NULL, 0, peer, tag, true);
    plan->route = table;
    plan->has_key = true;
    memcpy(plan->key, desc, sizeof *desc);
}

static void hold(fy_op_t *op)
{
    fy_shared_t *shared = fy_rma_op_state(op)->held = fy_rma_desc_of(op)->shared;
    if (shared)
        shared->holders++;
}

void fy_rma_op_start(fy_op_t *op)
{
    op->state = FY_OP_MATCHED;
    op->length = fy_rma_desc_of(op)->bytes;
    hold(op);
}

ferry_status_t fy_rma_op_create(ferry_comm_t *comm, const fy_rma_desc_t *desc,
                                const fy_route_t *table, int peer, fy_op_t **op)
{
    fy_plan_t plan;
    ferry_status_t status = fy_comm_check(comm);
    if (status == FERRY_OK && comm->closing)
        return fy_fail(FERRY_ERR_ABORTED, "the communicator is being destroyed");
    if (status == FERRY_OK)
        status = fy_op_reserve(comm->requests, 1);
    if (status != FERRY_OK)
        return status;
    fy_rma_op_plan(&plan, desc, table, peer, FERRY_ANY_TAG);
    *op = fy_op_create(comm, &plan);
    fy_rma_op_start(*op);
    return FERRY_OK;
}

void fy_rma_op_abort(fy_op_t *op)
{
    fy_list_remove(&fy_rma_op_state(op)->node);
    op->peer = fy_rma_desc_of(op)->peer;
}

void fy_rma_op_end(fy_op_t *op, ferry_status_t status, const char *why)
{
    fy_rma_op_abort(op);
    fy_op_end(op, status, why);
}

void fy_rma_op_release(fy_op_t *op)
{
    fy_shared_drop(fy_rma_op_state(op)->held);
    fy_rma_op_state(op)->held = NULL;
}

void fy_rma_op_name(const fy_plan_t *plan, fy_text_t *text)
{
    static const char *const names[] = {[FY_RMA_PUT] = "the put to",
                                        [FY_RMA_GET] = "the get from",
                                        [FY_RMA_WAIT] = "the wait for a signal from",
                                        [FY_RMA_REVOKE] = "the revocation of a grant to"};
    const fy_rma_desc_t *desc = (const fy_rma_desc_t *)(const void *)plan->key;
    fy_text_add(text, "%s rank %d", names[desc->opcode], desc->peer);
    if (desc->opcode <= FY_RMA_GET)
        fy_text_add(text, " (%zu bytes)", desc->bytes);
}

ferry_status_t fy_access_conclude_may_unlock(const fy_access_t *access, fy_op_t *op)
{
    if (access->form == FY_POST_HOST_WAITS) {
        fy_op_add_wait(op, FY_HOST_WAITS | FY_WITH_DEADLINE | FY_UNTIL_ENDED);
        return fy_op_wait_may_unlock(op, NULL);
    }
    if (access->request)
        access->request->id = op->id;
    else
        fy_op_detach(op);
    return FERRY_OK;
}

/* A template is never started. The wait for the chief one serves for the other's replays too. */
static void settle(fy_op_t *op, bool is_chief)
{
    if (op->capture && op->route && op->route->name)
        hold(op);
    if (is_chief)
        return;
    op->waits |= op->capture ? FY_STREAM_WAITS | FY_CONTAINED : 0;
    op->owner = FY_OWNED_BY_NOBODY;
    fy_op_collect(op);
}

ferry_status_t fy_access_post_unlocked(const fy_access_t *access, fy_plan_t *plans, size_t count,
                                       size_t chief)
{
    ferry_comm_t *comm = access->comm;
    ferry_request_t requests[2];
    bool stream_waits = access->form == FY_POST_STREAM_WAITS;
    if (stream_waits && !access->desc.shared && !fy_jobs_need_hurry())
        return fy_post_unlocked(comm, plans, 1, access->stream, access->form, requests, NULL);
    ferry_status_t status =
        fy_post_unlocked(comm, plans, count, access->stream, FY_POST_ONLY, requests, NULL);
    if (status != FERRY_OK)
        return status;
    fy_lock(comm->core);
    for (size_t i = 0; i < count; i++)
        settle(fy_request_op(comm, requests[i]), i == chief);
    if (stream_waits) {
        fy_unlock(comm->core);
        status = fy_enqueue_wait_unlocked(comm, &requests[chief], 1, access->stream);
        fy_lock(comm->core);
        fy_handles_detach(comm, &requests[chief], 1);
    } else {
        status = fy_access_conclude_may_unlock(access, fy_request_op(comm, requests[chief]));
    }
    fy_core_leave(comm->core);
    return status;
}
