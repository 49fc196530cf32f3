#include "comm/route/rndv.h"

#include "comm/request/message.h"
#include "comm/request/op_pool.h"
#include "comm/request/op_state.h"
#include "comm/request/timer.h"
#include "comm/stream/reuse.h"
#include "comm/transport/tcp_lane.h"

#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 8,                /* fragments of one send in flight */
    TURN_BYTES = 1 << 20,      /* what a send may hand over before the rest of the engine runs */
    COPY_FRAGMENT = 256 << 10, /* fits one of the TCP segments that Ferry configures */
    LEAST_SHARE = 64 << 10,    /* of a message that is cut finer, so that every lane has some */
    SHORT_FRAGMENT = 8 << 10,  /* fits one segment of shared memory or InfiniBand */
    FABRIC_EAGER = 64 << 10,   /* copying this costs less than a second handshake */
    FABRIC_FRAGMENT = 4 << 20,
    GPU_FRAGMENT = 1 << 30
};

typedef struct fy_range {
    struct fy_range *next;
    size_t offset, bytes;
} range_t;

static unsigned memory_flags(const fy_op_t *op)
{
    const fy_buffer_t *buffer = &op->plan.buffer;
    return op->route->gpu_direct && buffer->ctx && buffer->memory.device->kind != FERRY_DEVICE_CPU
               ? FY_GPU_MEMORY
               : 0;
}

static void *allocate(fy_op_t *op, size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        fy_link_fail(op->link, FERRY_ERR_NOMEM, "out of host memory for a fragment of a message");
    return memory;
}

static void note_progress(fy_op_t *op)
{
    const fy_rndv_t *rndv = fy_rndv(op);
    if (op->message)
        op->message->arrived = rndv->state == FY_RNDV_SEALED && rndv->moved == op->length;
    fy_op_schedule(op);
}

static void land(fy_op_t *op, size_t offset, size_t bytes)
{
    fy_rndv_t *rndv = fy_rndv(op);
    if (offset != rndv->moved) {
        range_t *range = allocate(op, sizeof *range);
        if (range) {
            *range = (range_t){rndv->ahead, offset, bytes};
            rndv->ahead = range;
        }
        return;
    }
    rndv->moved += bytes;
    for (range_t **place = &rndv->ahead, *range; (range = *place);) {
        if (range->offset != rndv->moved) {
            place = &range->next;
            continue;
        }
        rndv->moved += range->bytes;
        *place = range->next;
        free(range);
        place = &rndv->ahead;
    }
    note_progress(op);
}

void fy_rndv_release(fy_op_t *op)
{
    fy_rndv_t *rndv = fy_rndv(op);
    fy_list_remove(&rndv->stall.node);
    for (range_t *range; (range = rndv->ahead);) {
        rndv->ahead = range->next;
        free(range);
    }
}

static void end_fragment(fy_inflight_t *inflight, const char *failure)
{
    const fy_fragment_t *fragment = FY_OWNER(inflight, fy_fragment_t, inflight);
    fy_op_t *op = fragment->owner;
    if (failure)
        fy_link_fail_ucx(op->link, FERRY_ERR_PEER, failure);
    else if (!op->plan.sends)
        land(op, fragment->frame.offset, fragment->bytes);
    op->link->heard = true;
    fy_rndv(op)->in_flight--;
    if (op->comm)
        op->comm->members[op->peer].fragments--;
    fy_op_count_access(op, -1);
    fy_op_schedule(op);
    fy_op_unref(op);
}

static fy_fragment_t *begin_fragment(fy_op_t *op, const fy_frame_t *frame, size_t bytes)
{
    fy_fragment_t *fragment = allocate(op, sizeof *fragment);
    if (!fragment)
        return NULL;
    *fragment = (fy_fragment_t){.owner = op, .frame = *frame, .bytes = bytes};
    fy_inflight_begin(&fragment->inflight, op->link, end_fragment);
    fy_op_ref(op);
    fy_op_count_access(op, 1);
    fy_rndv(op)->in_flight++;
    op->comm->members[op->peer].fragments++;
    return fragment;
}

void fy_rndv_take_frame(fy_op_t *op, const fy_frame_t *frame, const void *payload)
{
    (void)payload;
    fy_rndv_t *rndv = fy_rndv(op);
    if (frame->type == FY_FRAME_CTS && rndv->state == FY_RNDV_WAIT_CTS) {
        rndv->state = FY_RNDV_MOVING;
        rndv->gpu_at_peer = frame->flags & FY_FLAG_GPU;
    } else if (frame->type == FY_FRAME_SEAL && rndv->state == FY_RNDV_MOVING) {
        rndv->state = FY_RNDV_SEALED;
        note_progress(op);
    }
}

/* ---- Sending ---- */

