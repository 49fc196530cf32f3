#include "comm/engine/batch.h"

#include "comm/engine/close.h"
#include "comm/engine/enqueue.h"
#include "comm/engine/graph.h"
#include "comm/engine/post.h"
#include "comm/engine/progress.h"
#include "comm/memory/device_ctx.h"
#include "comm/request/handle.h"
#include "comm/route/slots.h"

void fy_batch_plan(fy_plan_t *plan, bool sends, const void *data, size_t bytes, int peer,
                   int64_t tag)
{
    fy_plan_init(plan, sends, data, bytes, peer, tag, true);
}

ferry_status_t fy_batch_locate(fy_plan_t *plans, size_t count, ferry_stream_t stream,
                               fy_stream_t *on)
{
    return fy_plans_locate_unlocked(plans, count, stream, on);
}

/* Has the stream wait for those that its post has left a request for. */
static ferry_status_t await(ferry_comm_t *comm, const ferry_request_t *requests, size_t count,
                            ferry_stream_t stream)
{
    for (; count && !requests->id; count--)
        requests++;
    if (!count)
        return FERRY_OK;
    ferry_status_t status = fy_enqueue_wait_unlocked(comm, requests, count, stream);
    fy_call_enter(comm, "a batch");
    fy_handles_detach(comm, requests, count);
    return fy_call_leave(comm, status);
}

ferry_status_t fy_batch_run(ferry_comm_t *comm, fy_plan_t *plans, ferry_request_t *requests,
                            size_t count, ferry_stream_t stream)
{
    if (stream.kind == FERRY_STREAM_NONE)
        return fy_post_unlocked(comm, plans, count, stream, FY_POST_HOST_BATCH, requests, NULL);
    ferry_status_t status =
        fy_post_unlocked(comm, plans, count, stream, FY_POST_BATCH, requests, NULL);
    return status == FERRY_OK ? await(comm, requests, count, stream) : status;
}

ferry_status_t fy_batch_run_joint(ferry_comm_t *comm, fy_plan_t *plans, ferry_request_t *requests,
                                  size_t count, ferry_stream_t stream,
                                  const fy_epilogue_t *epilogue)
{
    ferry_status_t status = fy_post_joint_unlocked(comm, plans, count, stream, epilogue, requests);
    for (fy_plan_t *plan = plans; status == FERRY_PENDING && plan < plans + count; plan++)
        fy_batch_plan(plan, plan->sends, plan->buffer.data, plan->buffer.bytes, plan->peer,
                      plan->tag);
    return status == FERRY_OK ? await(comm, requests, count, stream) : status;
}

bool fy_batch_may_put(const ferry_comm_t *comm, size_t bytes)
{
    return bytes <= fy_slots_step_limit(comm);
}

ferry_status_t fy_batch_stream(ferry_comm_t *comm, fy_device_t *device, void **stream)
{
    fy_device_ctx_t *ctx;
    ferry_status_t status = fy_device_ctx_get_unlocked(comm->requests->buffers, device, &ctx);
    if (status == FERRY_OK)
        *stream = ctx->stream;
    return status;
}

ferry_status_t fy_batch_alarm(ferry_comm_t *comm, fy_device_t *device, fy_alarm_t *alarm)
{
    return fy_guard_alarm_unlocked(&comm->guard, comm->core, device, alarm);
}

ferry_status_t fy_batch_check_capture(ferry_comm_t *comm, const fy_stream_t *on)
{
    fy_graph_t *graph;
    fy_device_ctx_t *ctx;
    ferry_status_t status = fy_device_ctx_get_unlocked(comm->requests->buffers, on->device, &ctx);
    return status == FERRY_OK ? fy_graph_get_unlocked(comm, on, &graph) : status;
}

ferry_status_t fy_batch_captured_scratch(ferry_comm_t *comm, const fy_stream_t *on, unsigned number,
                                         size_t bytes, void **memory)
{
    fy_graph_t *graph;
    ferry_status_t status = fy_graph_get_unlocked(comm, on, &graph);
    return status == FERRY_OK ? fy_graph_scratch_unlocked(graph, on, number, bytes, memory)
                              : status;
}

/* A collective needs every rank, so any that is lost explains its failure. */
static int find_culprit(const ferry_comm_t *comm)
{
    for (int rank = 0; rank < comm->size; rank++) {
        if (comm->members[rank].status != FERRY_OK)
            return comm->members[rank].culprit;
    }
    return -1;
}

void fy_batch_fail(ferry_comm_t *comm, ferry_status_t status)
{
    fy_call_enter(comm, "a failure");
    if (status == FERRY_ERR_PEER && comm->status == FERRY_OK)
        comm->culprit = find_culprit(comm);
    fy_comm_fail(comm, status, "%s", ferry_last_error());
    comm->status_seen |= !fy_in_job;
    fy_call_leave(comm, status);
}

bool fy_batch_quiesce(ferry_comm_t *comm)
{
    fy_call_enter(comm, "a failure");
    bool quiet = fy_comm_quiesce_may_unlock(comm, fy_uptime_after(comm->core, FY_SECOND));
    fy_call_leave(comm, FERRY_OK);
    return quiet;
}
