#include "comm/trail.h"

#include "base/log.h"
#include "comm/comm.h"
#include "comm/wire.h"

#include <stdlib.h>
#include <string.h>

enum {
    SHORTEST_MESSAGE = 256 << 10,
    MOST_PEERS = 16, /* each way, since a peer takes descriptors of every porter */
    REPRIEVE_TICKS = 3
};

bool fy_trails_suit(const fy_link_t *link, size_t bytes)
{
    return bytes >= SHORTEST_MESSAGE && link->medium == FY_MEDIUM_TCP;
}

/* ---- Receiving ---- */

void fy_trails_offer(fy_link_t *link, bool mutual)
{
    fy_porters_t *porters = &link->engine->porters;
    if (link->porters_offered || porters->senders == MOST_PEERS)
        return;
    link->porters_offered = true;
    porters->senders++;
    for (unsigned i = 0; i < porters->count; i++) {
        fy_frame_t frame = {.type = FY_PORTER, .flags = mutual ? FY_FRAME_MUTUAL : 0, .id = i};
        size_t bytes;
        const void *address = fy_worker_address(porters->each[i].worker, &bytes);
        frame.bytes = bytes;
        link->knocks_due |= 1U << i;
        fy_link_send(link, &frame, address, bytes, 0);
    }
}

void fy_trail_expect_no_knock(fy_link_t *link, const fy_frame_t *frame)
{
    if (frame->id < FY_TCP_THREADS_MAX)
        link->knocks_due &= ~(1U << frame->id);
    fy_progress_notify(link->engine);
}

void fy_trail_receive(void *context, const fy_arrival_t *arrival)
{
    fy_engine_t *engine = context;
    fy_frame_t frame;
    if (!fy_frame_parse(arrival->header, arrival->header_bytes, arrival->bytes, engine->size,
                        &frame) ||
        arrival->rendezvous || (frame.type != FY_PIECE && frame.type != FY_KNOCK)) {
        fy_warn_once("a malformed message has arrived and was dropped");
        return;
    }
    fy_link_t *link = &engine->links[frame.from];
    fy_lock(engine);
    if (link->porters_offered && !link->cut) {
        link->heard = true;
        if (frame.type == FY_PIECE) {
            fy_wire_take_piece(link, &frame, arrival, true);
        } else {
            fy_link_tell(link, FY_ADMIT, frame.id);
            fy_trail_expect_no_knock(link, &frame);
        }
    }
    fy_porter_unlock(engine);
}

/* ---- Sending: the engine's side ---- */

static void call_porter(fy_trail_t *trail)
{
    if (!fy_list_linked(&trail->due_node))
        fy_list_append(&trail->porter->due, &trail->due_node);
    fy_porter_call(trail->porter);
}

static uint64_t number_of(const fy_trail_t *trail)
{
    return (uint64_t)(trail->porter - trail->link->engine->porters.each);
}

static void move_on(fy_trail_t *trail, fy_trail_state_t state)
{
    if (!trail || trail->state >= state)
        return;
    if (trail->state < FY_TRAIL_OPEN)
        fy_progress_notify(trail->link->engine);
    if (trail->state < FY_TRAIL_OPEN && state == FY_TRAIL_BROKEN)
        fy_link_tell(trail->link, FY_DECLINE, number_of(trail));
    trail->state = state;
    call_porter(trail);
}

void fy_trail_add(fy_link_t *link, const fy_frame_t *frame, const void *address)
{
    fy_porters_t *porters = &link->engine->porters;
    bool first = frame->id == 0;
    bool wanted = frame->id < porters->count && !link->trails[frame->id] &&
                  (first ? porters->receivers < MOST_PEERS : link->trails[0] != NULL);
    fy_trail_t *trail = wanted ? malloc(sizeof *trail + frame->bytes) : NULL;
    if (!trail) {
        fy_link_tell(link, FY_DECLINE, frame->id);
        return;
    }
    *trail = (fy_trail_t){.link = link, .porter = &porters->each[frame->id]};
    fy_list_init(&trail->queued);
    fy_list_init(&trail->sent);
    memcpy(trail->address, address, frame->bytes);
    link->trails[frame->id] = trail;
    porters->receivers += first;
    call_porter(trail);
}

void fy_trail_admit(fy_link_t *link, const fy_frame_t *frame)
{
    fy_trail_t *trail = frame->id < FY_COUNT(link->trails) ? link->trails[frame->id] : NULL;
    if (trail && trail->state == FY_TRAIL_KNOCKING)
        move_on(trail, FY_TRAIL_OPEN);
}

bool fy_trails_connecting(const fy_link_t *link)
{
    for (size_t i = 0; i < FY_COUNT(link->trails); i++) {
        if (link->trails[i] && link->trails[i]->state < FY_TRAIL_OPEN)
            return true;
    }
    return link->knocks_due;
}

fy_trail_t *fy_trail_choose(const fy_link_t *link)
{
    fy_trail_t *best = NULL;
    for (unsigned i = 0; i < link->engine->porters.count; i++) {
        fy_trail_t *trail = link->trails[i];
        if (trail && trail->state == FY_TRAIL_OPEN && (!best || trail->load < best->load))
            best = trail;
    }
    return best;
}