void fy_envelope_send(fy_op_t *op, unsigned flags, const void *payload, size_t bytes)
{
    bool ready = op->ready && op->loaded == op->length && !(flags & FY_FLAG_PREPAID);
    fy_frame_t frame = {
        .type = FY_FRAME_ENVELOPE,
        .subtype = op->plan.terms.label,
        .route = (uint8_t)op->route->id,
        .flags = (uint8_t)(flags | (ready ? FY_FLAG_READY : 0)),
        .context = op->comm->members[op->peer].context,
        .tag = op->tag,
        .id = op->id,
        .bytes = op->length,
    };
    fy_link_send(op->link, &frame, payload, bytes, 0);
}

static void copy_to_self(fy_op_t *op, const char *source, size_t bytes)
{
    size_t offset = fy_rndv(op)->moved;
    fy_message_t *message = fy_message_find(op->requests, op->link, op->id);
    if (message && message->op) {
        memmove(fy_rndv(message->op)->landing + offset, source, bytes);
        land(message->op, offset, bytes);
    }
}

/* Staging that no other post or replay will use stays as it is, whatever becomes of the send, until
 * UCX lets go of it. A key that lasts is good beyond that. */
static bool source_is_safe(const fy_op_t *op, unsigned flags)
{
    const fy_buffer_t *buffer = &op->plan.buffer;
    if ((flags & FY_SEND_RENDEZVOUS) && fy_endpoint_keys_last(&op->link->endpoint))
        return false;
    return buffer->staging && buffer->staging->users == 1 && !fy_block_can_lend(buffer);
}

/* False if it has to wait for room on the ring. A last fragment can be its own seal, if it leaves
 * within the call and after all others, or if its source is safe. */
static bool send_fragment(fy_op_t *op, fy_lane_t *lane, const char *source, size_t bytes,
                          unsigned flags)
{
    fy_rndv_t *rndv = fy_rndv(op);
    fy_link_t *link = op->link;
    bool last = rndv->moved + bytes == op->length;
    bool safe = last && source_is_safe(op, flags);
    bool seals = safe || (last && !rndv->in_flight);
    bool at_once = !lane && flags == FY_SEND_EAGER;
    fy_frame_t frame = {
        .type = FY_FRAME_FRAGMENT,
        .flags = seals ? FY_FLAG_SEALED : 0,
        .from = link->alias,
        .offset = rndv->moved,
        .id = op->id,
    };
    if (at_once && link->ring.ring) {
        if (!fy_link_write_fragment(link, &frame, source, bytes, &rndv->stall))
            return false;
    } else if (!(at_once && seals && !safe &&
                 fy_endpoint_send(&link->endpoint, &frame, sizeof frame, source, bytes, flags,
                                  NULL) == FY_FINISHED)) {
        frame.flags = safe ? FY_FLAG_SEALED : 0;
        fy_fragment_t *fragment = begin_fragment(op, &frame, bytes);
        if (!fragment)
            return false;
        fragment->source = source;
        if (lane)
            fy_lane_send(lane, fragment);
        else
            fy_inflight_follow(&fragment->inflight,
                               fy_endpoint_send(&link->endpoint, &fragment->frame, sizeof frame,
                                                source, bytes, flags,
                                                &fragment->inflight.completion));
    }
    if (frame.flags)
        rndv->state = FY_RNDV_SEALED;
    return true;
}

typedef struct {
    size_t bytes;
    unsigned flags;
    bool to_self, by_lanes;
} cut_t;

/* TCP and shared memory copy the data either way. There UCX's own rendezvous would add a round
 * trip, and would let a peer that has been given up write to the buffer later on. */
static cut_t choose_cut(fy_op_t *op)
{
    const fy_link_t *link = op->link;
    if (memory_flags(op) || fy_rndv(op)->gpu_at_peer)
        return (cut_t){.bytes = GPU_FRAGMENT, .flags = FY_SEND_RENDEZVOUS | memory_flags(op)};
    if (fy_link_is_self(link))
        return (cut_t){.bytes = COPY_FRAGMENT, .to_self = true};
    if (link->ring.ring)
        return (cut_t){.bytes = FY_RING_FRAGMENT, .flags = FY_SEND_EAGER};
    if (link->medium == FY_MEDIUM_OTHER && op->length <= FABRIC_EAGER)
        return (cut_t){.bytes = FABRIC_EAGER, .flags = FY_SEND_EAGER};
    if (op->length <= SHORT_FRAGMENT || link->medium == FY_MEDIUM_SHARED_MEMORY)
        return (cut_t){.bytes = SHORT_FRAGMENT, .flags = FY_SEND_EAGER};
    if (link->medium == FY_MEDIUM_OTHER)
        return (cut_t){.bytes = FABRIC_FRAGMENT, .flags = FY_SEND_RENDEZVOUS};
    bool by_lanes = fy_lanes_suit(link, op->length) && fy_lane_choose(link);
    size_t share = FY_MAX(op->length / WINDOW / LEAST_SHARE, 1) * LEAST_SHARE;
    return (cut_t){.bytes = by_lanes ? FY_MIN(share, COPY_FRAGMENT) : COPY_FRAGMENT,
                   .flags = FY_SEND_EAGER,
                   .by_lanes = by_lanes};
}

