/* The public calls that look at messages that no receive has matched, and set them aside. */
#include "comm/api/check.h"
#include "comm/engine/progress.h"
#include "comm/request/claim.h"
#include "comm/request/message.h"
#include "comm/request/report.h"
#include "comm/request/route.h"

typedef struct {
    ferry_comm_t *comm;
    int peer;
    int64_t tag;
} probing_t;

static bool has_answer(void *argument)
{
    const probing_t *probing = argument;
    const ferry_comm_t *comm = probing->comm;
    const char *why;
    return comm->status != FERRY_OK || fy_unexpected_find(comm, probing->peer, probing->tag) ||
           fy_member_status(comm, probing->peer, &why) != FERRY_OK;
}

static ferry_status_t probe(ferry_comm_t *comm, int peer, int64_t tag, int64_t timeout_ms,
                            ferry_message_t *found)
{
    probing_t probing = {comm, peer, tag};
    if (peer >= 0) {
        fy_member_contact(comm, peer);
        comm->members[peer].link->watched = true;
    } else {
        fy_members_contact(comm);
    }
    fy_comm_count_wildcard(comm, peer == FERRY_ANY_PEER);
    bool answered = fy_progress_until_may_unlock(fy_engine_of(comm), has_answer, &probing,
                                                 fy_deadline_in(timeout_ms));
    fy_comm_count_wildcard(comm, -(peer == FERRY_ANY_PEER));
    if (!answered || comm->status != FERRY_OK)
        return answered ? fy_comm_check(comm) : FERRY_PENDING;

    const fy_message_t *message = fy_unexpected_find(comm, peer, tag);
    if (!message) {
        const char *why;
        ferry_status_t status = fy_member_status(comm, peer, &why);
        return fy_report_refusal(&(fy_plan_t){.peer = peer, .tag = tag}, status, why);
    }
    *found = (ferry_message_t){
        .peer = message->peer,
        .tag = message->tag,
        .bytes = message->bytes,
        .route = fy_route_name(message->route),
    };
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
            status = fy_claim_create(comm, &message, claim);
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

ferry_status_t ferry_discard(ferry_comm_t *comm, ferry_claim_t claim)
{
    ferry_status_t status = fy_check_comm(comm);
    if (status != FERRY_OK || !claim.id)
        return status;
    fy_op_t *holder;
    fy_call_enter(comm, __func__);
    status = fy_claim_find(comm, claim.id, &holder);
    if (status == FERRY_OK)
        fy_claim_drop(holder, FY_FRAME_FIN);
    return fy_call_leave(comm, status);
}
