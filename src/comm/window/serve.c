#include "comm/window/serve.h"

#include "comm/engine/post.h"
#include "comm/memory/shape.h"
#include "comm/request/handle.h"
#include "comm/request/message.h"
#include "comm/request/op_state.h"
#include "comm/transport/health.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    fy_list_t node;
    fy_grant_t *grant;
    fy_rma_request_t *rma;
    fy_work_t work;
    bool posting;
    fy_op_t *op; /* with a handle; NULL without data, or if the post has failed */
    fy_waiter_t waiter;
    ferry_status_t status;
} service_t;

/* The message of a put has come before its RMA request, and nobody will receive it now. */
static void discard_message(ferry_comm_t *comm, int peer, const fy_rma_request_t *rma)
{
    fy_message_t *message = rma->puts ? fy_unexpected_find(comm, peer, rma->tag) : NULL;
    if (!message)
        return;
    if (!message->arrived)
        fy_message_answer(message, FY_FRAME_FIN, FERRY_ROUTE_AUTO);
    fy_unexpected_drop(comm, message);
}

static void answer(ferry_comm_t *comm, int peer, const fy_rma_request_t *rma, ferry_status_t status,
                   ferry_route_t route)
{
    fy_answer_t record = {.op = rma->op, .tag = rma->tag, .status = status, .route = route};
    if (status == FERRY_ERR_ACCESS) {
        snprintf(record.why, sizeof record.why, "its key is stale or has been revoked");
    } else if (status != FERRY_OK) {
        record.status = status == FERRY_ERR_NOMEM ? status : FERRY_ERR_PEER;
        snprintf(record.why, sizeof record.why, "the owner could not serve it: %s",
                 ferry_status_string(status));
    }
    if (status != FERRY_OK)
        discard_message(comm, peer, rma);
    if (status != FERRY_OK || rma->puts)
        fy_record_send(comm, peer, FY_RECORD_ANSWER, &record, sizeof record);
}

/* ---- Posting ---- */

/* Returns how many there are. `segments` may be NULL. */
static size_t list_segments(const fy_packed_rkey_t *packed, const fy_rma_request_t *rma,
                            ferry_segment_t *segments)
{
    size_t count = 0;
    size_t span = 0;
    for (const ferry_range_t *range = rma->ranges; range < rma->ranges + rma->count; range++) {
        for (size_t done = 0; done < range->bytes; count++) {
            ferry_segment_t run =
                fy_packed_rkey_run(packed, range->offset + done, range->bytes - done, &span);
            if (segments)
                segments[count] = run;
            done += run.bytes;
        }
    }
    return count;
}

static ferry_status_t post_unlocked(const service_t *service, ferry_request_t *request)
{
    const fy_grant_t *grant = service->grant;
    const fy_rma_request_t *rma = service->rma;
    for (size_t i = 0; i < rma->count; i++) {
        if (!rma->ranges[i].bytes ||
            !fy_packed_rkey_covers(grant->packed, rma->ranges[i].offset, rma->ranges[i].bytes))
            return FERRY_ERR_ACCESS;
    }
    ferry_op_t shape = {.segment_count = list_segments(grant->packed, rma, NULL)};
    ferry_segment_t *segments = malloc((shape.segment_count + 1) * sizeof *segments);
    if (!segments)
        return FERRY_ERR_NOMEM;
    list_segments(grant->packed, rma, segments);
    shape.segments = segments;
    fy_plan_t plan;
    fy_plan_init(&plan, !rma->puts, NULL, 0, grant->peer, rma->tag, true);
    plan.terms = (fy_terms_t){0};
    ferry_status_t status = fy_shape_read(&shape, &plan.buffer);
    if (status == FERRY_OK)
        status = fy_post_unlocked(fy_grant_comm(grant), &plan, 1, ferry_no_stream(), FY_POST_ONLY,
                                  request, NULL);
    free(segments);
    return status;
}

static void on_change(fy_waiter_t *waiter)
{
    const service_t *service = FY_OWNER(waiter, service_t, waiter);
    if (fy_op_ended(service->op))
        fy_grant_schedule(service->grant);
}

