#include "comm/link.h"

#include "base/log.h"
#include "comm/comm.h"
#include "comm/parcel.h"
#include "comm/share.h"
#include "comm/wire.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PING_AFTER FY_SECOND
#define WRITE_OFF_AFTER (500 * FY_MS)

/* A frame that could not leave at once, or that came before its turn. */
typedef struct {
    fy_parcel_t parcel;
    uint64_t notify;
    fy_frame_t frame;
    char payload[];
} packet_t;

static packet_t *make_packet(fy_link_t *link, const fy_frame_t *frame, const void *payload,
                             size_t bytes)
{
    packet_t *packet = malloc(sizeof *packet + bytes);
    if (!packet) {
        fy_link_doom(link, FERRY_ERR_NOMEM, "out of host memory for a message");
        return NULL;
    }
    *packet = (packet_t){.frame = *frame};
    if (bytes)
        memcpy(packet->payload, payload, bytes);
    return packet;
}

static void doom_ended(fy_link_t *link)
{
    fy_link_doom(link, FERRY_ERR_PEER, "its process (%d on %s) has ended or left the job",
                 link->pid, link->host);
}

static void doom_broken(fy_link_t *link, ferry_status_t status, const char *cause)
{
    if (link->board && !fy_board_alive(link->board))
        doom_ended(link);
    else
        fy_link_doom(
            link, status, "its process (%d on %s) has died or cannot be reached: %s%s", link->pid,
            link->host, cause,
            link->frames_taken || link->relation.same_host
                ? ""
                : "; nothing has ever come from it, so check UCX_NET_DEVICES and the firewall");
}

static void on_endpoint_error(fy_endpoint_t *endpoint, const char *cause)
{
    doom_broken(FY_OWNER(endpoint, fy_link_t, endpoint), FERRY_ERR_PEER, cause);
}

void fy_link_open(fy_link_t *link)
{
    fy_engine_t *engine = link->engine;
    if (link->opened)
        return;
    link->opened = true;
    fy_list_append(&engine->opened, &link->opened_node);

    bool gone = false;
    if (link->relation.same_zone && link->board_name.cookie)
        link->board = fy_board_open(link->board_name, engine->size, &gone);
    if (gone) {
        doom_ended(link);
        return;
    }
    link->endpoint.on_error = on_endpoint_error;
    ferry_status_t status = fy_endpoint_open(engine->worker, link->address, &link->endpoint);
    if (status != FERRY_OK)
        doom_broken(link, status == FERRY_ERR_NOMEM ? status : FERRY_ERR_PEER, ferry_last_error());
    engine->unarmed = true;
}

static void on_packet_sent(fy_parcel_t *parcel, const char *failure)
{
    const packet_t *packet = FY_OWNER(parcel, packet_t, parcel);
    fy_engine_t *engine = parcel->link->engine;
    fy_op_t *op = packet->notify ? fy_op_find(engine, packet->notify) : NULL;
    if (failure) {
        doom_broken(parcel->link, FERRY_ERR_PEER, failure);
    } else if (op) {
        op->delivered = true;
        fy_op_poke(op);
    }
    if (--parcel->link->packets == 0)
        fy_progress_notify(engine);
}

static fy_outcome_t send_copy(fy_link_t *link, const fy_frame_t *frame, const void *payload,
                              size_t bytes, uint64_t notify)
{
    packet_t *packet = make_packet(link, frame, payload, bytes);
    if (!packet)
        return FY_BUSY;
    packet->notify = notify;
    link->packets++;
    fy_parcel_begin(&packet->parcel, link, on_packet_sent);
    fy_outcome_t outcome =
        fy_endpoint_send(&link->endpoint, &packet->frame, fy_frame_bytes(frame), packet->payload,
                         bytes, FY_SEND_EAGER, &packet->parcel.completion);
    link->engine->unarmed |= outcome == FY_STARTED;
    fy_parcel_follow(&packet->parcel, outcome);
    return outcome;
}

static fy_outcome_t send_frame(fy_link_t *link, fy_frame_t *frame, const void *payload,
                               size_t bytes, uint64_t notify)
{
    frame->from = (uint32_t)link->engine->rank;
    frame->sequence = link->frames_sent++;
    fy_outcome_t outcome = fy_endpoint_send(&link->endpoint, frame, fy_frame_bytes(frame), payload,
                                            bytes, FY_SEND_EAGER, NULL);
    return outcome == FY_BUSY ? send_copy(link, frame, payload, bytes, notify) : outcome;
}

bool fy_link_send(fy_link_t *link, fy_frame_t *frame, const void *payload, size_t bytes,
                  uint64_t notify)
{
    fy_link_open(link);
    if (link->status != FERRY_OK)
        return false;
    fy_outcome_t outcome = send_frame(link, frame, payload, bytes, notify);
    if (outcome == FY_BROKEN)
        doom_broken(link, FERRY_ERR_PEER, ferry_last_error());
    return outcome == FY_FINISHED;
}

