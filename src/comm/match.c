#include "comm/match.h"

#include "comm/comm.h"

#include <stdlib.h>
#include <string.h>

/* Credit goes back in batches of a quarter of the sender's share. */
static void return_credit(fy_link_t *link, size_t bytes)
{
    const fy_engine_t *engine = link->engine;
    link->owed += fy_eager_cost(bytes);
    if (link->owed * 4 * (size_t)engine->size < engine->settings.unexpected_limit)
        return;
    fy_link_send(link, &(fy_frame_t){.type = FY_CREDIT, .bytes = link->owed}, NULL, 0, 0);
    link->owed = 0;
}

static void free_message(fy_message_t *message)
{
    if (message->buffered)
        return_credit(message->link, message->bytes);
    fy_table_remove(&message->link->engine->messages, &message->by_id);
    free(message);
}

static uint64_t key_of(int64_t tag)
{
    return (uint64_t)FY_MAX(tag, FY_SIGNATURE_TAGS);
}

static void unlist(ferry_comm_t *comm, fy_message_t *message)
{
    fy_table_remove(&comm->unexpected, &message->by_peer);
    fy_table_remove(&comm->unexpected, &message->by_any);
    fy_list_remove(&message->node);
}

fy_message_t *fy_message_find(const fy_link_t *link, uint64_t id)
{
    fy_entry_t *entry = fy_table_find(&link->engine->messages, (uint64_t)link->rank, id);
    return entry ? FY_OWNER(entry, fy_message_t, by_id) : NULL;
}

static void unpost(fy_op_t *op)
{
    ferry_comm_t *comm = op->comm;
    if (!fy_list_linked(&op->posted.node))
        return;
    fy_table_remove(&comm->posted, &op->posted);
    comm->any_tags -= op->plan.tag == FERRY_ANY_TAG;
    if (op->plan.peer == FERRY_ANY_PEER)
        fy_comm_count_wildcard(comm, -1);
}

static void consider(const ferry_comm_t *comm, int peer, int64_t tag, fy_op_t **earliest)
{
    fy_entry_t *entry = fy_table_find(&comm->posted, (uint64_t)peer, key_of(tag));
    fy_op_t *op = entry ? FY_OWNER(entry, fy_op_t, posted) : NULL;
    if (op && (!*earliest || op->order < (*earliest)->order))
        *earliest = op;
}

static fy_op_t *find_receive(const ferry_comm_t *comm, int peer, int64_t tag)
{
    fy_op_t *earliest = NULL;
    consider(comm, peer, tag, &earliest);
    if (tag >= 0 && comm->wildcards)
        consider(comm, FERRY_ANY_PEER, tag, &earliest);
    if (tag >= 0 && comm->any_tags) {
        consider(comm, peer, FERRY_ANY_TAG, &earliest);
        consider(comm, FERRY_ANY_PEER, FERRY_ANY_TAG, &earliest);
    }
    return earliest;
}

static bool fits(const fy_op_t *op, int64_t tag, size_t bytes)
{
    if (tag <= FY_SIGNATURE_TAGS && tag != op->plan.tag)
        return false;
    return op->plan.exact ? bytes == op->plan.bytes : bytes <= op->plan.bytes;
}

static void meet(fy_op_t *op, fy_link_t *link, int peer, int64_t tag, size_t bytes,
                 ferry_route_t route)
{
    unpost(op);
    fy_op_set_link(op, link);
    op->matched = true;
    op->peer = peer;
    op->tag = tag;
    op->length = bytes;
    op->route = route;
}

void fy_match_bind(fy_op_t *op, fy_message_t *message)
{
    meet(op, message->link, message->peer, message->tag, message->bytes, message->route);
    op->by_ipc = message->route == FERRY_ROUTE_IPC;
    op->message = message;
    message->op = op;
    if (!fits(op, message->tag, message->bytes)) {
        op->outcome = FERRY_ERR_SIZE;
        op->delivered = true;
        if (message->id)
            fy_link_send(message->link,
                         &(fy_frame_t){.type = FY_DONE, .route = op->route, .id = message->id},
                         NULL, 0, 0);
    }
    fy_op_poke(op);
}

static bool is_buffered(const fy_frame_t *frame)
{
    return frame->type == FY_EAGER || (frame->flags & FY_FRAME_PREPAID);
}

