#include "comm/wire.h"

#include "comm/comm.h"
#include "comm/copy.h"
#include "comm/match.h"
#include "comm/trail.h"

#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 8,             /* pieces of one send in flight */
    TURN_BYTES = 1 << 20,   /* what a send may hand over before the rest of the engine has a turn */
    TCP_PIECE = 256 << 10,  /* fits one of the TCP segments that Ferry configures */
    LEAST_SHARE = 64 << 10, /* of a message that is cut finer, so that every porter has some */
    SEGMENT_PIECE = 8 << 10, /* fits one segment of shared memory or InfiniBand */
    LARGE_PIECE = 4 << 20,
    GPU_PIECE = 1 << 30
};

static bool is_direct(const fy_op_t *op)
{
    return op->plan.route == FERRY_ROUTE_DIRECT;
}

static unsigned memory_flags(const fy_op_t *op)
{
    return is_direct(op) && op->plan.port && op->plan.memory.device->kind == FERRY_DEVICE_CUDA
               ? FY_GPU_MEMORY
               : 0;
}

static fy_piece_t *make_piece(fy_op_t *op, const fy_frame_t *frame, size_t bytes)
{
    fy_piece_t *piece = malloc(sizeof *piece);
    if (piece)
        *piece = (fy_piece_t){.op = op, .frame = *frame, .bytes = bytes};
    else
        fy_link_doom(op->link, FERRY_ERR_NOMEM, "out of host memory for a piece of a message");
    return piece;
}

static fy_piece_t *take_next_landed(fy_op_t *op)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a piece leaves the list before it is freed */
    FY_EACH (node, &op->wire.ahead) {
        fy_piece_t *piece = FY_OWNER(node, fy_piece_t, parcel.node);
        if (piece->frame.offset == op->wire.moved) {
            fy_list_remove(node);
            return piece;
        }
    }
    return NULL;
}

static void close_gaps(fy_op_t *op)
{
    for (fy_piece_t *piece; (piece = take_next_landed(op));) {
        op->wire.moved += piece->bytes;
        free(piece);
    }
}

static void land(fy_op_t *op, size_t offset, size_t bytes)
{
    if (offset == op->wire.moved) {
        op->wire.moved += bytes;
        close_gaps(op);
        fy_op_poke(op);
        return;
    }
    fy_piece_t *piece = make_piece(op, &(fy_frame_t){.offset = offset}, bytes);
    if (piece)
        fy_list_append(&op->wire.ahead, &piece->parcel.node);
}

void fy_wire_release(fy_op_t *op)
{
    for (fy_list_t *node; (node = fy_list_pop(&op->wire.ahead));)
        free(FY_OWNER(node, fy_piece_t, parcel.node));
}

static void end_piece(fy_parcel_t *parcel, const char *failure)
{
    const fy_piece_t *piece = FY_OWNER(parcel, fy_piece_t, parcel);
    fy_op_t *op = piece->op;
    if (failure)
        fy_link_doom(op->link, FERRY_ERR_PEER, "the connection broke in mid-transfer: %s", failure);
    else if (!op->plan.sends)
        land(op, piece->frame.offset, piece->bytes);
    op->link->heard = true;
    op->wire.in_flight--;
    if (op->comm)
        op->comm->members[op->peer].pieces--;
    fy_op_touch(op, -1);
    fy_op_poke(op);
    fy_op_drop(op);
}

static fy_piece_t *begin_piece(fy_op_t *op, const fy_frame_t *frame, size_t bytes)
{
    fy_piece_t *piece = make_piece(op, frame, bytes);
    if (!piece)
        return NULL;
    fy_parcel_begin(&piece->parcel, op->link, end_piece);
    fy_op_hold(op);
    fy_op_touch(op, 1);
    op->wire.in_flight++;
    op->comm->members[op->peer].pieces++;
    return piece;
}

static void follow_piece(fy_piece_t *piece, fy_outcome_t outcome)
{
    piece->op->engine->unarmed = true;
    fy_parcel_follow(&piece->parcel, outcome);
}

/* ---- Sending ---- */

static bool copy_to_self(fy_op_t *op, const char *source, size_t bytes)
{
    bool to_self = op->link->rank == op->engine->rank && !op->wire.gpu_at_peer && !memory_flags(op);
    fy_message_t *message = to_self ? fy_message_find(op->link, op->id) : NULL;
    if (message && message->op && bytes) {
        memmove(message->op->wire.landing + op->wire.moved, source, bytes);
        land(message->op, op->wire.moved, bytes);
    }
    return to_self;
}

/* Staging that no other post or replay will use stays as it is, whatever becomes of the send. */
static bool source_is_safe(const fy_op_t *op)
{
    const fy_plan_t *plan = &op->plan;
    return plan->staging && plan->staging->users == 1 && !fy_plan_can_lend(plan);
}

static fy_frame_t next_frame(const fy_op_t *op)
{
    return (fy_frame_t){
        .type = FY_PIECE,
        .from = (uint32_t)op->engine->rank,
        .offset = op->wire.moved,
        .id = op->id,
    };
}

