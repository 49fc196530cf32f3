/* A connection from one of this rank's porters to the same porter of a peer.
 *
 * The receiver of a first long message offers its porters' addresses. Each porter of the sender
 * knocks there, and its trail is used only once the link has brought the answer. So a trail that
 * cannot connect, for want of a descriptor or an open port, loses nothing. */
#ifndef FERRY_COMM_TRAIL_H
#define FERRY_COMM_TRAIL_H

#include "comm/frame.h"
#include "comm/parcel.h"
#include "comm/porter.h"

/* A part of a message that UCX moves. */
typedef struct {
    fy_parcel_t parcel;
    fy_op_t *op;
    fy_frame_t frame;
    size_t bytes;
    const char *source; /* these two for a piece on a trail */
    fy_trail_t *trail;
} fy_piece_t;

typedef enum {
    FY_TRAIL_NEW,
    FY_TRAIL_KNOCKING,
    FY_TRAIL_OPEN,
    FY_TRAIL_BROKEN,
    FY_TRAIL_CLOSED,
    FY_TRAIL_WRITTEN_OFF
} fy_trail_state_t;

struct fy_trail {
    fy_endpoint_t endpoint; /* the porter's alone */
    fy_link_t *link;
    fy_porter_t *porter;
    fy_trail_state_t state;
    fy_list_t due_node;
    fy_list_t queued, sent; /* pieces */
    unsigned load;          /* how many those are */
    unsigned reprieve;      /* ticks until its breaking fails the link; zero if it does not */
    char address[];
};

/* Whether a message of that length is worth sharing out. The link must be open. */
bool fy_trails_suit(const fy_link_t *link, size_t bytes);

/* The receiver's part: it offers its porters, once, and takes what arrives through them. */
void fy_trails_offer(fy_link_t *link, bool mutual);
void fy_trail_receive(void *context /* the engine */, const fy_arrival_t *arrival);
void fy_trail_expect_no_knock(fy_link_t *link, const fy_frame_t *frame);

/* The sender's part: FY_PORTER and FY_ADMIT. */
void fy_trail_add(fy_link_t *link, const fy_frame_t *frame, const void *address);
void fy_trail_admit(fy_link_t *link, const fy_frame_t *frame);

/* In either direction. UCX 1.13 aborts if a worker is destroyed in the middle of that. */
bool fy_trails_connecting(const fy_link_t *link);

/* The open trail with the least to do, or NULL. */
fy_trail_t *fy_trail_choose(const fy_link_t *link);

/* Takes a piece whose parcel has begun. */
void fy_trail_send(fy_trail_t *trail, fy_piece_t *piece);

/* On the porter's thread, or once that has ended. It unlocks the engine on the way. */
void fy_trail_serve(fy_trail_t *trail);

/* For each tick. */
void fy_trails_check(fy_link_t *link);

/* The porters do this later. With `write_off` they also fail what UCX has not given back. */
void fy_trails_close(fy_link_t *link, bool write_off);

/* Once the porters' workers are gone. */
void fy_trails_free(fy_link_t *link);

#endif
