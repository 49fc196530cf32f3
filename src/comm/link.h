/* The connection to one rank, and what becomes of it when the rank is lost. */
#ifndef FERRY_COMM_LINK_H
#define FERRY_COMM_LINK_H

#include "comm/bell.h"
#include "comm/card.h"
#include "comm/frame.h"
#include "comm/types.h"
#include "ucx/worker.h"

struct fy_link {
    fy_endpoint_t endpoint;
    fy_engine_t *engine;
    int rank;
    ferry_status_t status; /* set by fy_link_doom */
    bool opened, cut;
    bool pulls_early; /* the peer's last answer on the IPC route came ahead of its stream */
    uint32_t frames_sent, frames_taken;
    size_t credit;      /* for eager payload to the peer */
    size_t owed;        /* credit that the peer has yet to get back */
    size_t pending;     /* operations that wait for the peer */
    fy_ring_end_t ring; /* to the peer, if there is one */

    fy_list_t opened_node, doomed_node, congested_node;
    fy_list_t parcels; /* what UCX is sending or fetching */
    fy_list_t backlog; /* frames that the ring had no room for */
    fy_list_t stalled; /* sends whose next piece it had no room for */
    fy_list_t early;   /* frames that overtook others */
    fy_list_t imports; /* of fy_import_t */
    char *why;

    fy_relation_t relation;
    const char *address, *host;
    int pid;
    fy_board_name_t board_name;
    fy_board_t *board;
    fy_medium_t medium;
    fy_tower_t towers[FY_BELL_TOWERS];

    fy_trail_t *trails[FY_TCP_THREADS_MAX]; /* by the number of their porter */
    bool porters_offered;
    unsigned knocks_due; /* a bit for each of those that the peer has yet to knock at or decline */

    /* For a peer without a board */
    bool heard, watched;
    int64_t silence;
    uint64_t pings, pongs;
};

/* Connects unless that has been tried. A failure dooms the link. */
void fy_link_open(fy_link_t *link);

/* Marks the link as failed. It is safe anywhere: the engine takes what has arrived, and only then
 * calls fy_link_cut. */
void fy_link_doom(fy_link_t *link, ferry_status_t status, const char *format, ...) FY_PRINTF(3, 4);
void fy_link_break(fy_link_t *link, ferry_status_t status, const char *cause /* from UCX */);
void fy_link_cut(fy_link_t *link);
void fy_link_close(fy_link_t *link);
const char *fy_link_why(const fy_link_t *link);

/* Looks for signs of life, `elapsed` after the previous look. */
void fy_link_check(fy_link_t *link, int64_t elapsed);
void fy_link_ping(fy_link_t *link);

static inline const fy_verdict_t *fy_link_verdict(const fy_link_t *link, ferry_device_kind_t kind)
{
    return kind == FERRY_DEVICE_CPU ? &link->relation.cpu : &link->relation.gpu;
}

#endif
