#include "comm/transport/channel.h"

#include "comm/transport/inflight.h"

#include <stdlib.h>
#include <string.h>

enum {
    RECORDS_PER_POLL = 64,
    POLLS_PER_WORKER_POLL = 32
};

/* A frame that could not leave at once, or that came before its turn. */
typedef struct {
    fy_inflight_t inflight;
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
        fy_link_fail(link, FERRY_ERR_NOMEM, "out of host memory for a message");
        return NULL;
    }
    *packet = (packet_t){.notify = notify, .bytes = bytes, .frame = *frame};
    if (bytes)
        memcpy(packet->payload, payload, bytes);
    return packet;
}

static void note_departure(fy_link_t *link, const packet_t *packet)
{
    if (packet->notify)
        link->transport->events->sent(link, packet->notify);
}

/* ---- Through UCX ---- */

static void on_packet_sent(fy_inflight_t *inflight, const char *failure)
{
    fy_link_t *link = inflight->link;
    if (failure)
        fy_link_fail_ucx(link, FERRY_ERR_PEER, failure);
    else
        note_departure(link, FY_OWNER(inflight, packet_t, inflight));
    if (fy_list_empty(&link->inflight))
        fy_core_notify(link->transport->core);
}

static bool send_by_ucx(fy_link_t *link, const fy_frame_t *frame, const void *payload, size_t bytes,
                        uint64_t notify)
{
    fy_outcome_t outcome = fy_endpoint_send(&link->endpoint, frame, fy_frame_bytes(frame), payload,
                                            bytes, FY_SEND_EAGER, NULL);
    if (outcome == FY_BROKEN)
        fy_link_fail_ucx(link, FERRY_ERR_PEER, ferry_last_error());
    packet_t *packet = outcome == FY_BUSY ? make_packet(link, frame, payload, bytes, notify) : NULL;
    if (packet) {
        fy_inflight_begin(&packet->inflight, link, on_packet_sent);
        outcome =
            fy_endpoint_send(&link->endpoint, &packet->frame, fy_frame_bytes(frame),
                             packet->payload, bytes, FY_SEND_EAGER, &packet->inflight.completion);
        fy_inflight_follow(&packet->inflight, outcome);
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
    if (atomic_load_explicit(&link->control->asleep, memory_order_relaxed) &&
        fy_list_empty(&link->inflight) && atomic_exchange(&link->control->asleep, false))
        send_by_ucx(link, &(fy_frame_t){.type = FY_FRAME_WAKE, .from = frame->from}, NULL, 0, 0);
    return true;
}

static void set_congested(fy_link_t *link, bool congested)
{
    fy_transport_t *transport = link->transport;
    if (congested == fy_list_linked(&link->congested_node))
        return;
    transport->core->polled += congested ? 1 : (size_t)-1;
    if (congested)
        fy_list_append(&transport->congested, &link->congested_node);
    else
        fy_list_remove(&link->congested_node);
}

static bool send_by_ring(fy_link_t *link, const fy_frame_t *frame, const void *payload,
                         size_t bytes, uint64_t notify)
{
    if (fy_list_empty(&link->backlog) && write_record(link, frame, payload, bytes))
        return true;
    packet_t *packet = make_packet(link, frame, payload, bytes, notify);
    if (packet) {
        fy_list_append(&link->backlog, &packet->inflight.node);
        set_congested(link, true);
    }
    return false;
}

bool fy_link_write_fragment(fy_link_t *link, const fy_frame_t *frame, const void *data,
                            size_t bytes, fy_stall_t *stall)
{
    if (fy_list_empty(&link->backlog) && write_record(link, frame, data, bytes))
        return true;
    stall->id = frame->id;
    if (!fy_list_linked(&stall->node))
        fy_list_append(&link->stalled, &stall->node);
    set_congested(link, true);
    return false;
}

static bool relieve(fy_link_t *link)
{
    bool moved = false;
    FY_EACH (node, &link->backlog) {
        packet_t *packet = FY_OWNER(node, packet_t, inflight.node);
        if (!write_record(link, &packet->frame, packet->payload, packet->bytes))
            return moved;
        note_departure(link, packet);
        fy_list_remove(node);
        free(packet);
        moved = true;
    }
    if (moved)
        fy_core_notify(link->transport->core);
    /* One at a time, so that a long queue of sends is not walked for every fragment. */
    if (!fy_list_empty(&link->stalled) && fy_ring_has_room(&link->ring, FY_RING_FRAGMENT)) {
        const fy_stall_t *stall = FY_OWNER(fy_list_pop(&link->stalled), fy_stall_t, node);
        link->transport->events->writable(link, stall->id);
        moved = true;
    }
    set_congested(link, !fy_list_empty(&link->stalled));
    return moved;
}

/* ---- Sending ---- */

static bool send_frame(fy_link_t *link, fy_frame_t *frame, const void *payload, size_t bytes,
                       uint64_t notify)
{
    frame->from = link->alias;
    frame->sequence = link->frames_sent++;
    return link->ring.ring ? send_by_ring(link, frame, payload, bytes, notify)
                           : send_by_ucx(link, frame, payload, bytes, notify);
}

bool fy_link_send(fy_link_t *link, fy_frame_t *frame, const void *payload, size_t bytes,
                  uint64_t notify)
{
    if (!link->opened)
        fy_link_open(link);
    return fy_link_is_good(link) && send_frame(link, frame, payload, bytes, notify);
}

void fy_link_tell(fy_link_t *link, fy_frame_type_t type, uint64_t id)
{
    fy_link_send(link, &(fy_frame_t){.type = (uint8_t)type, .id = id}, NULL, 0, 0);
}

void fy_channel_close(fy_link_t *link, bool tell)
{
    if (tell && link->endpoint.handle)
        send_frame(link, &(fy_frame_t){.type = FY_FRAME_CLOSE}, NULL, 0, 0);
    for (fy_list_t *node;
         (node = fy_list_pop(&link->early)) || (node = fy_list_pop(&link->backlog));)
        free(FY_OWNER(node, packet_t, inflight.node));
    while (fy_list_pop(&link->stalled))
        continue;
    set_congested(link, false);
    link->ring.ring = NULL;
}

/* ---- Receiving ---- */

static packet_t *next_early(fy_link_t *link)
{
    FY_EACH (node, &link->early) {
        packet_t *packet = FY_OWNER(node, packet_t, inflight.node);
        if (packet->frame.sequence == link->frames_taken) {
            fy_list_remove(node);
            return packet;
        }
    }
    return NULL;
}

/* UCX may spread a long message over several of its lanes, where a short one can overtake it. */
static void take_in_order(fy_link_t *link, const fy_frame_t *frame, const fy_arrival_t *arrival)
{
    const fy_link_events_t *events = link->transport->events;
    if (frame->sequence != link->frames_taken) {
        packet_t *packet = make_packet(link, frame, arrival->data, arrival->bytes, 0);
        if (packet)
            fy_list_append(&link->early, &packet->inflight.node);
        return;
    }
    link->frames_taken++;
    events->frame(link, frame, arrival->data, arrival->bytes);
    for (packet_t *packet; (packet = next_early(link));) {
        link->frames_taken++;
        events->frame(link, &packet->frame, packet->payload, packet->bytes);
        free(packet);
    }
}

void fy_warn_malformed(void)
{
    fy_warn_once_later("a malformed message has arrived and was dropped");
}

/* NULL for a dynamic peer whose place has been given back, or given to another. */
static fy_link_t *link_of(const fy_transport_t *transport, uint32_t number)
{
    uint32_t ranks = (uint32_t)transport->core->size;
    if (number < ranks)
        return &transport->links[number];
    fy_link_t *link = &transport->links[ranks + (number - ranks) % FY_DYNAMIC_LINKS];
    return link->number == number ? link : NULL;
}

void fy_channel_receive(void *context, const fy_arrival_t *arrival)
{
    fy_transport_t *transport = context;
    fy_frame_t frame;
    if (!fy_frame_parse(arrival->header, arrival->header_bytes, arrival->bytes, &frame) ||
        (arrival->rendezvous && frame.type != FY_FRAME_FRAGMENT)) {
        fy_warn_malformed();
        return;
    }
    fy_link_t *link = link_of(transport, frame.from);
    if (!link || link->closed || frame.type == FY_FRAME_WAKE)
        return;
    link->heard = true;
    if (frame.type == FY_FRAME_FRAGMENT)
        transport->events->fragment(link, &frame, arrival, false);
    else
        take_in_order(link, &frame, arrival);
}

static inline bool read_ring(fy_transport_t *transport, fy_ring_end_t *reader)
{
    fy_arrival_t arrival;
    int records = 0;
    for (; records < RECORDS_PER_POLL && fy_ring_peek(reader, &arrival); records++) {
        fy_channel_receive(transport, &arrival);
        fy_ring_pop(reader, &arrival);
    }
    return records;
}

static bool read_rings(fy_transport_t *transport)
{
    bool events = false;
    int ranks = transport->core->size;
    unsigned count = transport->control ? fy_control_rings_in_use(transport->control, ranks) : 0;
    for (unsigned i = 0; i < count; i++) {
        fy_ring_end_t *reader = &transport->readers[i];
        if (!reader->ring)
            *reader = fy_control_ring(transport->control, ranks, i);
        events |= read_ring(transport, reader);
    }
    FY_EACH (node, &transport->dynamic_readers)
        events |=
            read_ring(transport, &FY_OWNER(node, fy_link_t, dynamic.reader_node)->dynamic.reader);
    return events;
}

bool fy_channels_poll(fy_transport_t *transport, bool thorough)
{
    bool events = false;
    if (thorough || transport->links_on_ucx || transport->inflight || transport->core->ucx_gpu ||
        ++transport->polls % POLLS_PER_WORKER_POLL == 0)
        events = fy_worker_progress(transport->worker);
    FY_EACH (node, &transport->congested)
        events |= relieve(FY_OWNER(node, fy_link_t, congested_node));
    return read_rings(transport) || events;
}
