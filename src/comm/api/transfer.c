/* The public calls that start transfers. */
#include "comm/api/check.h"
#include "comm/engine/batch.h"
#include "comm/engine/enqueue.h"
#include "comm/engine/jobs.h"
#include "comm/engine/post.h"
#include "comm/memory/shape.h"
#include "comm/request/claim.h"
#include "comm/request/handle.h"
#include "runtime/backends.h"

#include <stdlib.h>

enum {
    LARGEST_OP = 4096,
    FEW_OPS = 4 /* need no memory from malloc */
};

typedef struct {
    const char *name;
    bool sends, exact;
    fy_form_t form;
    ferry_request_t *request;
    ferry_message_t *got;
} call_t;

static ferry_status_t transfer(ferry_comm_t *comm, const void *buffer, size_t bytes, int peer,
                               int64_t tag, ferry_stream_t stream, const call_t *call)
{
    fy_plan_t plan;
    ferry_request_t request;
    ferry_status_t status = fy_check_address(comm, peer, tag, !call->sends);
    if (status != FERRY_OK)
        return status;
    if (call->got)
        *call->got = (ferry_message_t){.peer = peer, .tag = tag};
    fy_plan_init(&plan, call->sends, buffer, bytes, peer, tag, call->exact);
    fy_trace_push(call->name);
    if (call->form == FY_POST_STREAM_WAITS && stream.kind != FERRY_STREAM_NONE &&
        fy_jobs_need_hurry())
        status = fy_enqueue_past_jobs_unlocked(comm, &plan, &request, 1, stream);
    else
        status = fy_post_unlocked(comm, &plan, 1, stream, call->form,
                                  call->request ? &request : NULL, call->got);
    fy_trace_pop();
    if (call->got)
        call->got->status = status;
    if (call->request && status == FERRY_OK)
        *call->request = request;
    return status;
}

ferry_status_t ferry_send(ferry_comm_t *comm, const void *buffer, size_t bytes, int peer,
                          int64_t tag, ferry_stream_t stream)
{
    call_t call = {__func__, .sends = true, .form = FY_POST_HOST_WAITS};
    return transfer(comm, buffer, bytes, peer, tag, stream, &call);
}

ferry_status_t ferry_recv(ferry_comm_t *comm, void *buffer, size_t capacity, int peer, int64_t tag,
                          ferry_stream_t stream, ferry_message_t *got)
{
    call_t call = {__func__, .form = FY_POST_HOST_WAITS, .got = got};
    return transfer(comm, buffer, capacity, peer, tag, stream, &call);
}

ferry_status_t ferry_enqueue_send(ferry_comm_t *comm, const void *buffer, size_t bytes, int peer,
                                  int64_t tag, ferry_stream_t stream)
{
    call_t call = {__func__, .sends = true, .form = FY_POST_STREAM_WAITS};
    return transfer(comm, buffer, bytes, peer, tag, stream, &call);
}

ferry_status_t ferry_enqueue_recv(ferry_comm_t *comm, void *buffer, size_t bytes, int peer,
                                  int64_t tag, ferry_stream_t stream)
{
    call_t call = {__func__, .exact = true, .form = FY_POST_STREAM_WAITS};
    return transfer(comm, buffer, bytes, peer, tag, stream, &call);
}

ferry_status_t ferry_isend(ferry_comm_t *comm, const void *buffer, size_t bytes, int peer,
                           int64_t tag, ferry_stream_t stream, ferry_request_t *request)
{
    call_t call = {__func__, .sends = true, .form = FY_POST_ONLY, .request = request};
    return transfer(comm, buffer, bytes, peer, tag, stream, &call);
}

ferry_status_t ferry_irecv(ferry_comm_t *comm, void *buffer, size_t capacity, int peer, int64_t tag,
                           ferry_stream_t stream, ferry_request_t *request)
{
    call_t call = {__func__, .exact = !request, .form = FY_POST_ONLY, .request = request};
    return transfer(comm, buffer, capacity, peer, tag, stream, &call);
}

_Static_assert(sizeof(ferry_op_t) == offsetof(ferry_op_t, claim) + sizeof(ferry_claim_t),
               "programs that were built before a field was added pass the size up to `claim`");

/* Gives the plan the peer and the tag of the claimed message. */
static ferry_status_t read_claim(ferry_comm_t *comm, ferry_claim_t claim, fy_plan_t *plan)
{
    if (plan->sends)
        return fy_fail(FERRY_ERR_INVALID, "claim is set, but kind is FERRY_OP_SEND");
    fy_op_t *holder;
    fy_lock(comm->core);
    ferry_status_t status = fy_claim_find(comm, claim.id, &holder);
    if (status == FERRY_OK) {
        plan->claim = claim.id;
        plan->peer = holder->peer;
        plan->tag = holder->tag;
    }
    fy_unlock(comm->core);
    return status;
}

