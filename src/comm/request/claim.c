#include "comm/request/claim.h"

#include "comm/request/match.h"
#include "comm/request/op_pool.h"
#include "comm/request/op_state.h"

ferry_status_t fy_claim_create(ferry_comm_t *comm, const ferry_message_t *message,
                               ferry_claim_t *claim)
{
    if (comm->closing)
        return fy_fail(FERRY_ERR_ABORTED, "the communicator is being destroyed");
    ferry_status_t status = fy_op_reserve(comm->requests, 1);
    if (status != FERRY_OK)
        return status;
    fy_plan_t plan;
    fy_plan_init(&plan, false, NULL, message->bytes, message->peer, message->tag, false);
    fy_op_t *holder = fy_op_create(comm, &plan);
    holder->owner = FY_OWNED_BY_CLAIM;
    fy_match_post(holder);
    claim->id = holder->id;
    return FERRY_OK;
}

static fy_op_t *holder_of(const ferry_comm_t *comm, uint64_t claim)
{
    fy_op_t *op = fy_op_find(comm->requests, claim);
    return op && op->comm == comm && op->owner == FY_OWNED_BY_CLAIM ? op : NULL;
}

ferry_status_t fy_claim_find(const ferry_comm_t *comm, uint64_t claim, fy_op_t **holder)
{
    *holder = holder_of(comm, claim);
    if (*holder && !(*holder)->marked)
        return FERRY_OK;
    return fy_fail(
        FERRY_ERR_INVALID,
        "claim is stale: it has been posted or discarded, or belongs to another communicator");
}

ferry_status_t fy_claims_check(ferry_comm_t *comm, const fy_plan_t *plans, size_t count)
{
    ferry_status_t status = FERRY_OK;
    size_t checked = 0;
    fy_op_t *holder;
    for (; status == FERRY_OK && checked < count; checked++) {
        if (plans[checked].claim &&
            (status = fy_claim_find(comm, plans[checked].claim, &holder)) == FERRY_OK)
            holder->marked = true;
    }
    while (checked-- > 0) {
        if ((holder = holder_of(comm, plans[checked].claim)))
            holder->marked = false;
    }
    return status;
}

static void use_up(fy_op_t *holder)
{
    holder->owner = FY_OWNED_BY_NOBODY;
    if (fy_op_ended(holder))
        fy_op_collect(holder);
    else
        fy_op_end(holder, FERRY_ERR_CANCELED, NULL);
}

void fy_claim_redeem(fy_op_t *op)
{
    fy_op_t *holder = holder_of(op->comm, op->plan.claim);
    if (holder->message)
        fy_match_bind(op, holder->message);
    else /* its sender has been lost since */
        fy_op_end(op, holder->status, holder->why);
    holder->message = NULL;
    use_up(holder);
}

void fy_claim_drop(fy_op_t *holder, fy_frame_type_t answer)
{
    if (holder->message && !holder->message->arrived)
        fy_message_answer(holder->message, answer, FERRY_ROUTE_AUTO);
    use_up(holder);
}