static void hand_to_porter(fy_op_t *op, fy_trail_t *trail, const char *source, size_t bytes)
{
    fy_frame_t frame = next_frame(op);
    op->wire.sealed = op->wire.moved + bytes == op->length && source_is_safe(op);
    frame.flags = op->wire.sealed ? FY_FRAME_SEALED : 0;
    fy_piece_t *piece = begin_piece(op, &frame, bytes);
    if (!piece)
        return;
    piece->source = source;
    fy_trail_send(trail, piece);
}

/* False if the piece has to wait for room on the ring. */
static bool send_piece(fy_op_t *op, const char *source, size_t bytes, unsigned flags)
{
    fy_endpoint_t *endpoint = &op->link->endpoint;
    fy_frame_t frame = next_frame(op);
    /* A last piece that leaves within the call can be its own seal. */
    bool last = op->wire.moved + bytes == op->length;
    bool seals = last && (!op->wire.in_flight || source_is_safe(op));
    frame.flags = seals ? FY_FRAME_SEALED : 0;
    if (flags == FY_SEND_EAGER && op->link->ring.ring) {
        bool written = fy_channel_send_piece(op->link, &frame, source, bytes, op);
        op->wire.sealed = seals && written;
        return written;
    }
    op->wire.sealed = seals;
    if (seals && !source_is_safe(op)) {
        if (flags == FY_SEND_EAGER && fy_endpoint_send(endpoint, &frame, sizeof frame, source,
                                                       bytes, flags, NULL) == FY_FINISHED)
            return true;
        op->wire.sealed = false;
        frame.flags = 0;
    }
    fy_piece_t *piece = begin_piece(op, &frame, bytes);
    if (piece)
        follow_piece(piece, fy_endpoint_send(endpoint, &piece->frame, sizeof frame, source, bytes,
                                             flags, &piece->parcel.completion));
    return true;
}

/* TCP and shared memory copy the data either way. There a rendezvous would add a round trip, and
 * would let a peer that has been given up write to the buffer later on. */
static size_t piece_size(fy_op_t *op, unsigned *flags)
{
    *flags = FY_SEND_EAGER;
    if (memory_flags(op) || op->wire.gpu_at_peer) {
        *flags = FY_SEND_RENDEZVOUS | memory_flags(op);
        return GPU_PIECE;
    }
    if (op->link->rank == op->engine->rank)
        return LARGE_PIECE;
    if (op->link->ring.ring)
        return FY_RING_PIECE;
    if (op->length <= SEGMENT_PIECE || op->link->medium == FY_MEDIUM_SHARED_MEMORY)
        return SEGMENT_PIECE;
    if (fy_trails_suit(op->link, op->length) && fy_trail_choose(op->link))
        return FY_MIN(FY_MAX(op->length / WINDOW / LEAST_SHARE, 1) * LEAST_SHARE, TCP_PIECE);
    if (op->link->medium == FY_MEDIUM_TCP)
        return TCP_PIECE;
    *flags = FY_SEND_RENDEZVOUS;
    return LARGE_PIECE;
}

static void send_pieces(fy_op_t *op, const char *source, size_t available)
{
    unsigned flags;
    size_t most = piece_size(op, &flags);
    size_t turn_end = op->wire.moved + TURN_BYTES;
    bool by_porters = flags == FY_SEND_EAGER && fy_trails_suit(op->link, op->length);
    unsigned window = FY_MAX(WINDOW, by_porters ? 2 * op->engine->porters.count : 0);
    while (op->wire.moved < available && op->wire.in_flight < window) {
        if (op->link->status != FERRY_OK)
            return;
        fy_trail_t *trail = by_porters ? fy_trail_choose(op->link) : NULL;
        if (!trail && op->wire.moved >= turn_end) {
            fy_list_remove(&op->poked_node);
            fy_op_sleep(op, FY_NEXT_STEP, 1);
            return;
        }
        size_t bytes = FY_MIN(available - op->wire.moved, most);
        if (trail)
            hand_to_porter(op, trail, source + op->wire.moved, bytes);
        else if (!copy_to_self(op, source + op->wire.moved, bytes) &&
                 !send_piece(op, source + op->wire.moved, bytes, flags))
            return;
        op->wire.moved += bytes;
    }
    if (op->wire.moved == op->length && !op->wire.in_flight && !op->wire.sealed) {
        op->wire.sealed = true;
        fy_link_tell(op->link, FY_SEAL, op->id);
    }
}

static void send_prepaid(fy_op_t *op)
{
    fy_frame_t frame = {.type = FY_PAYLOAD, .id = op->id, .bytes = op->length};
    op->wire.sealed = true;
    op->delivered = fy_link_send(op->link, &frame, op->plan.staging->data, op->length, op->id);
}

