/* Carries a link's frames, in order: through a ring if the link has one, and else through UCX. */
#ifndef FERRY_COMM_CHANNEL_H
#define FERRY_COMM_CHANNEL_H

#include "comm/link.h"

/* Sends a frame in sequence, and needs neither it nor the payload afterwards. A failure dooms the
 * link. Returns false if the frame has yet to leave; the operation `notify`, unless zero, is then
 * marked delivered when it has. */
bool fy_link_send(fy_link_t *link, fy_frame_t *frame, const void *payload, size_t bytes,
                  uint64_t notify);

/* Sends a frame that says nothing but its type and an id. */
void fy_link_tell(fy_link_t *link, fy_frame_type_t type, uint64_t id);

/* Puts a piece on the link's ring. If that is full, `op` is poked when it no longer is. */
bool fy_channel_send_piece(fy_link_t *link, const fy_frame_t *frame, const void *data, size_t bytes,
                           fy_op_t *op);

/* Sends FY_CUT if it can, and drops the frames that are waiting to leave or to be taken. */
void fy_channel_close(fy_link_t *link, bool tell);

/* The worker's arrival callback. */
void fy_channel_receive(void *context /* the engine */, const fy_arrival_t *arrival);

/* Takes what has arrived and sends what was held up. Returns whether anything happened. Unless
 * `thorough` is set, it may leave a worker that has little to do for a later call. */
bool fy_channels_poll(fy_engine_t *engine, bool thorough);

/* dispatch.c: acts on one frame. */
void fy_dispatch(fy_link_t *link, const fy_frame_t *frame, const void *payload);

#endif
