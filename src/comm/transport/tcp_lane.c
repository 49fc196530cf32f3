#include "comm/transport/tcp_lane.h"

#include "comm/transport/channel.h"
#include "ucx/shortage.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

enum {
    SHORTEST_MESSAGE = 256 << 10,
    MOST_PEERS = 16, /* each way, since a peer takes descriptors of every thread */
    GRACE_TICKS = 3
};

typedef enum {
    LANE_NEW,
    LANE_CONNECTING,
    LANE_OPEN,
    LANE_BROKEN,
    LANE_CLOSED,
    LANE_ABANDONED
} lane_state_t;

struct fy_lane {
    fy_endpoint_t endpoint; /* its thread's alone */
    fy_link_t *link;
    fy_tcp_thread_t *thread;
    uint64_t number;
    lane_state_t state;
    fy_list_t due_node;
    fy_list_t queued, sent; /* fragments */
    unsigned load;          /* how many those are */
    unsigned grace;         /* ticks until its breaking fails the link; zero if it does not */
    char address[];
};

bool fy_lanes_suit(const fy_link_t *link, size_t bytes)
{
    return bytes >= SHORTEST_MESSAGE && link->medium == FY_MEDIUM_TCP && !fy_link_is_dynamic(link);
}

/* Lanes only add speed, so they leave room for a further link. */
static bool can_afford_lanes(const fy_transport_t *transport)
{
    if (fy_ucx_check_room((int)transport->tcp.count + 1) == FERRY_OK)
        return true;
    fy_warn_once_later("long messages do without the threads for TCP: %s", ferry_last_error());
    return false;
}

/* ---- Receiving ---- */

void fy_lanes_offer(fy_link_t *link, bool mutual)
{
    fy_transport_t *transport = link->transport;
    if (link->lanes_offered || transport->tcp.senders == MOST_PEERS)
        return;
    link->lanes_offered = true;
    if (transport->tcp.count && !can_afford_lanes(transport))
        return;
    transport->tcp.senders++;
    for (unsigned i = 0; i < transport->tcp.count; i++) {
        fy_frame_t frame = {
            .type = FY_FRAME_LANE_OFFER, .flags = mutual ? FY_FLAG_MUTUAL : 0, .id = i};
        size_t bytes;
        const void *address = fy_worker_address(transport->tcp.threads[i].worker, &bytes);
        frame.bytes = bytes;
        link->lanes_due |= 1U << i;
        fy_link_send(link, &frame, address, bytes, 0);
    }
}

static void stop_expecting(fy_link_t *link, uint64_t number)
{
    if (number < FY_TCP_THREADS_MAX)
        link->lanes_due &= ~(1U << number);
    fy_core_notify(link->transport->core);
}

void fy_lane_receive_unlocked(void *context, const fy_arrival_t *arrival)
{
    fy_transport_t *transport = context;
    fy_frame_t frame;
    if (!fy_frame_parse(arrival->header, arrival->header_bytes, arrival->bytes, &frame) ||
        frame.from >= (uint32_t)transport->core->size || arrival->rendezvous ||
        (frame.type != FY_FRAME_FRAGMENT && frame.type != FY_FRAME_LANE_CONNECT)) {
        fy_warn_malformed();
        return;
    }
    fy_link_t *link = &transport->links[frame.from];
    fy_lock(transport->core);
    if (link->lanes_offered && !link->closed) {
        link->heard = true;
        if (frame.type == FY_FRAME_FRAGMENT) {
            transport->events->fragment(link, &frame, arrival, true);
        } else {
            fy_link_tell(link, FY_FRAME_LANE_ACCEPT, frame.id);
            stop_expecting(link, frame.id);
        }
    }
    fy_core_leave(transport->core);
}

/* ---- Sending: the engine's side ---- */

void fy_tcp_thread_wake(fy_tcp_thread_t *thread)
{
    thread->called = true;
    if (thread->asleep)
        eventfd_write(thread->wake_fd, 1);
    thread->asleep = false;
}

