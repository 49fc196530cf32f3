/* The stream wait for all of a stream's operations that have no handle. */
#include "comm/engine/enqueue.h"
#include "comm/engine/enqueue_call.h"

/* Another thread may be in the middle of a call on this stream. Its post is not on the stream
 * until its epoch is over, and neither is its wait. */
static bool awaits_flush(fy_enqueue_t *call, const fy_op_t *op)
{
    fy_epochs_t *epochs = &call->comm->core->epochs;
    return op->stream.key == fy_stream_key(&call->on) &&
           fy_epoch_is_over(epochs, op->stream.posted_in) &&
           (!op->stream.waited_in || !fy_epoch_is_over(epochs, op->stream.waited_in));
}

/* Adds the operations that this stream has yet to wait for. `link` is the offset of the node by
 * which they are on the list. */
static ferry_status_t gather(fy_enqueue_t *call, fy_list_t *list, size_t link)
{
    ferry_status_t status = FERRY_OK;
    for (fy_list_t *node = list->next; node != list && status == FERRY_OK; node = node->next) {
        fy_op_t *op = (fy_op_t *)(void *)((char *)node - link);
        if (awaits_flush(call, op))
            status = fy_enqueue_add(call, op);
    }
    return status;
}

/* Unless another call is still enqueuing, the stream has the wait of all that was flushed. Going
 * through those again would slow a host down the further it runs ahead. */
static ferry_status_t gather_all(fy_enqueue_t *call)
{
    ferry_comm_t *comm = call->comm;
    if (call->graph)
        return gather(call, &fy_graph_capture(call->graph)->detached,
                      offsetof(fy_op_t, flush.node));
    ferry_status_t status = gather(call, &comm->unreported, offsetof(fy_op_t, flush.node));
    if (status != FERRY_OK)
        return status;
    if (comm->core->enqueuing || !fy_stream_key(&call->on))
        return gather(call, &comm->detached, offsetof(fy_op_t, flush.node));
    return gather(call, fy_table_bucket(&comm->unflushed, fy_stream_key(&call->on), 0),
                  offsetof(fy_op_t, flush.unflushed.node));
}

ferry_status_t fy_enqueue_flush_unlocked(ferry_comm_t *comm, ferry_stream_t stream)
{
    fy_enqueue_t call = {.comm = comm};
    ferry_status_t status = fy_enqueue_begin(&call, stream, "ferry_enqueue_flush");
    if (status != FERRY_OK)
        return status;
    status = gather_all(&call);
    if (status != FERRY_OK)
        return fy_enqueue_finish(&call, status);
    call.epoch = fy_epoch_begin(&comm->core->epochs);
    status = fy_enqueue_wait_may_unlock(&call);
    for (size_t i = 0; status == FERRY_OK && i < call.count; i++) {
        call.ops[i]->stream.waited_in = call.epoch;
        fy_table_remove(&comm->unflushed, &call.ops[i]->flush.unflushed);
    }
    return fy_enqueue_finish(&call, status);
}
