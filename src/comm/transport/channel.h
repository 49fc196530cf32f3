/* Carries a link's frames, in order: through a ring if the link has one, and else through UCX. */
#ifndef FERRY_COMM_TRANSPORT_CHANNEL_H
#define FERRY_COMM_TRANSPORT_CHANNEL_H

#include "comm/transport/link.h"

/* Sends a frame in sequence, and needs neither it nor the payload afterwards. A failure fails the
 * link. Returns false if the frame has yet to leave; `sent` then gets the id `notify`, unless that
 * is zero. */
bool fy_link_send(fy_link_t *link, fy_frame_t *frame, const void *payload, size_t bytes,
                  uint64_t notify);

/* Sends a frame that says nothing but its type and an id. */
void fy_link_tell(fy_link_t *link, fy_frame_type_t type, uint64_t id);

/* A send that waits for room on the ring. fy_list_remove withdraws it. */
typedef struct {
    fy_list_t node;
    uint64_t id;
} fy_stall_t;

/* Puts a fragment on the link's ring. If that is full, `writable` later gets the frame's id. */
bool fy_link_write_fragment(fy_link_t *link, const fy_frame_t *frame, const void *data,
                            size_t bytes, fy_stall_t *stall);

/* Tells the peer if it can and `tell` is set, and drops the frames that wait to leave or arrive. */
void fy_channel_close(fy_link_t *link, bool tell);

/* The worker's arrival callback. */
void fy_channel_receive(void *context, const fy_arrival_t *arrival);

/* Takes what has arrived and sends what was held up. Returns whether anything happened. Unless
 * `thorough` is set, it may leave a worker that has little to do for a later call. */
bool fy_channels_poll(fy_transport_t *transport, bool thorough);

void fy_warn_malformed(void);

#endif
