/* A send's post copies it into a slot (stream/put.h), and it ends once the receiver has been told.
 * The receive copies it out, and a polling kernel starts on that when it sees the slot's signal. */
#include "comm/route/slots.h"

#include "comm/memory/device_ctx.h"
#include "comm/memory/layout.h"
#include "comm/request/message.h"
#include "comm/request/op_state.h"
#include "comm/route/outbox.h"
#include "comm/route/rndv.h"
#include "comm/stream/copy.h"

#include <stdlib.h>
#include <string.h>

/* Beyond these, a second copy costs more than it saves. */
enum {
    LONGEST_MESSAGE = 16 << 10,
    LONGEST_STEP = 128 << 10 /* of a collective, for all ranks: one block makes its copies */
};

typedef struct {
    bool told;           /* a send: that it is in its slot */
    fy_block_t *fetched; /* a receive: pinned memory that holds the message */
} slots_t;

FY_ASSERT_ROUTE_STATE(slots_t);

static slots_t *state_of(fy_op_t *op)
{
    return (slots_t *)(void *)op->route_state;
}

/* ---- Choosing it ---- */

static bool reaches(const fy_pair_t *pair, int kind, const char **reason)
{
    (void)pair, (void)kind, (void)reason;
    return false;
}

size_t fy_slots_step_limit(const ferry_comm_t *comm)
{
    size_t eager = FY_MIN(comm->core->settings.eager_limit, LONGEST_MESSAGE);
    return eager ? FY_MAX(eager, FY_MIN(LONGEST_STEP / (size_t)comm->size, FY_SLOT_LIMIT)) : 0;
}

/* A program can tell whether its sends are buffered, so they keep to the eager limit unasked. */
static size_t limit_for(const ferry_comm_t *comm, const fy_plan_t *plan)
{
    size_t eager = FY_MIN(comm->core->settings.eager_limit, LONGEST_MESSAGE);
    if (!eager || fy_tag_is_signature(plan->tag))
        return fy_slots_step_limit(comm);
    return plan->buffered ? FY_SLOT_LIMIT : eager;
}

fy_slot_use_t fy_slots_prepare_unlocked(ferry_comm_t *comm, const fy_plan_t *plan,
                                        const fy_stream_t *on, bool signals)
{
    const fy_settings_t *settings = &comm->core->settings;
    const fy_buffer_t *buffer = &plan->buffer;
    fy_device_t *device = buffer->memory.device;
    fy_link_t *link = comm->members[plan->peer].link;
    bool fits = buffer->bytes <= limit_for(comm, plan);
    if (!device || !buffer->bytes || (!fits && !signals) ||
        link->routes[device->kind] != FERRY_ROUTE_IPC || link->locality.same_process ||
        settings->sync_sends || settings->ipc != FY_IPC_ON)
        return FY_NO_SLOT;
    bool suits = !buffer->shape && on->device == device;
    if (!plan->sends)
        fy_inbox_offer_unlocked(fy_boxes(comm->requests), link, device);
    else if (suits)
        fy_outbox_want_unlocked(fy_boxes(comm->requests), link, device);
    if (!suits)
        return FY_NO_SLOT;
    return fits ? FY_SLOT_FOR_DATA : FY_SLOT_FOR_SIGNALS;
}

bool fy_slots_take(ferry_comm_t *comm, fy_plan_t *plan)
{
    int rank = comm->members[plan->peer].link->rank;
    bool data = plan->slot_use == FY_SLOT_FOR_DATA;
    if (!fy_outbox_take(fy_boxes(comm->requests)->peers[rank].outbox, plan->buffer.memory.device,
                        data ? plan->buffer.bytes : 0, &plan->put))
        return false;
    plan->route = data ? &fy_route_slots : plan->route;
    return true;
}

static ferry_status_t reserve_unlocked(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on,
                                       bool fused)
{
    (void)fused;
    return fy_buffer_prepare_unlocked(comm->requests->buffers, &plan->buffer, on);
}

/* ---- Sending ---- */

static void start_send(fy_op_t *op)
{
    fy_slot_address_t slot = fy_outbox_announce(&op->plan.put);
    fy_envelope_send(op, 0, &slot, sizeof slot);
}

