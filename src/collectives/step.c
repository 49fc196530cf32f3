/* The transfers of a collective, and the signature check that precedes them. */
#include "collectives/call.h"

#include <stdlib.h>
#include <string.h>

void fy_steps_open(fy_call_t *call, fy_step_room_t *room)
{
    call->plans = room->plans;
    call->requests = room->requests;
    call->capacity = FY_USUAL_TRANSFERS;
}

void fy_steps_close(fy_call_t *call)
{
    if (call->capacity > FY_USUAL_TRANSFERS)
        free(call->plans);
    call->plans = NULL;
    call->requests = NULL;
}

/* The requests lie behind the plans. */
static bool grow(fy_call_t *call)
{
    size_t capacity = 2 * call->capacity;
    fy_plan_t *plans = malloc(capacity * (sizeof *plans + sizeof *call->requests));
    if (!plans) {
        call->status = fy_fail_memory("the transfers of a collective");
        return false;
    }
    memcpy(plans, call->plans, call->planned * sizeof *plans);
    fy_steps_close(call);
    call->plans = plans;
    call->requests = (ferry_request_t *)(void *)(plans + capacity);
    call->capacity = capacity;
    return true;
}

static void plan(fy_call_t *call, bool sends, const void *buffer, size_t bytes, int peer)
{
    if (call->status == FERRY_OK && (call->planned < call->capacity || grow(call)))
        fy_batch_plan(&call->plans[call->planned++], sends, buffer, bytes, peer, call->tag);
}

void fy_step_send(fy_call_t *call, const void *from, size_t bytes, int peer)
{
    plan(call, true, from, bytes, peer);
}

void fy_step_recv(fy_call_t *call, void *to, size_t bytes, int peer)
{
    plan(call, false, to, bytes, peer);
}

/* Any message bears the signature, so an empty one is needed only where the step has no other. */
static void plan_signature(fy_call_t *call, bool sends, int peer)
{
    for (size_t i = 0; i < call->planned; i++) {
        if (call->plans[i].sends == sends && call->plans[i].peer == peer)
            return;
    }
    plan(call, sends, NULL, 0, peer);
}

static void plan_signatures(fy_call_t *call)
{
    int64_t reach = call->vouches_for;
    for (int64_t far = reach; far < FY_MIN(reach * FY_RADIX, call->size); far += reach) {
        plan_signature(call, true, fy_rank_after(call, -far));
        plan_signature(call, false, fy_rank_after(call, far));
    }
}

void fy_step_run(fy_call_t *call)
{
    plan_signatures(call);
    if (call->status == FERRY_OK && call->planned)
        call->status = call->run_batch ? call->run_batch(call)
                                       : fy_batch_run(call->comm, call->plans, call->requests,
                                                      call->planned, call->stream);
    call->planned = 0;
    call->vouches_for = 0;
}

bool fy_step_may_join(const fy_call_t *call)
{
    return call->status == FERRY_OK && call->device && call->stream.kind != FERRY_STREAM_NONE &&
           !call->run_batch && call->comm->hosts.count == 1;
}

bool fy_step_run_joint(fy_call_t *call, fy_epilogue_t epilogue)
{
    fy_plan_t *plans = call->plans;
    if (!fy_step_may_join(call))
        return false;
    for (; epilogue.joint < call->planned && !plans[epilogue.joint].sends; epilogue.joint++) {
        if (!plans[epilogue.joint].buffer.bytes)
            return false;
    }
    plan_signatures(call);
    if (!epilogue.joint || call->status != FERRY_OK)
        return false;
    ferry_status_t status = fy_batch_run_joint(call->comm, call->plans, call->requests,
                                               call->planned, call->stream, &epilogue);
    if (status == FERRY_PENDING)
        return false;
    call->status = status;
    call->planned = 0;
    call->vouches_for = 0;
    return true;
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

/* Each step vouches for FY_RADIX times as many ranks as the last. A receive fails if the tag
 * differs, with no help from this thread. */
void fy_signature_check(fy_call_t *call)
{
    call->tag = signature_of(call);
    for (int64_t reach = 1; reach < call->size; reach *= FY_RADIX) {
        fy_step_run(call);
        call->vouches_for = reach;
    }
}
