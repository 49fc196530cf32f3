/* Pairs messages with receives, by sender and tag, in the order of posting and arrival.
 * Ferry's own traffic has tags below FERRY_ANY_TAG, which no wildcard sees. */
#ifndef FERRY_COMM_MATCH_H
#define FERRY_COMM_MATCH_H

#include "comm/link.h"
#include "comm/op.h"

/* Tags from here down are signatures. They all match each other, in order, and a receive whose
 * message has another signature fails as if the size were wrong. */
#define FY_SIGNATURE_TAGS INT64_C(-4)

struct fy_message {
    fy_entry_t by_peer, by_any; /* while unexpected */
    fy_list_t node;             /* likewise */
    fy_entry_t by_id;
    fy_link_t *link;
    fy_op_t *op;
    uint64_t id; /* zero for an eager message */
    int64_t tag;
    size_t bytes;
    int peer;
    ferry_route_t route;
    bool buffered;        /* its data comes to `payload` unasked */
    bool ready;           /* the data is there, or in place at the sender */
    fy_place_t places[2]; /* of the data, and of its layout if it is scattered */
    char payload[];
};

/* What an eager message of that length costs its sender in credit. */
static inline size_t fy_eager_cost(size_t bytes)
{
    return bytes + sizeof(fy_message_t) + 2 * sizeof(fy_list_t) * 8;
}

static inline bool fy_message_is_here(const fy_message_t *message)
{
    return message->buffered && message->ready;
}

void fy_match_arrival(fy_link_t *link, const fy_frame_t *frame, const void *payload);

/* The unexpected message that such a receive would take, or NULL. */
fy_message_t *fy_match_peek(const ferry_comm_t *comm, int peer, int64_t tag);

void fy_match_post(fy_op_t *op);
void fy_match_bind(fy_op_t *op, fy_message_t *message);

/* For a receive that ends: takes it out of the tables and lets go of its message. */
void fy_match_leave(fy_op_t *op);

/* Drops the unexpected messages of `peer`, or of all for FERRY_ANY_PEER. Those whose payload is
 * here go only if `all` is set, and then the senders of the others are told. */
void fy_match_purge(ferry_comm_t *comm, int peer, bool all);

fy_message_t *fy_message_find(const fy_link_t *link, uint64_t id);

#endif
