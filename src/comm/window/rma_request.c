#include "comm/window/rma_request.h"

#include "comm/memory/shape.h"
#include "comm/request/op_pool.h"
#include "comm/request/op_state.h"
#include "comm/request/timer.h"

#include <stdlib.h>

/* The RMA request follows it in memory. */
static fy_rma_request_t *request_of(fy_shared_t *shared)
{
    return (fy_rma_request_t *)(void *)(shared + 1);
}

static void free_request(fy_shared_t *shared)
{
    free(shared);
}

/* The message was made just before, in a replay too, unless it has ended already. */
static void start(fy_op_t *op)
{
    fy_list_t *before = op->node.prev;
    fy_rma_op_start(op);
    if (before != &op->comm->ops && FY_OWNER(before, fy_op_t, node)->tag == op->tag)
        fy_rma_op_state(op)->companion = FY_OWNER(before, fy_op_t, node)->id;
}

/* The buffer is back only when the message has ended too. */
static void end_after_message(fy_op_t *op)
{
    const fy_op_t *send = fy_op_find(op->requests, fy_rma_op_state(op)->companion);
    if (send && !fy_op_ended(send))
        fy_op_sleep(op, FY_DELAY_GRACE, 1);
    else
        fy_rma_op_end(op, op->status, op->own_why);
}

static void advance(fy_op_t *op)
{
    fy_rma_op_state_t *state = fy_rma_op_state(op);
    if (state->answered) {
        end_after_message(op);
        return;
    }
    if (!op->ready || state->sent)
        return;
    fy_rma_request_t *rma = request_of(state->held);
    rma->op = op->id;
    state->sent = true;
    fy_record_send(op->comm, op->peer, FY_RECORD_REQUEST, rma,
                   sizeof *rma + rma->count * sizeof *rma->ranges);
    if (!rma->puts)
        op->state = FY_OP_DELIVERED;
}

static const char *describe(const fy_op_t *op)
{
    return op->ready ? "the owner has not served it" : "its stream has not reached the post";
}

static const fy_route_t table = {
    .start_send = start,
    .advance = advance,
    .abort = fy_rma_op_abort,
    .release = fy_rma_op_release,
    .describe = describe,
    .name = fy_rma_op_name,
};

static fy_op_t *find_receive(const ferry_comm_t *comm, int owner, int64_t tag)
{
    FY_EACH (node, &comm->ops) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        if (!op->plan.sends && op->tag == tag && op->peer == owner && op->state < FY_OP_MATCHED)
            return op;
    }
    return NULL;
}

void fy_rma_request_take_answer(ferry_comm_t *comm, int owner, const fy_answer_t *answer)
{
    ferry_status_t status = (ferry_status_t)answer->status;
    fy_op_t *op = fy_op_find(comm->requests, answer->op);
    if (op && op->comm == comm && op->route == &table && op->peer == owner &&
        op->state == FY_OP_MATCHED && !fy_rma_op_state(op)->answered) {
        fy_rma_op_state(op)->answered = true;
        op->status = status;
        op->reported = (ferry_route_t)answer->route;
        op->own_why = status == FERRY_OK ? NULL : strdup(answer->why);
        op->peer = comm->rank; /* the owner may say goodbye next */
        fy_op_schedule(op);
    } else if (status != FERRY_OK && (op = find_receive(comm, owner, answer->tag))) {
        fy_op_end_with(op, status, answer->why);
    }
}

ferry_status_t fy_rma_request_unlocked(fy_access_t *access)
{
    fy_rma_desc_t *desc = &access->desc;
    /* Behind the RMA request are the segments of its message. */
    desc->shared = malloc(sizeof(fy_shared_t) + sizeof(fy_rma_request_t) +
                          access->count * (sizeof(ferry_range_t) + sizeof(ferry_segment_t)));
    if (!desc->shared)
        return fy_fail_memory("an access");
    *desc->shared = (fy_shared_t){1, free_request};
    fy_rma_request_t *rma = request_of(desc->shared);
    ferry_segment_t *segments = (ferry_segment_t *)(void *)(rma->ranges + access->count);
    *rma = (fy_rma_request_t){.key = desc->key,
                              .tag = fy_access_tag(access),
                              .puts = desc->opcode == FY_RMA_PUT || !desc->bytes,
                              .signal = desc->amount};
    for (const ferry_block_t *block = access->blocks; block < access->blocks + access->count;
         block++) {
        segments[rma->count] = (ferry_segment_t){block->address, block->bytes};
        rma->ranges[rma->count] = (ferry_range_t){block->offset, block->bytes};
        rma->count += block->bytes != 0;
    }
    fy_plan_t plans[2];
    size_t messages = rma->count != 0;
    ferry_op_t shape = {.segments = segments, .segment_count = rma->count};
    fy_plan_init(plans, rma->puts, NULL, 0, desc->peer, rma->tag, true);
    plans->terms.label = 0;
    ferry_status_t status = fy_shape_read(&shape, &plans->buffer);
    fy_rma_op_plan(&plans[messages], desc, &table, desc->peer, rma->tag);
    if (status == FERRY_OK)
        status = fy_access_post_unlocked(access, plans, messages + 1, rma->puts ? messages : 0);
    fy_shared_drop(desc->shared);
    desc->shared = NULL;
    return status;
}

void fy_rma_request_report(const fy_access_t *access, ferry_status_t status)
{
    fy_op_t *op;
    if (access->comm->status != FERRY_OK ||
        fy_rma_op_create(access->comm, &access->desc, &table, access->desc.peer, &op) != FERRY_OK)
        return;
    fy_op_end_with(op, status, ferry_last_error());
    fy_op_detach(op);
}
