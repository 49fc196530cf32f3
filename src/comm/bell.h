/* A short cut for the two messages that a stream on this host is parked for.
 *
 * A rank can hand its peer the flag of a park in advance. The peer's thread then raises that flag
 * itself, just before it sends the frame that would have had it raised. */
#ifndef FERRY_COMM_BELL_H
#define FERRY_COMM_BELL_H

#include "comm/frame.h"
#include "comm/types.h"

enum {
    FY_BELL_TOWERS = 4 /* devices of one peer whose bells are used */
};

typedef struct {
    uint32_t *flag; /* NULL: none */
    uint32_t level; /* where the flag stands until it is due */
    bool wake;
} fy_bell_t;

/* A peer's mailboxes, mapped here. */
typedef struct {
    int segment;
    fy_mailbox_t *mailboxes;
} fy_tower_t;

/* Adds to a frame the bell for raising that slot's `go` from `level`, if peers can map it. */
void fy_bell_attach(fy_frame_t *frame, const fy_slot_t *slot, uint32_t level);

/* The bell in a frame. It is valid until the link is closed. */
fy_bell_t fy_bell_take(fy_link_t *link, const fy_frame_t *frame);
void fy_bell_ring(const fy_link_t *link, fy_bell_t bell);
void fy_bells_close(fy_link_t *link);

#endif
