#include "comm/request/start.h"

#include "comm/request/claim.h"
#include "comm/request/match.h"
#include "comm/request/message.h"
#include "comm/request/op_state.h"
#include "comm/request/route.h"

void fy_op_start(fy_op_t *op)
{
    ferry_comm_t *comm = op->comm;
    op->state = FY_OP_UNMATCHED;
    if (op->peer >= 0) {
        fy_member_contact(comm, op->peer);
        fy_op_set_link(op, comm->members[op->peer].link);
    }
    if (op->plan.claim) {
        fy_claim_redeem(op);
    } else if (!op->plan.sends) {
        fy_match_post(op);
    } else if (comm->members[op->peer].status == FERRY_OK) {
        op->reported = fy_route_name(op->route);
        op->route->start_send(op);
    } else {
        fy_op_end(op, comm->members[op->peer].status, comm->members[op->peer].why);
    }
}

static bool is_wildcard(const fy_op_t *op)
{
    return op->peer == FERRY_ANY_PEER || op->tag == FERRY_ANY_TAG;
}

static uint64_t key_of(int peer, bool sends)
{
    return 2 * (uint64_t)peer + sends;
}

/* Wildcards share one key, which every receive looks up. */
static void contest(fy_op_t *op)
{
    fy_table_add(&op->comm->contested, &op->graph.contested,
                 key_of(is_wildcard(op) ? FERRY_ANY_PEER : op->peer, op->plan.sends),
                 fy_tag_key(is_wildcard(op) ? FERRY_ANY_TAG : op->tag));
}

static bool is_contested(const fy_op_t *op)
{
    const fy_table_t *contested = &op->comm->contested;
    return is_wildcard(op) ||
           fy_table_find(contested, key_of(op->peer, op->plan.sends), fy_tag_key(op->tag)) ||
           (!op->plan.sends &&
            fy_table_find(contested, key_of(FERRY_ANY_PEER, false), fy_tag_key(FERRY_ANY_TAG)));
}

void fy_op_start_or_defer(fy_op_t *op)
{
    if (!op->comm->contested.count || op->ready || op->plan.claim || !is_contested(op)) {
        fy_op_start(op);
        return;
    }
    op->state = FY_OP_DEFERRED;
    contest(op);
    fy_list_append(&op->comm->deferred, &op->graph.deferred_node);
}

/* Flags can be seen out of order, and a post may have several, so this goes by the calls' order. */
void fy_op_resume(fy_op_t *ready)
{
    ferry_comm_t *comm = ready->comm;
    FY_EACH (node, &comm->deferred) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, graph.deferred_node);
        if (op->match.order > ready->match.order || comm->status != FERRY_OK)
            return;
        if (op->stream.key != ready->stream.key)
            continue;
        fy_list_remove(node);
        fy_table_remove(&comm->contested, &op->graph.contested);
        fy_op_schedule(op);
        fy_op_start(op);
    }
}

void fy_op_capture(fy_op_t *op, fy_capture_t *capture)
{
    op->state = FY_OP_TEMPLATE;
    op->capture = capture;
    if (op->peer >= 0) {
        fy_member_contact(op->comm, op->peer);
        op->link = op->comm->members[op->peer].link;
    }
    fy_list_remove(&op->node);
    fy_list_append(&capture->ops, &op->node);
    contest(op);
}