static void advance_send(fy_op_t *op)
{
    if (!op->ready || state_of(op)->told)
        return;
    fy_frame_t filled = fy_slots_frame(FY_SLOTS_FILLED, op->id);
    state_of(op)->told = true;
    if (fy_link_send(op->link, &filled, NULL, 0, op->id))
        op->state = FY_OP_DELIVERED;
}

/* ---- Receiving ---- */

static fy_slot_address_t slot_of(const void *envelope)
{
    fy_slot_address_t slot;
    memcpy(&slot, envelope, sizeof slot);
    return slot;
}

static uint64_t *signal_of(const fy_op_t *op, const fy_memory_t *inbox)
{
    fy_slot_address_t slot = slot_of(op->message->envelope);
    return fy_inbox_signal(inbox, &slot, op->length);
}

/* Into memory that a GPU can reach, if either device is one. */
static ferry_status_t fetch_unlocked(fy_buffers_t *buffers, fy_device_t *from, fy_device_t *to,
                                     const char *data, size_t bytes, fy_block_t **block)
{
    fy_device_t *owner = to && to->kind != FERRY_DEVICE_CPU ? to : from;
    fy_device_ctx_t *ctx;
    ferry_status_t status = fy_device_ctx_get_unlocked(buffers, from, &ctx);
    if (status == FERRY_OK)
        status = fy_pool_take(&owner->staging, bytes, block);
    if (status == FERRY_OK)
        status = from->ops->copy(from, ctx->stream, (*block)->data, data, bytes);
    return status == FERRY_OK ? from->ops->synchronize(from, ctx->stream) : status;
}

static void fetch_may_unlock(fy_op_t *op)
{
    fy_requests_t *requests = op->requests;
    const fy_memory_t *inbox = fy_inbox_memory(fy_boxes(requests), op->link);
    const char *data = (char *)signal_of(op, inbox) + FY_SIGNAL_BYTES;
    fy_block_t *block = NULL;
    fy_unlock(requests->core);
    ferry_status_t status = fetch_unlocked(requests->buffers, inbox->device,
                                           op->plan.buffer.memory.device, data, op->length, &block);
    fy_lock(requests->core);
    state_of(op)->fetched = block;
    if (status != FERRY_OK && !fy_op_ended(op))
        fy_op_end_with(op, status, ferry_last_error());
}

/* The inbox's device cannot copy to host memory or to another device in a stream wait. */
static void receive_elsewhere(fy_op_t *op)
{
    const fy_buffer_t *buffer = &op->plan.buffer;
    const fy_block_t *fetched = state_of(op)->fetched;
    op->reported = FERRY_ROUTE_STAGED;
    if (!fetched && op->message->ready) {
        fy_op_offload(op, FY_WORK_DEVICE, fetch_may_unlock);
    } else if (fetched && buffer->ctx) {
        fy_copy_open(op, fy_buffer_own(buffer), fetched->data, op->length);
    } else if (fetched && op->ready) {
        memcpy(buffer->data, fetched->data, op->length);
        op->state = FY_OP_DELIVERED;
    }
}

static void open_receive(fy_op_t *op)
{
    const fy_buffer_t *buffer = &op->plan.buffer;
    const fy_memory_t *inbox = fy_inbox_memory(fy_boxes(op->requests), op->link);
    uint64_t *signal = signal_of(op, inbox);
    if (!signal) {
        fy_link_fail(op->link, FERRY_ERR_TRANSPORT, "it sent to a slot that it was never given");
    } else if (!buffer->ctx || buffer->memory.device != inbox->device) {
        receive_elsewhere(op);
    } else {
        fy_copy_open(op, fy_buffer_own(buffer), (char *)signal + FY_SIGNAL_BYTES, 0);
        op->copy.local = true;
        if (op->copy.desc.scattered)
            return;
        op->copy.desc.signal = signal;
        op->copy.desc.stamp = slot_of(op->message->envelope).stamp;
    }
}

