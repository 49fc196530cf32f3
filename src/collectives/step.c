/* The transfers of a collective, and the roll call that precedes them. */
#include "collectives/call.h"
#include "comm/comm.h"
#include "comm/match.h"
#include "comm/post.h"
#include "comm/report.h"
#include "comm/wait.h"

#include <stdlib.h>

enum {
    DATA_TAG = -3
};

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
    plan(call, true, from, bytes, peer, DATA_TAG);
}

void fy_step_recv(fy_call_t *call, void *to, size_t bytes, int peer)
{
    plan(call, false, to, bytes, peer, DATA_TAG);
}

/* ---- Waiting ---- */

typedef struct {
    const fy_call_t *call;
    uint64_t changes;
    const fy_op_t *failed;
} waiting_t;

/* One failure ends the wait, as the other transfers may never match. A size says the most. */
static bool is_decided(void *argument)
{
    waiting_t *waiting = argument;
    const fy_call_t *call = waiting->call;
    bool pending = false;
    if (waiting->changes == call->comm->engine->changes)
        return false;
    waiting->changes = call->comm->engine->changes;
    for (size_t i = 0; i < call->planned; i++) {
        const fy_op_t *op = fy_request_op(call->comm, call->requests[i]);
        if (op->status == FERRY_PENDING)
            pending = true;
        else if (op->status != FERRY_OK &&
                 (!waiting->failed ||
                  (op->status == FERRY_ERR_SIZE && waiting->failed->status != FERRY_ERR_SIZE)))
            waiting->failed = op;
    }
    return waiting->failed || !pending;
}

static ferry_status_t wait_on_host(const fy_call_t *call)
{
    fy_engine_t *engine = call->comm->engine;
    waiting_t waiting = {.call = call, .changes = engine->changes - 1};
    for (size_t i = 0; i < call->planned; i++)
        fy_op_host_waits(fy_request_op(call->comm, call->requests[i]), true);
    fy_progress_until(engine, is_decided, &waiting, FY_NEVER);
    return waiting.failed ? fy_report_error(waiting.failed) : FERRY_OK;
}

void fy_step_run(fy_call_t *call)
{
    ferry_comm_t *comm = call->comm;
    bool host_waits = call->stream.kind == FERRY_STREAM_NONE;
    if (call->status == FERRY_OK && call->planned)
        call->status = fy_post(comm, call->plans, call->planned, call->stream, FY_POST_ONLY,
                               call->requests, NULL);
    if (call->status != FERRY_OK || !call->planned)
        return;
    if (!host_waits)
        call->status = ferry_enqueue_wait(comm, call->requests, call->planned, call->stream);

    fy_call_enter(comm, "a step");
    if (host_waits)
        call->status = wait_on_host(call);
    for (size_t i = 0; i < call->planned; i++) {
        fy_op_t *op = fy_request_op(comm, call->requests[i]);
        op->flushed_in = FY_TURN_PAST;
        fy_op_detach(op);
    }
    fy_call_leave(comm, call->status);
    call->planned = 0;
}

/* ---- The roll call ---- */

/* Calls share one only if they differ by petabytes, which the receives of the data then notice. */
static int64_t signature_of(const fy_call_t *call)
{
    uint64_t number = call->bytes * (uint64_t)call->size + (uint64_t)call->root;
    number = number * (FERRY_FLOAT64 + 1) + call->type;
    number = number * (FERRY_AVERAGE + 1) + call->reduction;
    number = number * FY_COLLECTIVES + call->collective;
    return FY_SIGNATURE_TAGS - (int64_t)(number % (UINT64_C(1) << 62));
}

/* Each step vouches for FY_RADIX times as many ranks as the last. The messages are empty: the
 * receive fails if the tag differs, with no help from this thread. */
void fy_roll_call(fy_call_t *call)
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