void fy_rndv_send(fy_op_t *op, const char *source, size_t available)
{
    fy_rndv_t *rndv = fy_rndv(op);
    if (rndv->state != FY_RNDV_MOVING || !op->ready)
        return;
    cut_t cut = choose_cut(op);
    size_t turn_end = rndv->moved + TURN_BYTES;
    unsigned window = FY_MAX(WINDOW, cut.by_lanes ? 2 * op->link->transport->tcp.count : 0);
    while (rndv->moved < available && rndv->in_flight < window) {
        if (op->link->status != FERRY_OK)
            return;
        fy_lane_t *lane = cut.by_lanes ? fy_lane_choose(op->link) : NULL;
        if (!lane && rndv->moved >= turn_end) {
            fy_list_remove(&op->queue_node);
            fy_op_sleep(op, FY_DELAY_YIELD, 1);
            return;
        }
        size_t bytes = FY_MIN(available - rndv->moved, cut.bytes);
        if (cut.to_self)
            copy_to_self(op, source + rndv->moved, bytes);
        else if (!send_fragment(op, lane, source + rndv->moved, bytes, cut.flags))
            return;
        rndv->moved += bytes;
    }
    if (rndv->moved == op->length && !rndv->in_flight && rndv->state == FY_RNDV_MOVING) {
        rndv->state = FY_RNDV_SEALED;
        fy_link_tell(op->link, FY_FRAME_SEAL, op->id);
    }
}

/* ---- Receiving ---- */

/* The operation may fail meanwhile, but keeps its landing. */
static void copy_may_unlock(fy_op_t *op, size_t offset, const fy_arrival_t *arrival)
{
    fy_core_t *core = op->requests->core;
    char *to = fy_rndv(op)->landing + offset;
    fy_op_ref(op);
    fy_op_count_access(op, 1);
    fy_unlock(core);
    memcpy(to, arrival->data, arrival->bytes);
    fy_lock(core);
    if (!fy_op_ended(op))
        land(op, offset, arrival->bytes);
    fy_op_count_access(op, -1);
    fy_op_unref(op);
}

void fy_rndv_take_fragment(fy_op_t *op, const fy_frame_t *frame, const fy_arrival_t *arrival,
                           bool may_unlock)
{
    fy_rndv_t *rndv = fy_rndv(op);
    if (rndv->state < FY_RNDV_MOVING)
        return;
    if (!arrival->bytes || frame->offset + arrival->bytes > op->length ||
        (memory_flags(op) && !arrival->rendezvous)) {
        fy_link_fail(op->link, FERRY_ERR_TRANSPORT,
                     "it sent a fragment that does not fit its message");
        return;
    }
    if (frame->flags & FY_FLAG_SEALED)
        rndv->state = FY_RNDV_SEALED;
    if (arrival->rendezvous) {
        fy_fragment_t *fragment = begin_fragment(op, frame, arrival->bytes);
        if (fragment)
            fy_inflight_follow(&fragment->inflight,
                               fy_worker_fetch(op->link->transport->worker, arrival->rendezvous,
                                               rndv->landing + frame->offset, arrival->bytes,
                                               memory_flags(op), &fragment->inflight.completion));
    } else if (may_unlock) {
        copy_may_unlock(op, frame->offset, arrival);
    } else {
        memcpy(rndv->landing + frame->offset, arrival->data, arrival->bytes);
        land(op, frame->offset, arrival->bytes);
    }
}

bool fy_rndv_wants_landing(fy_op_t *op)
{
    return fy_rndv(op)->state == FY_RNDV_WAIT_CTS &&
           (!op->message->buffered || op->message->arrived);
}

void fy_rndv_accept(fy_op_t *op, char *landing)
{
    fy_rndv_t *rndv = fy_rndv(op);
    const fy_message_t *message = op->message;
    rndv->landing = landing;
    if (message->buffered) {
        if (op->length)
            memcpy(landing, message->payload, op->length);
        rndv->moved = op->length;
        rndv->state = FY_RNDV_SEALED;
        return;
    }
    fy_frame_t cts = {
        .type = FY_FRAME_CTS,
        .route = (uint8_t)op->reported,
        .flags = op->length && memory_flags(op) ? FY_FLAG_GPU : 0,
        .id = message->id,
    };
    rndv->state = FY_RNDV_MOVING;
    fy_link_send(op->link, &cts, NULL, 0, 0);
    if (fy_lanes_suit(op->link, op->length) && !memory_flags(op))
        fy_lanes_offer(op->link, false);
}

void fy_rndv_finish(fy_op_t *op)
{
    if (op->state != FY_OP_MATCHED || fy_rndv(op)->state != FY_RNDV_SEALED || !op->message->arrived)
        return;
    op->state = FY_OP_DELIVERED;
    if (!op->message->buffered)
        fy_message_answer(op->message, FY_FRAME_FIN, op->reported);
}