static void schedule(fy_lane_t *lane)
{
    if (!fy_list_linked(&lane->due_node))
        fy_list_append(&lane->thread->due, &lane->due_node);
    fy_tcp_thread_wake(lane->thread);
}

static void move_on(fy_lane_t *lane, lane_state_t state)
{
    if (!lane || lane->state >= state)
        return;
    if (lane->state < LANE_OPEN)
        fy_core_notify(lane->thread->core);
    if (lane->state < LANE_OPEN && state == LANE_BROKEN)
        fy_link_tell(lane->link, FY_FRAME_LANE_DECLINE, lane->number);
    lane->state = state;
    schedule(lane);
}

static void add_lane(fy_link_t *link, const fy_frame_t *frame, const void *address)
{
    fy_transport_t *transport = link->transport;
    bool first = frame->id == 0;
    bool wanted = frame->id < transport->tcp.count && !link->lanes[frame->id] &&
                  (first ? transport->tcp.receivers < MOST_PEERS && can_afford_lanes(transport)
                         : link->lanes[0] != NULL);
    fy_lane_t *lane = wanted ? malloc(sizeof *lane + frame->bytes) : NULL;
    if (!lane) {
        fy_link_tell(link, FY_FRAME_LANE_DECLINE, frame->id);
        return;
    }
    *lane = (fy_lane_t){
        .link = link, .thread = &transport->tcp.threads[frame->id], .number = frame->id};
    fy_list_init(&lane->queued);
    fy_list_init(&lane->sent);
    memcpy(lane->address, address, frame->bytes);
    link->lanes[frame->id] = lane;
    transport->tcp.receivers += first;
    schedule(lane);
}

void fy_lanes_take_frame(fy_link_t *link, const fy_frame_t *frame, const void *payload)
{
    fy_lane_t *lane = frame->id < FY_COUNT(link->lanes) ? link->lanes[frame->id] : NULL;
    if (frame->type == FY_FRAME_LANE_OFFER) {
        add_lane(link, frame, payload);
        if (frame->flags & FY_FLAG_MUTUAL)
            fy_lanes_offer(link, false);
    } else if (frame->type == FY_FRAME_LANE_DECLINE) {
        stop_expecting(link, frame->id);
    } else if (frame->type == FY_FRAME_LANE_ACCEPT && lane && lane->state == LANE_CONNECTING) {
        move_on(lane, LANE_OPEN);
    }
}

bool fy_lanes_connecting(const fy_link_t *link)
{
    bool connecting = link->lanes_due;
    for (size_t i = 0; i < FY_COUNT(link->lanes); i++)
        connecting |= link->lanes[i] && link->lanes[i]->state < LANE_OPEN;
    return connecting && !link->closed;
}

fy_lane_t *fy_lane_choose(const fy_link_t *link)
{
    fy_lane_t *best = NULL;
    for (unsigned i = 0; i < link->transport->tcp.count; i++) {
        fy_lane_t *lane = link->lanes[i];
        if (lane && lane->state == LANE_OPEN && (!best || lane->load < best->load))
            best = lane;
    }
    return best;
}

static void on_sent_unlocked(fy_completion_t *completion, const char *failure)
{
    fy_fragment_t *fragment = FY_OWNER(completion, fy_fragment_t, inflight.completion);
    fy_core_t *core = fragment->lane->thread->core;
    fy_lock(core);
    fragment->lane->load--;
    fy_inflight_end(&fragment->inflight, failure);
    fy_core_leave(core);
}

/* The link must not abandon the fragment, since the thread may yet read its source. */
void fy_lane_send(fy_lane_t *lane, fy_fragment_t *fragment)
{
    fragment->lane = lane;
    fragment->inflight.completion.done = on_sent_unlocked;
    fy_list_remove(&fragment->inflight.node);
    fy_list_append(&lane->queued, &fragment->inflight.node);
    lane->load++;
    schedule(lane);
}

void fy_lanes_check(fy_link_t *link)
{
    for (size_t i = 0; i < FY_COUNT(link->lanes); i++) {
        fy_lane_t *lane = link->lanes[i];
        if (!lane || lane->state < LANE_BROKEN)
            continue;
        move_on(lane, LANE_CLOSED);
        if (lane->grace && --lane->grace == 0)
            fy_link_fail_ucx(link, FERRY_ERR_PEER, "one of the TCP connections to it broke");
    }
}

