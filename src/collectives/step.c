/* The transfers of a collective, and the signature check that precedes them. */
#include "collectives/call.h"

#include <stdlib.h>

static bool grow(fy_call_t *call)
{
    size_t capacity = FY_MAX(2 * call->capacity, (size_t)FY_RADIX);
    fy_plan_t *plans = realloc(call->plans, capacity * sizeof *plans);
    call->plans = plans ? plans : call->plans;
    ferry_request_t *requests = realloc(call->requests, capacity * sizeof *requests);
    call->requests = requests ? requests : call->requests;
    if (plans && requests)
        call->capacity = capacity;
    else
        call->status = fy_fail_memory("the transfers of a collective");
    return plans && requests;
}

static void plan(fy_call_t *call, bool sends, const void *buffer, size_t bytes, int peer,
                 int64_t tag)
{
    if (call->status == FERRY_OK && (call->planned < call->capacity || grow(call)))
        fy_plan_init(&call->plans[call->planned++], sends, buffer, bytes, peer, tag, true);
}

void fy_step_send(fy_call_t *call, const void *from, size_t bytes, int peer)
{
    plan(call, true, from, bytes, peer, FY_TAG_COLLECTIVE);
}

void fy_step_recv(fy_call_t *call, void *to, size_t bytes, int peer)
{
    plan(call, false, to, bytes, peer, FY_TAG_COLLECTIVE);
}

void fy_step_run(fy_call_t *call)
{
    if (call->status == FERRY_OK && call->planned)
        call->status =
            fy_batch_run(call->comm, call->plans, call->requests, call->planned, call->stream);
    call->planned = 0;
}

/* ---- The signature check ---- */

static int64_t signature_of(const fy_call_t *call)
{
    fy_signature_t signature = {
        .collective = call->collective,
        .type = call->type,
        .reduction = call->factor.applies ? (unsigned)FY_PREMUL_SUM : call->reduction,
        .root = call->root,
        .count = call->bytes / ferry_type_size(call->type),
    };
    return FY_TAG_SIGNATURES - fy_signature_encode(signature, call->size);
}

/* Each step vouches for FY_RADIX times as many ranks as the last. The messages are empty: the
 * receive fails if the tag differs, with no help from this thread. */
void fy_signature_check(fy_call_t *call)
{
    int64_t tag = signature_of(call);
    for (int64_t reach = 1; reach < call->size; reach *= FY_RADIX) {
        fy_step_run(call);
        for (int64_t far = reach; far < FY_MIN(reach * FY_RADIX, call->size); far += reach) {
            plan(call, true, NULL, 0, fy_rank_after(call, -far), tag);
            plan(call, false, NULL, 0, fy_rank_after(call, far), tag);
        }
    }
}