static fy_message_t *make_message(fy_link_t *link, int peer, const fy_frame_t *frame,
                                  const void *payload)
{
    bool eager = frame->type == FY_EAGER;
    size_t held = is_buffered(frame) ? frame->bytes : 0;
    fy_message_t *message = malloc(sizeof *message + held);
    if (!message) {
        fy_link_doom(link, FERRY_ERR_NOMEM, "out of host memory for an arriving message");
        return NULL;
    }
    *message = (fy_message_t){
        .link = link,
        .id = frame->id,
        .tag = frame->tag,
        .bytes = frame->bytes,
        .peer = peer,
        .route = frame->route,
        .buffered = is_buffered(frame),
        .ready = eager || (frame->flags & FY_FRAME_READY),
    };
    if (eager && held)
        memcpy(message->payload, payload, held);
    if (!eager && frame->route == FERRY_ROUTE_IPC)
        memcpy(message->places, payload, sizeof message->places);
    if (message->id)
        fy_table_add(&link->engine->messages, &message->by_id, (uint64_t)link->rank, message->id);
    return message;
}

static void turn_away(fy_link_t *link, const fy_frame_t *frame)
{
    if (is_buffered(frame))
        return_credit(link, frame->bytes);
    if (frame->type != FY_EAGER)
        fy_link_tell(link, FY_REFUSE, frame->id);
}

void fy_match_arrival(fy_link_t *link, const fy_frame_t *frame, const void *payload)
{
    ferry_comm_t *comm = fy_comm_of_frame(link, frame);
    bool open = comm && comm->status == FERRY_OK;
    int peer = open ? comm->rank_of[link->rank] : -1;
    fy_op_t *op = open ? find_receive(comm, peer, frame->tag) : NULL;
    if (!open || (!op && comm->closing)) {
        turn_away(link, frame);
        return;
    }
    if (op && frame->type == FY_EAGER && op->ready && !op->plan.port &&
        fits(op, frame->tag, frame->bytes)) {
        meet(op, link, peer, frame->tag, frame->bytes, frame->route);
        if (frame->bytes)
            memcpy(op->plan.buffer, payload, frame->bytes);
        fy_op_end(op, FERRY_OK, NULL);
        return_credit(link, frame->bytes);
        return;
    }

    fy_message_t *message = make_message(link, peer, frame, payload);
    if (message && op) {
        fy_match_bind(op, message);
    } else if (message) {
        uint64_t tag = key_of(message->tag);
        fy_table_add(&comm->unexpected, &message->by_peer, (uint64_t)peer, tag);
        fy_table_add(&comm->unexpected, &message->by_any, (uint64_t)FERRY_ANY_PEER, tag);
        fy_list_append(&comm->arrivals, &message->node);
        fy_progress_notify(link->engine);
    }
}

fy_message_t *fy_match_peek(const ferry_comm_t *comm, int peer, int64_t tag)
{
    if (fy_list_empty(&comm->arrivals))
        return NULL;
    if (tag == FERRY_ANY_TAG) {
        FY_EACH (node, &comm->arrivals) {
            fy_message_t *message = FY_OWNER(node, fy_message_t, node);
            if (message->tag >= 0 && (peer == FERRY_ANY_PEER || peer == message->peer))
                return message;
        }
        return NULL;
    }
    fy_entry_t *entry = fy_table_find(&comm->unexpected, (uint64_t)peer, key_of(tag));
    if (!entry)
        return NULL;
    return peer == FERRY_ANY_PEER ? FY_OWNER(entry, fy_message_t, by_any)
                                  : FY_OWNER(entry, fy_message_t, by_peer);
}

void fy_match_post(fy_op_t *op)
{
    ferry_comm_t *comm = op->comm;
    fy_message_t *message = fy_match_peek(comm, op->peer, op->tag);
    if (message) {
        unlist(comm, message);
        fy_match_bind(op, message);
        return;
    }
    /* In a batch, an earlier receive may have taken a lost peer's last message. */
    const char *why;
    ferry_status_t status = fy_member_status(comm, op->peer, &why);
    if (status != FERRY_OK) {
        fy_op_end(op, status, why);
        return;
    }
    fy_table_add(&comm->posted, &op->posted, (uint64_t)op->peer, key_of(op->tag));
    comm->any_tags += op->tag == FERRY_ANY_TAG;
    if (op->peer == FERRY_ANY_PEER)
        fy_comm_count_wildcard(comm, 1);
}

void fy_match_leave(fy_op_t *op)
{
    unpost(op);
    if (op->message)
        free_message(op->message);
    op->message = NULL;
}

void fy_match_purge(ferry_comm_t *comm, int peer, bool all)
{
    FY_EACH (node, &comm->arrivals) {
        fy_message_t *message = FY_OWNER(node, fy_message_t, node);
        if ((peer != FERRY_ANY_PEER && peer != message->peer) ||
            (!all && fy_message_is_here(message)))
            continue;
        if (all && !fy_message_is_here(message))
            fy_link_tell(message->link, FY_REFUSE, message->id);
        unlist(comm, message);
        free_message(message);
    }
}