void fy_lanes_close(fy_link_t *link, bool abandon)
{
    for (size_t i = 0; i < FY_COUNT(link->lanes); i++)
        move_on(link->lanes[i], abandon ? LANE_ABANDONED : LANE_CLOSED);
}

/* ---- Sending: the thread's side ---- */

/* A fragment that UCX has taken may be lost with the connection, so a link with operations fails.
 * It has a moment to bring the last frames of a peer that has merely exited. */
static void on_error_unlocked(fy_endpoint_t *endpoint, const char *cause)
{
    fy_lane_t *lane = FY_OWNER(endpoint, fy_lane_t, endpoint);
    fy_link_t *link = lane->link;
    fy_log_later(FERRY_LOG_INFO, "a further TCP connection to rank %d is lost: %s", link->rank,
                 cause);
    fy_lock(lane->thread->core);
    if (lane->state == LANE_OPEN && link->pending)
        lane->grace = GRACE_TICKS;
    move_on(lane, LANE_BROKEN);
    fy_core_leave(lane->thread->core);
}

static void on_handshake_sent(fy_inflight_t *inflight, const char *failure)
{
    if (failure)
        move_on(FY_OWNER(inflight, fy_fragment_t, inflight)->lane, LANE_BROKEN);
}

static void connect_may_unlock(fy_lane_t *lane)
{
    fy_core_t *core = lane->thread->core;
    lane->state = LANE_CONNECTING;
    lane->endpoint.on_error = on_error_unlocked;
    fy_unlock(core);
    ferry_status_t status = fy_endpoint_open(lane->thread->worker, lane->address, &lane->endpoint);
    fy_fragment_t *handshake = status == FERRY_OK ? malloc(sizeof *handshake) : NULL;
    fy_lock(core);
    if (!handshake) {
        move_on(lane, LANE_BROKEN);
        return;
    }
    *handshake = (fy_fragment_t){
        .frame = {.type = FY_FRAME_LANE_CONNECT, .from = (uint32_t)core->rank, .id = lane->number}};
    fy_inflight_begin(&handshake->inflight, lane->link, on_handshake_sent);
    fy_lane_send(lane, handshake);
}

static void send_may_unlock(fy_lane_t *lane, fy_fragment_t *fragment)
{
    fy_completion_t *completion = &fragment->inflight.completion;
    bool usable = lane->state < LANE_BROKEN && lane->link->status == FERRY_OK;
    fy_list_append(&lane->sent, &fragment->inflight.node);
    fy_unlock(lane->thread->core);
    fy_outcome_t outcome =
        usable ? fy_endpoint_send(&lane->endpoint, &fragment->frame, sizeof fragment->frame,
                                  fragment->source, fragment->bytes, FY_SEND_EAGER, completion)
               : FY_BUSY;
    if (outcome == FY_FINISHED)
        on_sent_unlocked(completion, NULL);
    else if (outcome != FY_STARTED)
        on_sent_unlocked(completion, usable ? ferry_last_error() : "the connection is closed");
    fy_lock(lane->thread->core);
}

void fy_lanes_serve_may_unlock(fy_tcp_thread_t *thread)
{
    for (fy_list_t *due; !thread->stop && (due = fy_list_pop(&thread->due));) {
        fy_lane_t *lane = FY_OWNER(due, fy_lane_t, due_node);
        if (lane->state == LANE_NEW)
            connect_may_unlock(lane);
        for (fy_list_t *node; (node = fy_list_pop(&lane->queued));)
            send_may_unlock(lane, FY_OWNER(node, fy_fragment_t, inflight.node));
        if (lane->state < LANE_CLOSED)
            continue;
        fy_unlock(thread->core);
        fy_endpoint_close(&lane->endpoint);
        fy_lock(thread->core);
        if (lane->state == LANE_ABANDONED)
            fy_inflight_abandon(lane->link->transport, &lane->sent);
    }
}
