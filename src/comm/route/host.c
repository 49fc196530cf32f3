/* The host route: the link reads and writes the buffers themselves. */
#include "comm/memory/layout.h"
#include "comm/route/eager.h"
#include "comm/route/rndv.h"

static bool reaches(const fy_pair_t *pair, int kind, const char **reason)
{
    (void)reason;
    return kind == FY_HOST_MEMORY || pair->mine->route == FERRY_ROUTE_HOST;
}

static ferry_status_t reserve_unlocked(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on,
                                       bool fused)
{
    (void)fused;
    fy_buffer_t *buffer = &plan->buffer;
    if (buffer->memory.device && buffer->memory.device->kind != FERRY_DEVICE_CPU)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "buffer is GPU memory, but FERRY_ROUTE is host");
    return buffer->shape ? fy_layout_make_unlocked(comm->requests->buffers, buffer, on) : FERRY_OK;
}

static void start_send(fy_op_t *op)
{
    if (!op->ready || op->loaded < op->length || op->plan.buffer.ctx ||
        !fy_eager_take_credit(op->link, op->length))
        fy_envelope_send(op, 0, NULL, 0);
    else if (fy_eager_send(&op->comm->members[op->peer], &op->plan, op->id))
        op->state = FY_OP_DELIVERED;
}

static void advance(fy_op_t *op)
{
    if (op->plan.sends) {
        fy_rndv_send(op, op->plan.buffer.data, op->loaded);
        return;
    }
    if (op->ready && fy_rndv_wants_landing(op))
        fy_rndv_accept(op, op->plan.buffer.data);
    fy_rndv_finish(op);
}

const fy_route_t fy_route_host = {
    .id = FERRY_ROUTE_HOST,
    .reaches = reaches,
    .reserve_unlocked = reserve_unlocked,
    .start_send = start_send,
    .advance = advance,
    .take_frame = fy_rndv_take_frame,
    .take_fragment = fy_rndv_take_fragment,
    .release = fy_rndv_release,
};
