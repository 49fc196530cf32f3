#include "comm/channel.h"

#include "base/log.h"
#include "comm/comm.h"
#include "comm/parcel.h"
#include "comm/wire.h"

#include <stdlib.h>
#include <string.h>

enum {
    RECORDS_PER_POLL = 64,
    POLLS_PER_WORKER_POLL = 32
};

/* A frame that could not leave at once, or that came before its turn. */
typedef struct {
    fy_parcel_t parcel;
    uint64_t notify;
    size_t bytes;
    fy_frame_t frame;
    char payload[];
} packet_t;

static packet_t *make_packet(fy_link_t *link, const fy_frame_t *frame, const void *payload,
                             size_t bytes, uint64_t notify)
{
    packet_t *packet = malloc(sizeof *packet + bytes);
    if (!packet) {
        fy_link_doom(link, FERRY_ERR_NOMEM, "out of host memory for a message");
        return NULL;
    }
    *packet = (packet_t){.notify = notify, .bytes = bytes, .frame = *frame};
    if (bytes)
        memcpy(packet->payload, payload, bytes);
    return packet;
}

static void note_departure(fy_link_t *link, const packet_t *packet)
{
    fy_op_t *op = packet->notify ? fy_op_find(link->engine, packet->notify) : NULL;
    if (op) {
        op->delivered = true;
        fy_op_poke(op);
    }
}

/* ---- Through UCX ---- */

static void on_packet_sent(fy_parcel_t *parcel, const char *failure)
{
    fy_link_t *link = parcel->link;
    if (failure)
        fy_link_break(link, FERRY_ERR_PEER, failure);
    else
        note_departure(link, FY_OWNER(parcel, packet_t, parcel));
    if (fy_list_empty(&link->parcels))
        fy_progress_notify(link->engine);
}

static bool send_by_ucx(fy_link_t *link, const fy_frame_t *frame, const void *payload, size_t bytes,
                        uint64_t notify)
{
    fy_outcome_t outcome = fy_endpoint_send(&link->endpoint, frame, fy_frame_bytes(frame), payload,
                                            bytes, FY_SEND_EAGER, NULL);
    if (outcome == FY_BROKEN)
        fy_link_break(link, FERRY_ERR_PEER, ferry_last_error());
    packet_t *packet = outcome == FY_BUSY ? make_packet(link, frame, payload, bytes, notify) : NULL;
    if (packet) {
        fy_parcel_begin(&packet->parcel, link, on_packet_sent);
        outcome =
            fy_endpoint_send(&link->endpoint, &packet->frame, fy_frame_bytes(frame),
                             packet->payload, bytes, FY_SEND_EAGER, &packet->parcel.completion);
        link->engine->unarmed |= outcome == FY_STARTED;
        fy_parcel_follow(&packet->parcel, outcome);
    }
    return outcome == FY_FINISHED;
}

/* ---- Through a ring ---- */

/* A reader that falls asleep looks once more a moment later, so no fence is needed here. */
static bool write_record(fy_link_t *link, const fy_frame_t *frame, const void *payload,
                         size_t bytes)
{
    if (!fy_ring_write(&link->ring, frame, fy_frame_bytes(frame), payload, bytes))
        return false;
    if (atomic_load_explicit(&link->board->asleep, memory_order_relaxed) &&
        fy_list_empty(&link->parcels) && atomic_exchange(&link->board->asleep, false))
        send_by_ucx(link, &(fy_frame_t){.type = FY_WAKE, .from = frame->from}, NULL, 0, 0);
    return true;
}

static void congest(fy_link_t *link)
{
    if (!fy_list_linked(&link->congested_node))
        fy_list_append(&link->engine->congested, &link->congested_node);
}

static bool send_by_ring(fy_link_t *link, const fy_frame_t *frame, const void *payload,
                         size_t bytes, uint64_t notify)
{
    if (fy_list_empty(&link->backlog) && write_record(link, frame, payload, bytes))
        return true;
    packet_t *packet = make_packet(link, frame, payload, bytes, notify);
    if (packet) {
        fy_list_append(&link->backlog, &packet->parcel.node);
        congest(link);
    }
    return false;
}

bool fy_channel_send_piece(fy_link_t *link, const fy_frame_t *frame, const void *data, size_t bytes,
                           fy_op_t *op)
{
    if (fy_list_empty(&link->backlog) && write_record(link, frame, data, bytes))
        return true;
    if (!fy_list_linked(&op->stalled_node))
        fy_list_append(&link->stalled, &op->stalled_node);
    congest(link);
    return false;
}