static void advance_send(fy_op_t *op)
{
    const fy_plan_t *plan = &op->plan;
    if (op->wire.prepaid && op->loaded == op->length && !op->wire.sealed)
        send_prepaid(op);
    if (!op->wire.cleared || !op->ready)
        return;
    if (!plan->port || is_direct(op)) {
        send_pieces(op, plan->buffer, op->loaded);
    } else if (plan->preload && plan->staged) {
        send_pieces(op, plan->staging->data, op->loaded);
    } else if (op->loaded == op->length && fy_copy_get_staging(op)) {
        if (!op->copy.from)
            op->copy = fy_copy_open(op, plan->staging->data, fy_plan_exposed(plan), op->length);
        op->copy.remote = true;
        send_pieces(op, plan->staging->data, op->copy.done);
    }
}

/* ---- Receiving ---- */

static void fetch(fy_op_t *op, const fy_frame_t *frame, const fy_arrival_t *arrival)
{
    fy_piece_t *piece = begin_piece(op, frame, arrival->bytes);
    if (piece)
        follow_piece(piece, fy_worker_fetch(op->engine->worker, arrival->rendezvous,
                                            op->wire.landing + frame->offset, arrival->bytes,
                                            memory_flags(op), &piece->parcel.completion));
}

/* The operation may fail meanwhile, but keeps its landing. */
static void copy_unlocked(fy_op_t *op, size_t offset, const fy_arrival_t *arrival)
{
    fy_engine_t *engine = op->engine;
    char *to = op->wire.landing + offset;
    fy_op_hold(op);
    fy_op_touch(op, 1);
    fy_unlock(engine);
    memcpy(to, arrival->data, arrival->bytes);
    fy_lock(engine);
    if (op->status == FERRY_PENDING)
        land(op, offset, arrival->bytes);
    fy_op_touch(op, -1);
    fy_op_drop(op);
}

void fy_wire_take_piece(fy_link_t *link, const fy_frame_t *frame, const fy_arrival_t *arrival,
                        bool may_unlock)
{
    fy_message_t *message = fy_message_find(link, frame->id);
    fy_op_t *op = message ? message->op : NULL;
    if (!op || !op->wire.cleared || op->delivered)
        return;
    if (frame->offset + arrival->bytes > op->length || (memory_flags(op) && !arrival->rendezvous)) {
        fy_link_doom(link, FERRY_ERR_TRANSPORT, "it sent a piece that does not fit its message");
        return;
    }
    op->wire.sealed |= (frame->flags & FY_FRAME_SEALED) != 0;
    if (arrival->rendezvous) {
        fetch(op, frame, arrival);
    } else if (may_unlock && arrival->bytes) {
        copy_unlocked(op, frame->offset, arrival);
    } else {
        if (arrival->bytes)
            memcpy(op->wire.landing + frame->offset, arrival->data, arrival->bytes);
        land(op, frame->offset, arrival->bytes);
    }
}

/* False while the data has nowhere to go. */
static bool find_landing(fy_op_t *op)
{
    const fy_plan_t *plan = &op->plan;
    if (!plan->port || !op->length || (is_direct(op) && !op->message->buffered)) {
        op->wire.landing = plan->buffer;
        if (op->route == FERRY_ROUTE_IPC)
            op->route = FERRY_ROUTE_STAGED;
        return op->ready;
    }
    if ((plan->borrowed && !op->ready) || !fy_copy_get_staging(op))
        return false;
    op->wire.landing = plan->staging->data;
    op->copy = fy_copy_open(op, fy_plan_own(plan), op->wire.landing, 0);
    if (!is_direct(op))
        op->route = FERRY_ROUTE_STAGED;
    return true;
}

static void clear(fy_op_t *op)
{
    const fy_message_t *message = op->message;
    op->wire.cleared = true;
    if (!message->buffered) {
        fy_frame_t frame = {
            .type = FY_CLEAR,
            .route = op->route,
            .flags = op->length && memory_flags(op) ? FY_FRAME_GPU : 0,
            .id = message->id,
        };
        fy_link_send(op->link, &frame, NULL, 0, 0);
        if (fy_trails_suit(op->link, op->length) && !memory_flags(op))
            fy_trails_offer(op->link, false);
        return;
    }
    if (op->length)
        memcpy(op->wire.landing, message->payload, op->length);
    op->wire.moved = op->length;
    op->wire.sealed = true;
}

static void advance_receive(fy_op_t *op)
{
    if (!op->wire.cleared) {
        if ((op->message->buffered && !op->message->ready) || !find_landing(op))
            return;
        clear(op);
    }
    bool whole = op->wire.sealed && op->wire.moved == op->length;
    op->copy.available = op->wire.moved;
    op->copy.final = whole;
    if (!whole || op->delivered)
        return;
    op->delivered = true;
    fy_copy_offer(op); /* before the answer, which may cost a system call */
    if (!op->message->buffered)
        fy_link_send(op->link,
                     &(fy_frame_t){.type = FY_DONE, .route = op->route, .id = op->message->id},
                     NULL, 0, 0);
}

void fy_wire_advance(fy_op_t *op)
{
    if (op->plan.sends)
        advance_send(op);
    else
        advance_receive(op);
}
