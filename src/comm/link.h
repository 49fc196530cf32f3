/* The connection to one rank: frames in order, and what becomes of it when the rank is lost. */
#ifndef FERRY_COMM_LINK_H
#define FERRY_COMM_LINK_H

#include "comm/card.h"
#include "comm/frame.h"
#include "comm/types.h"
#include "ucx/worker.h"

typedef enum {
    FY_MEDIUM_UNKNOWN,
    FY_MEDIUM_SHARED_MEMORY,
    FY_MEDIUM_TCP,
    FY_MEDIUM_OTHER
} fy_medium_t;

struct fy_link {
    fy_endpoint_t endpoint;
    fy_engine_t *engine;
    int rank;
    ferry_status_t status; /* set by fy_link_doom */
    bool opened, cut;
    uint32_t frames_sent, frames_taken;
    size_t credit;  /* for eager payload to the peer */
    size_t owed;    /* credit that the peer has yet to get back */
    size_t pending; /* operations that wait for the peer */
    size_t packets; /* frames that UCX has yet to send */

    fy_list_t opened_node, doomed_node;
    fy_list_t parcels; /* those packets, and the pieces in flight */
    fy_list_t early;   /* frames that overtook others */
    fy_list_t imports; /* of fy_import_t */
    char *why;

    fy_relation_t relation;
    const char *address, *host;
    int pid;
    fy_board_name_t board_name;
    fy_board_t *board;
    fy_medium_t medium;

    /* For a peer without a board */
    bool heard, watched;
    int64_t silence;
    uint64_t pings, pongs;
};

/* Connects unless that has been tried. A failure dooms the link. */
void fy_link_open(fy_link_t *link);

/* Sends a frame in sequence, and needs neither it nor the payload afterwards. A failure dooms the
 * link. Returns false if the frame has yet to leave; the operation `notify`, unless zero, is then
 * marked delivered when it has. */
bool fy_link_send(fy_link_t *link, fy_frame_t *frame, const void *payload, size_t bytes,
                  uint64_t notify);

/* Sends a frame that says nothing but its type and an id. */
void fy_link_tell(fy_link_t *link, fy_frame_type_t type, uint64_t id);

/* The worker's arrival callback. */
void fy_link_receive(void *engine, const fy_arrival_t *arrival);

/* Marks the link as failed. It is safe anywhere: the engine takes what has arrived, and only then
 * calls fy_link_cut. */
void fy_link_doom(fy_link_t *link, ferry_status_t status, const char *format, ...) FY_PRINTF(3, 4);
void fy_link_cut(fy_link_t *link);
void fy_link_close(fy_link_t *link);
const char *fy_link_why(const fy_link_t *link);

/* Looks for signs of life, `elapsed` after the previous look. */
void fy_link_check(fy_link_t *link, int64_t elapsed);
void fy_link_ping(fy_link_t *link);

/* What carries the frames of an open link. */
fy_medium_t fy_link_medium(fy_link_t *link);

static inline const fy_verdict_t *fy_link_verdict(const fy_link_t *link, ferry_device_kind_t kind)
{
    return kind == FERRY_DEVICE_CPU ? &link->relation.cpu : &link->relation.gpu;
}

/* dispatch.c: acts on one frame. */
void fy_dispatch(fy_link_t *link, const fy_frame_t *frame, const void *payload);

#endif