static ferry_status_t read_op(ferry_comm_t *comm, const ferry_op_t *op, size_t stride,
                              const call_t *call, fy_plan_t *plan)
{
    if (op->struct_size != stride)
        return fy_fail(FERRY_ERR_INVALID, "struct_size differs from that of ops[0]");
    if (op->kind != FERRY_OP_SEND && op->kind != FERRY_OP_RECV)
        return fy_fail(FERRY_ERR_INVALID, "kind %d is neither FERRY_OP_SEND nor FERRY_OP_RECV",
                       (int)op->kind);
    if (op->flags & ~(uint32_t)(FERRY_OP_EXACT | FERRY_OP_BUFFERED))
        return fy_fail(FERRY_ERR_INVALID, "flags 0x%x are not all known", op->flags);
    if (op->reserved32)
        return fy_fail(FERRY_ERR_INVALID, "reserved32 is not zero");
    if (fy_sets_unknown_field(op, sizeof *op, stride))
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "it sets a field that this version of Ferry does not have");
    bool sends = op->kind == FERRY_OP_SEND;
    fy_plan_init(plan, sends, op->buffer, op->bytes, op->peer, op->tag,
                 !call->request || (op->flags & FERRY_OP_EXACT));
    plan->buffered = op->flags & FERRY_OP_BUFFERED;
    if (plan->buffered && !sends)
        return fy_fail(FERRY_ERR_INVALID, "FERRY_OP_BUFFERED is set, but kind is FERRY_OP_RECV");
    if (plan->buffered && call->form != FY_POST_ONLY)
        return fy_fail(FERRY_ERR_INVALID, "FERRY_OP_BUFFERED is set, which only ferry_post takes");
    ferry_status_t status = op->claim.id ? read_claim(comm, op->claim, plan)
                                         : fy_check_address(comm, op->peer, op->tag, !sends);
    return status == FERRY_OK ? fy_shape_read(op, &plan->buffer) : status;
}

static ferry_status_t check_batch(const ferry_comm_t *comm, const ferry_op_t *ops, size_t count)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (count > FERRY_POST_MAX)
        return fy_fail(FERRY_ERR_INVALID, "count %zu is more than FERRY_POST_MAX (%d)", count,
                       FERRY_POST_MAX);
    if (count && !ops)
        return fy_fail(FERRY_ERR_INVALID, "ops is NULL, with a count of %zu", count);
    if (count && (ops->struct_size < sizeof *ops || ops->struct_size > LARGEST_OP ||
                  ops->struct_size % _Alignof(ferry_op_t)))
        return fy_fail(FERRY_ERR_INVALID, "ops[0].struct_size is %zu, not sizeof(ferry_op_t)",
                       ops->struct_size);
    return FERRY_OK;
}

/* A thread that waits gets every buffer back, and the outcome instead of the next flush. */
static ferry_status_t post_and_wait(ferry_comm_t *comm, fy_plan_t *plans, ferry_request_t *requests,
                                    size_t count, ferry_stream_t stream)
{
    if (stream.kind != FERRY_STREAM_NONE)
        return fy_jobs_need_hurry()
                   ? fy_enqueue_past_jobs_unlocked(comm, plans, requests, count, stream)
                   : fy_batch_run(comm, plans, requests, count, stream);
    comm->callers++;
    ferry_status_t status =
        fy_post_unlocked(comm, plans, count, stream, FY_POST_ONLY, requests, NULL);
    if (status == FERRY_OK) {
        status = fy_enqueue_wait_unlocked(comm, requests, count, stream);
        fy_lock(comm->core);
        for (size_t i = 0; i < count; i++)
            fy_op_retire(fy_request_op(comm, requests[i]), NULL, false);
        fy_core_leave(comm->core);
    }
    comm->callers--;
    return status;
}

static ferry_status_t batch(ferry_comm_t *comm, const ferry_op_t *ops, size_t count,
                            ferry_stream_t stream, const call_t *call)
{
    ferry_status_t status = check_batch(comm, ops, count);
    if (status != FERRY_OK || !count)
        return status;
    /* A wait needs handles too. In memory from malloc they lie behind the plans. */
    struct {
        fy_plan_t plans[FEW_OPS];
        ferry_request_t requests[FEW_OPS];
    } few;
    fy_plan_t *plans =
        count <= FEW_OPS ? few.plans : malloc(count * (sizeof *plans + sizeof(ferry_request_t)));
    if (!plans)
        return fy_fail_memory("a batch");
    for (size_t i = 0; status == FERRY_OK && i < count; i++) {
        const void *op = (const char *)ops + i * ops->struct_size;
        status = read_op(comm, op, ops->struct_size, call, &plans[i]);
        if (status != FERRY_OK)
            fy_set_error("ops[%zu]: %s", i, ferry_last_error());
    }
    if (status == FERRY_OK) {
        fy_trace_push(call->name);
        status = call->form == FY_POST_ONLY
                     ? fy_post_unlocked(comm, plans, count, stream, call->form, call->request, NULL)
                     : post_and_wait(comm, plans,
                                     count <= FEW_OPS ? few.requests : (void *)(plans + count),
                                     count, stream);
        fy_trace_pop();
    }
    if (count > FEW_OPS)
        free(plans);
    return status;
}

ferry_status_t ferry_post(ferry_comm_t *comm, const ferry_op_t *ops, size_t count,
                          ferry_stream_t stream, ferry_request_t *requests)
{
    call_t call = {__func__, .form = FY_POST_ONLY, .request = requests};
    return batch(comm, ops, count, stream, &call);
}

ferry_status_t ferry_enqueue_batch(ferry_comm_t *comm, const ferry_op_t *ops, size_t count,
                                   ferry_stream_t stream)
{
    call_t call = {__func__, .form = FY_POST_BATCH};
    return batch(comm, ops, count, stream, &call);
}
