/* The public calls that start transfers. */
#include "comm/post.h"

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
    status =
        fy_post(comm, &plan, 1, stream, call->form, call->request ? &request : NULL, call->got);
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
    call_t call = {__func__, .sends = true, .form = FY_HOST_WAITS};
    return transfer(comm, buffer, bytes, peer, tag, stream, &call);
}

ferry_status_t ferry_recv(ferry_comm_t *comm, void *buffer, size_t capacity, int peer, int64_t tag,
                          ferry_stream_t stream, ferry_message_t *got)
{
    call_t call = {__func__, .form = FY_HOST_WAITS, .got = got};
    return transfer(comm, buffer, capacity, peer, tag, stream, &call);
}

ferry_status_t ferry_enqueue_send(ferry_comm_t *comm, const void *buffer, size_t bytes, int peer,
                                  int64_t tag, ferry_stream_t stream)
{
    call_t call = {__func__, .sends = true, .form = FY_STREAM_WAITS};
    return transfer(comm, buffer, bytes, peer, tag, stream, &call);
}

ferry_status_t ferry_enqueue_recv(ferry_comm_t *comm, void *buffer, size_t bytes, int peer,
                                  int64_t tag, ferry_stream_t stream)
{
    call_t call = {__func__, .exact = true, .form = FY_STREAM_WAITS};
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