static void post_may_unlock(fy_work_t *work)
{
    service_t *service = FY_OWNER(work, service_t, work);
    ferry_comm_t *comm = fy_grant_comm(service->grant);
    ferry_request_t request;
    bool in_job = fy_in_job;
    comm->callers++;
    fy_unlock(comm->core);
    fy_in_job = true;
    ferry_status_t status = post_unlocked(service, &request);
    fy_in_job = in_job;
    fy_lock(comm->core);
    comm->callers--;
    service->posting = false;
    service->status = status;
    fy_grant_schedule(service->grant);
    if (status != FERRY_OK)
        return;
    service->op = fy_request_op(comm, request);
    service->waiter.on_change = on_change;
    fy_list_append(&service->op->stream.waiters, &service->waiter.node);
    fy_op_add_wait(service->op, FY_HOST_WAITS);
}

static ferry_status_t admit(const ferry_comm_t *comm, const fy_grant_t *grant,
                            const fy_rma_request_t *rma)
{
    if (comm->status != FERRY_OK)
        return comm->status;
    if (grant && grant->failure != FERRY_OK)
        return grant->failure;
    unsigned right = rma->puts ? FERRY_MAY_PUT : FERRY_MAY_GET;
    return grant && grant->live && (!rma->count || (grant->packed->rights & right))
               ? FERRY_OK
               : FERRY_ERR_ACCESS;
}

void fy_serve_take_request(ferry_comm_t *comm, int peer, fy_rma_request_t *rma)
{
    fy_grant_t *grant = fy_grant_find(comm, rma->key, peer);
    ferry_status_t status = admit(comm, grant, rma);
    service_t *service = status == FERRY_OK ? malloc(sizeof *service) : NULL;
    if (!service) {
        if (status == FERRY_OK)
            fy_link_fail(comm->members[peer].link, FERRY_ERR_NOMEM,
                         "out of host memory for an access");
        else
            answer(comm, peer, rma, status, FERRY_ROUTE_AUTO);
        free(rma);
        return;
    }
    *service = (service_t){.grant = grant,
                           .rma = rma,
                           .work.run_may_unlock = post_may_unlock,
                           .posting = rma->count != 0};
    fy_list_append(&grant->serving, &service->node);
    if (service->posting)
        fy_work_add(comm->core, grant->window->memory.device ? FY_WORK_DEVICE : FY_WORK_HOST,
                    &service->work);
    else
        fy_grant_schedule(grant);
}

/* ---- Concluding ---- */

static void drop(service_t *service)
{
    fy_list_remove(&service->node);
    fy_list_remove(&service->waiter.node);
    free(service->rma);
    free(service);
}

/* No later signal may vouch for it. And the origin may have been given the right to copy. */
static void note_failed_put(fy_grant_t *grant, ferry_status_t status)
{
    ferry_comm_t *comm = fy_grant_comm(grant);
    fy_link_t *link = comm->members[grant->peer].link;
    grant->failure = grant->failure == FERRY_OK ? status : grant->failure;
    fy_grant_close(grant);
    if (comm->quiet_at <= fy_uptime_after(comm->core, 0))
        return;
    fy_link_ping(link);
    grant->ping = link->pings;
}

static void conclude(service_t *service)
{
    fy_grant_t *grant = service->grant;
    const fy_rma_request_t *rma = service->rma;
    ferry_message_t got = {.status = service->status};
    if (service->op) {
        fy_list_remove(&service->waiter.node);
        fy_op_retire(service->op, &got, false);
    }
    if (got.status != FERRY_OK && rma->puts)
        note_failed_put(grant, got.status);
    if (got.status == FERRY_OK && rma->signal)
        got.status = grant->failure;
    answer(fy_grant_comm(grant), grant->peer, rma, got.status, got.route);
    if (got.status == FERRY_OK && rma->signal)
        ferry_impl_add(&grant->pad->on_host->status.value, rma->signal);
    drop(service);
}

bool fy_serve_advance(fy_grant_t *grant)
{
    FY_EACH (node, &grant->serving) {
        service_t *service = FY_OWNER(node, service_t, node);
        const fy_op_t *op = service->op;
        if (service->posting || (op && !fy_op_ended(op)))
            return false;
        if (op && op->accesses)
            return true;
        conclude(service);
    }
    return false;
}

void fy_serve_withdraw(fy_grant_t *grant)
{
    FY_EACH (node, &grant->serving)
        fy_list_remove(&FY_OWNER(node, service_t, node)->work.node);
}

void fy_serve_drop(fy_grant_t *grant)
{
    FY_EACH (node, &grant->serving)
        drop(FY_OWNER(node, service_t, node));
}