static void advance_receive(fy_op_t *op)
{
    if (op->state == FY_OP_DELIVERED)
        return;
    if (!op->copy.desc.from)
        open_receive(op);
    if (op->copy.desc.from && op->message->ready) {
        op->copy.available = op->length;
        op->copy.final = true;
    }
    if (op->copy.done < op->length)
        return;
    op->state = FY_OP_DELIVERED;
    /* The sender's host has yet to see its put, and must not take this rank's leaving for a loss.
     */
    if (!op->message->ready)
        fy_message_answer(op->message, FY_FRAME_FIN, op->reported);
}

/* ---- The table ---- */

static void advance(fy_op_t *op)
{
    if (op->plan.sends)
        advance_send(op);
    else
        advance_receive(op);
}

static void release(fy_op_t *op)
{
    slots_t *state = state_of(op);
    if (state->fetched)
        fy_pool_give(state->fetched);
    state->fetched = NULL;
}

static const char *describe(const fy_op_t *op)
{
    return op->message && !op->message->ready
               ? "matched, but the sender's stream has not reached its post"
               : NULL;
}

static bool is_well_formed(const fy_frame_t *frame, size_t bytes)
{
    if (frame->type == FY_FRAME_ENVELOPE)
        return bytes == sizeof(fy_slot_address_t) && frame->bytes &&
               frame->bytes <= FY_SLOT_LIMIT && !(frame->flags & FY_FLAG_PREPAID);
    if (frame->subtype > FY_SLOTS_RETURN || frame->type != fy_slots_frame(frame->subtype, 0).type)
        return false;
    if (frame->subtype == FY_SLOTS_RETURN)
        return bytes == frame->bytes && bytes % sizeof(uint16_t) == 0;
    return bytes == (frame->subtype == FY_SLOTS_OFFER ? sizeof(fy_ipc_address_t) : 0);
}

static void forget_message(fy_requests_t *requests, fy_link_t *link, const void *envelope)
{
    fy_slot_address_t slot = slot_of(envelope);
    fy_inbox_return(fy_boxes(requests), link, &slot);
}

static void take_link_frame(void *state, fy_link_t *link, const fy_frame_t *frame,
                            const void *payload)
{
    fy_boxes_t *boxes = state;
    if (frame->subtype == FY_SLOTS_OFFER) {
        fy_ipc_address_t at;
        memcpy(&at, payload, sizeof at);
        fy_outbox_accept(boxes, link, at);
        return;
    }
    for (size_t i = 0; i < frame->bytes; i += sizeof(uint16_t)) {
        uint16_t unit;
        memcpy(&unit, (const char *)payload + i, sizeof unit);
        fy_outbox_take_back(boxes->peers[link->rank].outbox, unit);
    }
}

static void *create(fy_requests_t *requests)
{
    fy_boxes_t *boxes =
        calloc(1, sizeof *boxes + fy_link_places(requests->core) * sizeof *boxes->peers);
    if (boxes)
        boxes->requests = requests;
    return boxes;
}

static void free_boxes(fy_boxes_t *boxes, int place)
{
    fy_outbox_free(atomic_exchange(&boxes->peers[place].outbox, NULL));
    fy_inbox_free(boxes, atomic_exchange(&boxes->peers[place].inbox, NULL));
}

static bool forget_link(void *state, fy_link_t *link)
{
    fy_boxes_t *boxes = state;
    if (fy_outbox_is_busy(boxes->peers[link->rank].outbox))
        return false;
    free_boxes(boxes, link->rank);
    return true;
}

static void destroy(void *state)
{
    fy_boxes_t *boxes = state;
    for (int peer = 0; peer < boxes->requests->transport->places; peer++)
        free_boxes(boxes, peer);
    free(boxes);
}

const fy_route_t fy_route_slots = {
    .id = (ferry_route_t)FY_ROUTE_SLOTS,
    .part_of = FERRY_ROUTE_IPC,
    .buffers = true,
    .reaches = reaches,
    .reserve_unlocked = reserve_unlocked,
    .start_send = start_send,
    .advance = advance,
    .release = release,
    .describe = describe,
    .is_well_formed = is_well_formed,
    .forget_message = forget_message,
    .create = create,
    .destroy = destroy,
    .forget_link = forget_link,
    .take_link_frame = take_link_frame,
};
