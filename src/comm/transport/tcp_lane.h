/* A further TCP connection to a peer, from one of this rank's TCP threads to the peer's of the same
 * number. Fragments of long messages are shared among the lanes.
 *
 * The receiver of a first long message offers its threads' addresses. The sender connects to each,
 * and uses a lane only once the link has brought the answer to its handshake. So a lane that cannot
 * connect, for want of a descriptor or an open port, loses nothing. */
#ifndef FERRY_COMM_TRANSPORT_TCP_LANE_H
#define FERRY_COMM_TRANSPORT_TCP_LANE_H

#include "comm/transport/inflight.h"

/* A part of a message that UCX moves. */
typedef struct {
    fy_inflight_t inflight;
    void *owner;
    fy_frame_t frame;
    size_t bytes;
    const char *source; /* these two for a fragment on a lane */
    fy_lane_t *lane;
} fy_fragment_t;

/* Whether a message of that length is worth sharing out. The link must be open. */
bool fy_lanes_suit(const fy_link_t *link, size_t bytes);

/* Offers this rank's addresses, once. With `mutual` the peer does the same. */
void fy_lanes_offer(fy_link_t *link, bool mutual);

/* The frames about lanes that come over the link, and all that arrives over a lane. */
void fy_lanes_take_frame(fy_link_t *link, const fy_frame_t *frame, const void *payload);
void fy_lane_receive_unlocked(void *context, const fy_arrival_t *arrival);

/* In either direction. UCX 1.13 aborts if a worker is destroyed in the middle of that. */
bool fy_lanes_connecting(const fy_link_t *link);

/* The open lane with the least to do, or NULL. */
fy_lane_t *fy_lane_choose(const fy_link_t *link);

/* Takes a fragment that fy_inflight_begin has been called on. */
void fy_lane_send(fy_lane_t *lane, fy_fragment_t *fragment);

void fy_tcp_thread_wake(fy_tcp_thread_t *thread);

/* Serves the lanes that are due. For that thread, or for anyone once it has ended. */
void fy_lanes_serve_may_unlock(fy_tcp_thread_t *thread);

/* For each tick. */
void fy_lanes_check(fy_link_t *link);

/* The threads do this later. With `abandon` they also fail what UCX has not given back. */
void fy_lanes_close(fy_link_t *link, bool abandon);

#endif
