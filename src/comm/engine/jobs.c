#include "comm/engine/jobs.h"

#include "comm/engine/batch.h"
#include "comm/engine/enqueue.h"
#include "comm/engine/fence.h"
#include "comm/engine/graph.h"
#include "comm/engine/job_op.h"
#include "comm/engine/post.h"
#include "comm/engine/progress.h"
#include "comm/memory/device_ctx.h"
#include "comm/request/handle.h"
#include "comm/request/op_state.h"

/* ---- Transfers ---- */

/* FERRY_PENDING if the job has been hurried meanwhile. */
static ferry_status_t wait_on_host_unlocked(const fy_job_t *job, const ferry_request_t *requests,
                                            size_t count)
{
    ferry_comm_t *comm = job->comm;
    fy_call_enter(comm, "a batch");
    for (size_t i = 0; i < count; i++)
        fy_op_add_wait(fy_request_op(comm, requests[i]), FY_HOST_WAITS | FY_WITH_DEADLINE);
    return fy_call_leave(comm, fy_ops_wait_may_unlock(comm, requests, count, &job->hurried));
}

/* Without a job, the stream does all of the waiting. */
static ferry_status_t post_then_wait_unlocked(ferry_comm_t *comm, const fy_job_t *job,
                                              fy_plan_t *plans, ferry_request_t *requests,
                                              size_t count, ferry_stream_t stream)
{
    ferry_status_t status =
        fy_post_unlocked(comm, plans, count, stream, FY_POST_ONLY, requests, NULL);
    if (status != FERRY_OK)
        return status;
    status = job && !job->hurried ? wait_on_host_unlocked(job, requests, count) : FERRY_PENDING;
    if (status == FERRY_PENDING)
        status = fy_enqueue_wait_unlocked(comm, requests, count, stream);
    fy_call_enter(comm, "a batch");
    fy_handles_detach(comm, requests, count);
    return fy_call_leave(comm, status);
}

ferry_status_t fy_enqueue_past_jobs_unlocked(ferry_comm_t *comm, fy_plan_t *plans,
                                             ferry_request_t *requests, size_t count,
                                             ferry_stream_t stream)
{
    comm->callers++;
    ferry_status_t status = post_then_wait_unlocked(comm, NULL, plans, requests, count, stream);
    comm->callers--;
    return status;
}

ferry_status_t fy_job_step_unlocked(fy_job_t *job, fy_plan_t *plans, ferry_request_t *requests,
                                    size_t count)
{
    ferry_stream_t stream = {(int)job->on.device->kind, job->on.handle};
    return post_then_wait_unlocked(job->comm, job, plans, requests, count, stream);
}

/* ---- Posting ---- */

static ferry_status_t prepare_unlocked(fy_job_t *job, const fy_stream_t *after, fy_device_t *device,
                                       fy_graph_t **graph)
{
    job->on = *after;
    job->hurried = after->capture != 0;
    job->follows = after->device && !after->capture;
    ferry_status_t status = after->capture
                                ? fy_graph_get_unlocked(job->comm, after, graph)
                                : fy_job_queue_open_unlocked(job->comm, device, &job->on);
    if (status == FERRY_OK && device)
        status = fy_fence_take(device, &job->fence);
    return status == FERRY_OK && job->follows ? fy_fence_place(job->fence, after) : status;
}

ferry_status_t fy_job_post_unlocked(ferry_comm_t *comm, fy_job_t *job, const fy_stream_t *after,
                                    fy_device_t *device, ferry_request_t *request)
{
    fy_graph_t *graph = NULL;
    job->comm = comm;
    ferry_status_t status = prepare_unlocked(job, after, device, &graph);
    if (status == FERRY_OK) {
        fy_lock(comm->core);
        status = fy_job_op_create(job, after);
        fy_unlock(comm->core);
    }
    if (status != FERRY_OK) {
        fy_job_free(job);
        return status;
    }
    fy_op_t *op = job->op;
    status = graph ? job->run(job) : fy_job_queue_add_unlocked(job);
    if (graph && status == FERRY_OK)
        fy_job_op_finish_unlocked(job);
    if (request && status == FERRY_OK)
        request->id = op->id;
    if (request && status == FERRY_OK && !graph)
        return FERRY_OK;

    fy_lock(comm->core);
    if (status != FERRY_OK) {
        op->owner = FY_OWNED_BY_NOBODY;
        fy_op_end(op, status, NULL);
    } else if (request) {
        op->capture = fy_graph_capture(graph);
    } else {
        fy_op_detach(op);
    }
    if (graph || status != FERRY_OK)
        fy_op_unref(op);
    fy_core_leave(comm->core);
    return status;
}

/* A capture sends nothing and parks nothing. */
ferry_status_t fy_jobs_make_way_unlocked(ferry_comm_t *comm, const fy_stream_t *on)
{
    if (on->capture)
        return FERRY_OK;
    if (on->device && fy_jobs_need_hurry()) {
        fy_device_ctx_t *ctx;
        ferry_status_t status =
            fy_device_ctx_get_unlocked(comm->requests->buffers, on->device, &ctx);
        if (status != FERRY_OK)
            return status;
        if (!fy_host_must_wait(comm->requests, on->device))
            fy_jobs_hurry_unlocked();
    }
    if (comm->job_queue) {
        fy_job_queue_drain_unlocked(comm);
        fy_job_queue_follow_unlocked(comm, on);
    }
    return FERRY_OK;
}