static bool relieve(fy_link_t *link)
{
    bool moved = false;
    FY_EACH (node, &link->backlog) {
        packet_t *packet = FY_OWNER(node, packet_t, parcel.node);
        if (!write_record(link, &packet->frame, packet->payload, packet->bytes))
            return moved;
        note_departure(link, packet);
        fy_list_remove(node);
        free(packet);
        moved = true;
    }
    if (moved)
        fy_progress_notify(link->engine);
    /* One at a time, so that a long queue of sends is not walked for every piece. */
    if (!fy_list_empty(&link->stalled) && fy_ring_has_room(&link->ring, FY_RING_PIECE)) {
        fy_op_t *op = FY_OWNER(fy_list_pop(&link->stalled), fy_op_t, stalled_node);
        fy_op_poke(op);
        moved = true;
    }
    if (fy_list_empty(&link->stalled))
        fy_list_remove(&link->congested_node);
    return moved;
}

/* ---- Sending ---- */

static bool send_frame(fy_link_t *link, fy_frame_t *frame, const void *payload, size_t bytes,
                       uint64_t notify)
{
    frame->from = (uint32_t)link->engine->rank;
    frame->sequence = link->frames_sent++;
    return link->ring.ring ? send_by_ring(link, frame, payload, bytes, notify)
                           : send_by_ucx(link, frame, payload, bytes, notify);
}

bool fy_link_send(fy_link_t *link, fy_frame_t *frame, const void *payload, size_t bytes,
                  uint64_t notify)
{
    if (!link->opened)
        fy_link_open(link);
    return link->status == FERRY_OK && !link->cut &&
           send_frame(link, frame, payload, bytes, notify);
}

void fy_link_tell(fy_link_t *link, fy_frame_type_t type, uint64_t id)
{
    fy_link_send(link, &(fy_frame_t){.type = (uint8_t)type, .id = id}, NULL, 0, 0);
}

void fy_channel_close(fy_link_t *link, bool tell)
{
    if (tell && link->endpoint.handle)
        send_frame(link, &(fy_frame_t){.type = FY_CUT}, NULL, 0, 0);
    for (fy_list_t *node;
         (node = fy_list_pop(&link->early)) || (node = fy_list_pop(&link->backlog));)
        free(FY_OWNER(node, packet_t, parcel.node));
    while (fy_list_pop(&link->stalled))
        continue;
    fy_list_remove(&link->congested_node);
    link->ring.ring = NULL;
}

/* ---- Receiving ---- */

static packet_t *next_early(fy_link_t *link)
{
    FY_EACH (node, &link->early) {
        packet_t *packet = FY_OWNER(node, packet_t, parcel.node);
        if (packet->frame.sequence == link->frames_taken) {
            fy_list_remove(node);
            return packet;
        }
    }
    return NULL;
}

/* UCX may spread a long message over several lanes, where a short one can overtake it. */
static void take_in_order(fy_link_t *link, const fy_frame_t *frame, const fy_arrival_t *arrival)
{
    if (frame->sequence != link->frames_taken) {
        packet_t *packet = make_packet(link, frame, arrival->data, arrival->bytes, 0);
        if (packet)
            fy_list_append(&link->early, &packet->parcel.node);
        return;
    }
    link->frames_taken++;
    fy_dispatch(link, frame, arrival->data);
    for (packet_t *packet; (packet = next_early(link));) {
        link->frames_taken++;
        fy_dispatch(link, &packet->frame, packet->payload);
        free(packet);
    }
}

void fy_channel_receive(void *context, const fy_arrival_t *arrival)
{
    fy_engine_t *engine = context;
    fy_frame_t frame;
    if (!fy_frame_parse(arrival->header, arrival->header_bytes, arrival->bytes, engine->size,
                        &frame) ||
        (arrival->rendezvous && frame.type != FY_PIECE)) {
        fy_warn_once("a malformed message has arrived and was dropped");
        return;
    }
    fy_link_t *link = &engine->links[frame.from];
    if (link->cut || frame.type == FY_WAKE)
        return;
    link->heard = true;
    if (frame.type == FY_PIECE)
        fy_wire_take_piece(link, &frame, arrival, false);
    else
        take_in_order(link, &frame, arrival);
}

static bool read_rings(fy_engine_t *engine)
{
    bool events = false;
    unsigned count = engine->board ? fy_board_rings_in_use(engine->board, engine->size) : 0;
    for (unsigned i = 0; i < count; i++) {
        fy_ring_end_t *reader = &engine->readers[i];
        fy_arrival_t arrival;
        if (!reader->ring)
            *reader = fy_board_ring(engine->board, engine->size, i);
        for (int n = 0; n < RECORDS_PER_POLL && fy_ring_peek(reader, &arrival); n++) {
            fy_channel_receive(engine, &arrival);
            fy_ring_pop(reader, &arrival);
            events = true;
        }
    }
    return events;
}

bool fy_channels_poll(fy_engine_t *engine, bool thorough)
{
    bool events = false;
    if (thorough || engine->links_on_ucx || engine->parcels || engine->direct_gpu ||
        ++engine->polls % POLLS_PER_WORKER_POLL == 0)
        events = fy_worker_progress(engine->worker);
    FY_EACH (node, &engine->congested)
        events |= relieve(FY_OWNER(node, fy_link_t, congested_node));
    return read_rings(engine) || events;
}