void fy_link_tell(fy_link_t *link, fy_frame_type_t type, uint64_t id)
{
    fy_link_send(link, &(fy_frame_t){.type = (uint8_t)type, .id = id}, NULL, 0, 0);
}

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
        packet_t *packet = make_packet(link, frame, arrival->data, arrival->bytes);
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

void fy_link_receive(void *context, const fy_arrival_t *arrival)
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
    if (link->cut)
        return;
    link->heard = true;
    if (frame.type == FY_PIECE)
        fy_wire_take_piece(link, &frame, arrival);
    else
        take_in_order(link, &frame, arrival);
}

void fy_link_doom(fy_link_t *link, ferry_status_t status, const char *format, ...)
{
    if (link->status != FERRY_OK || link->cut)
        return;
    link->status = status;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&link->why, format, arguments) < 0)
        link->why = NULL;
    va_end(arguments);
    if (link->engine->board)
        link->engine->board->cut[link->rank] = true;
    fy_list_append(&link->engine->doomed, &link->doomed_node);
}

const char *fy_link_why(const fy_link_t *link)
{
    return link->why ? link->why : ferry_status_string(link->status);
}

void fy_link_close(fy_link_t *link)
{
    link->cut = true;
    fy_list_remove(&link->opened_node);
    fy_list_remove(&link->doomed_node);
    fy_endpoint_close(&link->endpoint);
    fy_share_drop_link(link);
    for (fy_list_t *node; (node = fy_list_pop(&link->early));)
        free(FY_OWNER(node, packet_t, parcel.node));
    fy_board_close(link->board);
    link->board = NULL;
}

void fy_link_cut(fy_link_t *link)
{
    fy_log(FERRY_LOG_INFO, "rank %d has lost rank %d: %s", link->engine->rank, link->rank,
           fy_link_why(link));
    if (link->endpoint.handle && link->status != FERRY_ERR_PEER)
        send_frame(link, &(fy_frame_t){.type = FY_CUT}, NULL, 0, 0);
    FY_EACH (node, &link->engine->comms) {
        ferry_comm_t *comm = FY_OWNER(node, ferry_comm_t, node);
        if (comm->rank_of[link->rank] >= 0)
            fy_member_lose(comm, comm->rank_of[link->rank], link->status, fy_link_why(link));
    }
    fy_link_close(link);
    fy_list_append(&link->engine->opened, &link->opened_node); /* until its parcels are settled */
    link->silence = 0;
    fy_progress_notify(link->engine);
}

void fy_link_ping(fy_link_t *link)
{
    fy_link_tell(link, FY_PING, ++link->pings);
}

/* A progress thread answers pings however busy its rank is, so only silence counts. */
static void listen_for(fy_link_t *link, int64_t elapsed)
{
    fy_engine_t *engine = link->engine;
    bool needed = link->pending || link->watched || engine->wildcards;
    link->silence = link->heard || !needed ? 0 : link->silence + elapsed;
    link->heard = false;
    if (link->silence >= engine->settings.peer_timeout)
        fy_link_doom(link, FERRY_ERR_PEER,
                     "its process (%d on %s) has not answered for %.3g s (FERRY_PEER_TIMEOUT): it "
                     "or the network is down, or UCX_NET_DEVICES names the wrong interface",
                     link->pid, link->host, fy_seconds(engine->settings.peer_timeout));
    else if (link->silence >= FY_MIN(PING_AFTER, engine->settings.peer_timeout / 4) &&
             link->pings == link->pongs)
        fy_link_ping(link);
}

static void await_parcels(fy_link_t *link, int64_t elapsed)
{
    link->silence += elapsed;
    if (link->silence >= WRITE_OFF_AFTER)
        fy_parcels_write_off(link);
    if (fy_list_empty(&link->parcels))
        fy_list_remove(&link->opened_node);
}

void fy_link_check(fy_link_t *link, int64_t elapsed)
{
    if (link->cut)
        await_parcels(link, elapsed);
    if (link->rank == link->engine->rank || link->status != FERRY_OK)
        return;
    if (!link->board)
        listen_for(link, elapsed);
    else if (!fy_board_alive(link->board))
        doom_ended(link);
    else if (link->board->cut[link->engine->rank])
        fy_dispatch(link, &(fy_frame_t){.type = FY_CUT}, NULL);
}

fy_medium_t fy_link_medium(fy_link_t *link)
{
    if (!link->medium) {
        char names[128];
        fy_text_t text = fy_text(names, sizeof names);
        fy_endpoint_transports(&link->endpoint, &text);
        link->medium = FY_MEDIUM_OTHER;
        if (!strncmp(names, "tcp", 3))
            link->medium = FY_MEDIUM_TCP;
        else if (!strncmp(names, "sysv", 4) || !strncmp(names, "posix", 5))
            link->medium = FY_MEDIUM_SHARED_MEMORY;
    }
    return link->medium;
}