static void on_piece_sent(fy_completion_t *completion, const char *failure)
{
    fy_piece_t *piece = FY_OWNER(completion, fy_piece_t, parcel.completion);
    fy_engine_t *engine = piece->parcel.link->engine;
    fy_lock(engine);
    piece->trail->load--;
    fy_parcel_end(&piece->parcel, failure);
    fy_porter_unlock(engine);
}

/* The link must not write the piece off, since the porter may yet read its source. */
void fy_trail_send(fy_trail_t *trail, fy_piece_t *piece)
{
    piece->trail = trail;
    piece->parcel.completion.done = on_piece_sent;
    fy_list_remove(&piece->parcel.node);
    fy_list_append(&trail->queued, &piece->parcel.node);
    trail->load++;
    call_porter(trail);
}

void fy_trails_check(fy_link_t *link)
{
    for (size_t i = 0; i < FY_COUNT(link->trails); i++) {
        fy_trail_t *trail = link->trails[i];
        if (!trail || trail->state < FY_TRAIL_BROKEN)
            continue;
        move_on(trail, FY_TRAIL_CLOSED);
        if (trail->reprieve && --trail->reprieve == 0)
            fy_link_break(link, FERRY_ERR_PEER, "one of the TCP connections to it broke");
    }
}

void fy_trails_close(fy_link_t *link, bool write_off)
{
    for (size_t i = 0; i < FY_COUNT(link->trails); i++)
        move_on(link->trails[i], write_off ? FY_TRAIL_WRITTEN_OFF : FY_TRAIL_CLOSED);
}

void fy_trails_free(fy_link_t *link)
{
    for (size_t i = 0; i < FY_COUNT(link->trails); i++) {
        free(link->trails[i]);
        link->trails[i] = NULL;
    }
}

/* ---- Sending: the porter's side ---- */

/* A piece that UCX has taken may be lost with the connection, so a link with operations fails. It
 * has a moment to bring the last words of a peer that has merely exited. */
static void on_endpoint_error(fy_endpoint_t *endpoint, const char *cause)
{
    fy_trail_t *trail = FY_OWNER(endpoint, fy_trail_t, endpoint);
    fy_link_t *link = trail->link;
    fy_lock(link->engine);
    fy_log(FERRY_LOG_INFO, "a further TCP connection to rank %d is lost: %s", link->rank, cause);
    if (trail->state == FY_TRAIL_OPEN && link->pending)
        trail->reprieve = REPRIEVE_TICKS;
    move_on(trail, FY_TRAIL_BROKEN);
    fy_porter_unlock(link->engine);
}

static void end_knock(fy_parcel_t *parcel, const char *failure)
{
    if (failure)
        move_on(FY_OWNER(parcel, fy_piece_t, parcel)->trail, FY_TRAIL_BROKEN);
}

static void knock(fy_trail_t *trail)
{
    fy_engine_t *engine = trail->link->engine;
    trail->state = FY_TRAIL_KNOCKING;
    trail->endpoint.on_error = on_endpoint_error;
    fy_unlock(engine);
    ferry_status_t status =
        fy_endpoint_open(trail->porter->worker, trail->address, &trail->endpoint);
    fy_piece_t *piece = status == FERRY_OK ? malloc(sizeof *piece) : NULL;
    fy_lock(engine);
    if (!piece) {
        move_on(trail, FY_TRAIL_BROKEN);
        return;
    }
    *piece = (fy_piece_t){
        .frame = {.type = FY_KNOCK, .from = (uint32_t)engine->rank, .id = number_of(trail)}};
    fy_parcel_begin(&piece->parcel, trail->link, end_knock);
    fy_trail_send(trail, piece);
}

static void send_queued(fy_trail_t *trail, fy_piece_t *piece)
{
    fy_engine_t *engine = trail->link->engine;
    fy_completion_t *completion = &piece->parcel.completion;
    bool usable = trail->state < FY_TRAIL_BROKEN && trail->link->status == FERRY_OK;
    fy_list_append(&trail->sent, &piece->parcel.node);
    fy_unlock(engine);
    fy_outcome_t outcome =
        usable ? fy_endpoint_send(&trail->endpoint, &piece->frame, sizeof piece->frame,
                                  piece->source, piece->bytes, FY_SEND_EAGER, completion)
               : FY_BUSY;
    if (outcome == FY_FINISHED)
        on_piece_sent(completion, NULL);
    else if (outcome != FY_STARTED)
        on_piece_sent(completion, usable ? ferry_last_error() : "the connection is closed");
    fy_lock(engine);
}

void fy_trail_serve(fy_trail_t *trail)
{
    fy_engine_t *engine = trail->link->engine;
    if (trail->state == FY_TRAIL_NEW)
        knock(trail);
    for (fy_list_t *node; (node = fy_list_pop(&trail->queued));)
        send_queued(trail, FY_OWNER(node, fy_piece_t, parcel.node));
    if (trail->state < FY_TRAIL_CLOSED)
        return;
    fy_unlock(engine);
    fy_endpoint_close(&trail->endpoint);
    fy_lock(engine);
    if (trail->state == FY_TRAIL_WRITTEN_OFF)
        fy_parcels_write_off(engine, &trail->sent);
}
