/* A short cut for the two frames that a stream on this host is parked for.
 *
 * A rank can hand its peer the flag of a park in advance. The peer's thread then raises that flag
 * itself, just before it sends the frame that would have had it raised. */
#ifndef FERRY_COMM_ROUTE_IPC_DOORBELL_H
#define FERRY_COMM_ROUTE_IPC_DOORBELL_H

#include "comm/route/ipc_frame.h"
#include "comm/stream/release.h"

enum {
    FY_DOORBELL_PAGES = 4 /* devices of one peer whose doorbells are used */
};

typedef struct {
    uint32_t *flag; /* NULL: none */
    uint32_t level; /* where the flag stands until it is due */
    bool wake;
} fy_doorbell_t;

/* A peer's mailboxes, mapped here. */
typedef struct {
    struct {
        int segment;
        fy_mailbox_t *mailboxes;
    } each[FY_DOORBELL_PAGES];
} fy_doorbell_pages_t;

/* Adds the park's doorbell to a frame, if there is a park and peers can map it. */
void fy_doorbell_attach(fy_frame_t *frame, fy_park_t park);

/* The doorbell in a frame. It is valid until the link is closed. */
fy_doorbell_t fy_doorbell_take(fy_doorbell_pages_t *pages, const fy_link_t *link,
                               const fy_frame_t *frame);
void fy_doorbell_ring(const fy_link_t *link, fy_doorbell_t doorbell);
void fy_doorbell_pages_close(fy_doorbell_pages_t *pages);

#endif
