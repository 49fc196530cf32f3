/* The stream wait whose operations fail alone, and which reports their statuses. */
#include "comm/engine/enqueue.h"
#include "comm/engine/enqueue_call.h"
#include "comm/engine/progress.h"
#include "comm/request/handle.h"
#include "comm/stream/verdict.h"
#include "runtime/backends.h"

#include <stdlib.h>

static ferry_status_t check_statuses_unlocked(const fy_enqueue_t *call, ferry_status_t *statuses,
                                              size_t count)
{
    fy_device_t *device = call->on.device;
    fy_buffer_t buffer = {.data = (char *)statuses, .bytes = count * sizeof *statuses};
    ferry_memory_info_t host = {0};
    if (fy_buffer_locate_unlocked(&buffer, true, device, NULL) != FERRY_OK)
        return fy_fail(FERRY_ERR_INVALID, "statuses: %s", ferry_last_error());
    const fy_device_t *owner = buffer.memory.device;
    bool by_host = !device || device->kind == FERRY_DEVICE_CPU;
    if (!owner && !by_host)
        fy_gpus_locate(buffer.data, buffer.bytes, &host);
    if (!count || owner == device || host.kind == FERRY_MEMORY_PINNED ||
        (by_host && (!owner || owner->kind == FERRY_DEVICE_CPU)))
        return FERRY_OK;
    return fy_fail(FERRY_ERR_INVALID, "statuses is not in %s",
                   by_host ? "host memory" : "pinned memory, or in that of the stream's GPU");
}

/* Lists the operations by request, with NULL for those that cannot fail. */
static ferry_status_t list_in_order(const fy_enqueue_t *call, const ferry_request_t *requests,
                                    size_t count, fy_op_t **ops)
{
    for (size_t i = 0; i < count; i++) {
        fy_op_t *op = fy_request_op(call->comm, requests[i]);
        if (op && op->is_job)
            return fy_fail(FERRY_ERR_INVALID,
                           "request %zu is of collectives, which cannot fail alone", i);
        ops[i] = op && op->peer != FERRY_NO_PEER ? op : NULL;
    }
    return FERRY_OK;
}

static bool never(void *argument)
{
    (void)argument;
    return false;
}

/* Where the host does all waiting, no verdict may hold its stream. */
static void await_buffers_may_unlock(fy_enqueue_t *call)
{
    fy_hold_t hold = {0};
    for (size_t i = 0; i < call->count; i++) {
        while (!fy_verdict_is_due(call->ops[i], &hold))
            fy_progress_until_may_unlock(fy_engine_of(call->comm), never, NULL, fy_now() + FY_MS);
    }
}

static ferry_status_t report_may_unlock(fy_enqueue_t *call, fy_op_t *const *ops, size_t count,
                                        ferry_status_t *statuses)
{
    ferry_comm_t *comm = call->comm;
    if (fy_host_must_wait(comm->requests, call->on.device))
        await_buffers_may_unlock(call);
    for (size_t i = 0; !call->on.device && i < count; i++)
        statuses[i] = ops[i] ? ops[i]->status : FERRY_OK;
    for (size_t at = 0; call->on.device && at < count && comm->status == FERRY_OK;
         at += FY_VERDICT_STATUSES)
        fy_enqueue_verdict_may_unlock(call, ops + at, FY_MIN(count - at, FY_VERDICT_STATUSES),
                                      statuses + at);
    /* If they are detached, a flush of this stream must not wait again, and spread a failure. */
    for (size_t i = 0; i < call->count; i++) {
        if (call->ops[i]->stream.key == fy_stream_key(&call->on))
            call->ops[i]->stream.waited_in = FY_EPOCH_PAST;
    }
    return fy_comm_check(comm);
}

ferry_status_t fy_enqueue_try_wait_unlocked(ferry_comm_t *comm, const ferry_request_t *requests,
                                            size_t count, ferry_stream_t stream,
                                            ferry_status_t *statuses)
{
    fy_enqueue_t call = {.comm = comm, .contained = true};
    fy_op_t **ops = calloc(FY_MAX(count, 1), sizeof(fy_op_t *));
    if (!ops)
        return fy_fail_memory("a stream wait");
    ferry_status_t status = fy_enqueue_begin(&call, stream, "ferry_enqueue_try_wait");
    if (status != FERRY_OK) {
        free(ops);
        return status;
    }
    fy_unlock(comm->core);
    status = check_statuses_unlocked(&call, statuses, count);
    fy_lock(comm->core);
    if (status == FERRY_OK)
        status = fy_enqueue_add_requests(&call, requests, count);
    if (status == FERRY_OK)
        status = list_in_order(&call, requests, count, ops);
    if (status == FERRY_OK)
        status = fy_enqueue_wait_may_unlock(&call);
    if (status == FERRY_OK)
        status = report_may_unlock(&call, ops, count, statuses);
    free(ops);
    return fy_enqueue_finish(&call, status);
}
