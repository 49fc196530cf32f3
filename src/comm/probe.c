/* Looks at messages that no receive has matched, and sets them aside. */
#include "comm/probe.h"

#include "comm/comm.h"
#include "comm/match.h"
#include "comm/report.h"
#include "comm/wait.h"

typedef struct {
    ferry_comm_t *comm;
    int peer;
    int64_t tag;
    uint64_t changes;
} probing_t;

static bool has_answer(void *argument)
{
    probing_t *probing = argument;
    const ferry_comm_t *comm = probing->comm;
    const char *why;
    if (probing->changes == comm->engine->changes)
        return false;
    probing->changes = comm->engine->changes;
    return comm->status != FERRY_OK || fy_match_peek(comm, probing->peer, probing->tag) ||
           fy_member_status(comm, probing->peer, &why) != FERRY_OK;
}

static ferry_status_t probe(ferry_comm_t *comm, int peer, int64_t tag, int64_t timeout_ms,
                            ferry_message_t *found)
{
    probing_t probing = {comm, peer, tag, comm->engine->changes - 1};
    if (peer >= 0) {
        fy_member_contact(comm, peer);
        comm->members[peer].link->watched = true;
    } else {
        fy_members_contact(comm);
    }
    fy_comm_count_wildcard(comm, peer == FERRY_ANY_PEER);
    bool answered =
        fy_progress_until(comm->engine, has_answer, &probing, fy_deadline_in(timeout_ms));
    fy_comm_count_wildcard(comm, -(peer == FERRY_ANY_PEER));
    if (!answered || comm->status != FERRY_OK)
        return answered ? fy_comm_check(comm) : FERRY_PENDING;

    const fy_message_t *message = fy_match_peek(comm, peer, tag);
    if (!message) {
        const char *why;
        ferry_status_t status = fy_member_status(comm, peer, &why);
        return fy_report_refusal(&(fy_plan_t){.peer = peer, .tag = tag}, status, why);
    }
    *found = (ferry_message_t){
        .peer = message->peer,
        .tag = message->tag,
        .bytes = message->bytes,
        .route = message->route,
    };
    return FERRY_OK;
}

static ferry_status_t set_aside(ferry_comm_t *comm, const ferry_message_t *message,
                                ferry_claim_t *claim)
{
    if (comm->closing)
        return fy_fail(FERRY_ERR_ABORTED, "the communicator is being destroyed");
    ferry_status_t status = fy_op_reserve(comm->engine, 1);
    if (status != FERRY_OK)
        return status;
    fy_op_t *holder = fy_op_create(
        comm, &(fy_plan_t){.bytes = message->bytes, .tag = message->tag, .peer = message->peer});
    holder->owner = FY_OWNED_BY_CLAIM;
    fy_match_post(holder);
    claim->id = holder->id;
    return FERRY_OK;
}

static ferry_status_t look(const char *name, ferry_comm_t *comm, int peer, int64_t tag,
                           int64_t timeout_ms, ferry_claim_t *claim, ferry_message_t *found)
{
    ferry_message_t message = {.peer = peer, .tag = tag};
    ferry_status_t status = fy_check_address(comm, peer, tag, true);
    if (status == FERRY_OK)
        status = fy_check_timeout(comm, timeout_ms);
    if (status == FERRY_OK && peer != FERRY_NO_PEER) {
        fy_call_enter(comm, name);
        status = probe(comm, peer, tag, timeout_ms, &message);
        if (status == FERRY_OK && claim)
            status = set_aside(comm, &message, claim);
        fy_progress_settle(comm->engine);
        fy_call_leave(comm, status);
    } else if (status == FERRY_OK && claim) {
        claim->id = 0;
    }
    if (status == FERRY_OK && found)
        *found = message;
    return status;
}

ferry_status_t ferry_probe(ferry_comm_t *comm, int peer, int64_t tag, int64_t timeout_ms,
                           ferry_message_t *found)
{
    return look(__func__, comm, peer, tag, timeout_ms, NULL, found);
}

ferry_status_t ferry_claim(ferry_comm_t *comm, int peer, int64_t tag, int64_t timeout_ms,
                           ferry_claim_t *claim, ferry_message_t *found)
{
    if (!claim)
        return fy_fail(FERRY_ERR_INVALID, "claim is NULL");
    return look(__func__, comm, peer, tag, timeout_ms, claim, found);
}

static fy_op_t *holder_of(const ferry_comm_t *comm, uint64_t claim)
{
    fy_op_t *op = fy_op_find(comm->engine, claim);
    return op && op->comm == comm && op->owner == FY_OWNED_BY_CLAIM ? op : NULL;
}

static ferry_status_t stale(void)
{
    return fy_fail(
        FERRY_ERR_INVALID,
        "claim is stale: it has been posted or discarded, or belongs to another communicator");
}

ferry_status_t fy_claim_read(ferry_comm_t *comm, ferry_claim_t claim, fy_plan_t *plan)
{
    if (plan->sends)
        return fy_fail(FERRY_ERR_INVALID, "claim is set, but kind is FERRY_OP_SEND");
    fy_lock(comm->engine);
    const fy_op_t *holder = holder_of(comm, claim.id);
    if (holder) {
        plan->claim = claim.id;
        plan->peer = holder->peer;
        plan->tag = holder->tag;
    }
    fy_unlock(comm->engine);
    return holder ? FERRY_OK : stale();
}

ferry_status_t fy_claims_check(ferry_comm_t *comm, const fy_plan_t *plans, size_t count)
{
    ferry_status_t status = FERRY_OK;
    size_t checked = 0;
    for (; status == FERRY_OK && checked < count; checked++) {
        fy_op_t *holder = holder_of(comm, plans[checked].claim);
        if (holder && !holder->listed)
            holder->listed = true;
        else if (plans[checked].claim)
            status = stale();
    }
    while (checked-- > 0) {
        fy_op_t *holder = holder_of(comm, plans[checked].claim);
        if (holder)
            holder->listed = false;
    }
    return status;
}

static void use_up(fy_op_t *holder)
{
    holder->owner = FY_OWNED_BY_NOBODY;
    if (holder->status == FERRY_PENDING)
        fy_op_end(holder, FERRY_ERR_CANCELED, NULL);
    else
        fy_op_collect(holder);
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
    const fy_message_t *message = holder->message;
    if (message && !fy_message_is_here(message))
        fy_link_send(holder->link, &(fy_frame_t){.type = (uint8_t)answer, .id = message->id}, NULL,
                     0, 0);
    use_up(holder);
}

ferry_status_t ferry_discard(ferry_comm_t *comm, ferry_claim_t claim)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    fy_call_enter(comm, __func__);
    fy_op_t *holder = holder_of(comm, claim.id);
    if (holder)
        fy_claim_drop(holder, FY_DONE);
    return fy_call_leave(comm, holder || !claim.id ? FERRY_OK : stale());
}
