/* A communicator: some ranks of an engine's job, with matching and a status of its own. */
#ifndef FERRY_COMM_COMM_H
#define FERRY_COMM_COMM_H

#include "comm/engine.h"

typedef struct {
    uint64_t messages, bytes;
} fy_traffic_t;

typedef struct {
    fy_link_t *link;
    uint32_t context; /* the member's number for this communicator */
    ferry_status_t status;
    const char *why;
    bool contacted, sent_to;
    int culprit; /* the rank whose loss took this one with it, which may be itself */
    char *own_why;
    size_t pieces;           /* of this communicator that UCX holds */
    fy_traffic_t traffic[2]; /* received, sent */
} fy_member_t;

struct ferry_comm {
    fy_engine_t *engine;
    int rank, size, local_rank, local_size;
    fy_member_t *members;
    int *rank_of;     /* by rank in the job; -1 for an outsider */
    int lost;         /* members other than this one */
    int ipc_peers[2]; /* members that GPU buffers, and CPU-device buffers, reach by IPC */
    uint32_t context;

    ferry_status_t status;
    char *why;
    int culprit; /* whose loss failed it, or -1 */
    bool status_seen, closing, all_contacted;
    atomic_int callers; /* threads inside a call that unlocks the engine on the way */

    fy_list_t ops; /* pending, in posting order */
    uint64_t posts;
    fy_table_t posted, unexpected;
    fy_table_t contested; /* see fy_graphs_defer */
    fy_list_t deferred;
    fy_list_t arrivals;
    size_t wildcards, any_tags;

    fy_list_t detached;   /* pending operations without a handle */
    fy_list_t unflushed;  /* those of them that no stream has been told to wait for */
    fy_list_t unreported; /* those that have failed */
    uint64_t detachments;
    fy_list_t lenders; /* operations whose blocks a later post on their waiting stream may use */
    size_t touching;   /* summed over its operations */
    int64_t quiet_at;  /* when no peer's copy can still be writing here */

    fy_list_t node, failed_node;
};

/* ---- comm.c ---- */

/* Makes a communicator without members, and with room for `capacity`. */
ferry_status_t fy_comm_add(fy_engine_t *engine, int capacity, ferry_comm_t **comm);

/* Adds the member of the next rank. */
void fy_comm_seat(ferry_comm_t *comm, fy_link_t *link, uint32_t context);

/* Frees a communicator whose operations have ended. */
void fy_comm_remove(ferry_comm_t *comm);

/* NULL unless the frame names a communicator that its sender belongs to. */
ferry_comm_t *fy_comm_of_frame(const fy_link_t *link, const fy_frame_t *frame);

/* Sets the sticky status. It is safe anywhere: the engine calls fy_comm_wind_up before it does
 * anything else. */
void fy_comm_fail(ferry_comm_t *comm, ferry_status_t status, const char *format, ...)
    FY_PRINTF(3, 4);
void fy_comm_wind_up(ferry_comm_t *comm);

/* Returns the sticky status, and records the reason as this thread's last error. */
ferry_status_t fy_comm_check(ferry_comm_t *comm);

void fy_comm_count_wildcard(ferry_comm_t *comm, int change);

/* ---- member.c ---- */

/* Connects, and makes sure that the member says when it leaves. */
void fy_member_contact(ferry_comm_t *comm, int peer);
void fy_members_contact(ferry_comm_t *comm);

/* What a transfer with `peer` would fail with. FERRY_ANY_PEER fails when no peer is left. */
ferry_status_t fy_member_status(const ferry_comm_t *comm, int peer, const char **why);

static inline void fy_member_count(fy_member_t *member, bool sent, int64_t tag, size_t bytes)
{
    member->traffic[sent].messages += tag >= 0;
    member->traffic[sent].bytes += tag >= 0 ? bytes : 0;
    member->sent_to |= sent;
}

/* Fails the operations that need the member. `why` must outlive the communicator. */
void fy_member_lose(ferry_comm_t *comm, int peer, ferry_status_t status, const char *why);

/* The member has said goodbye, because of `cause`. */
void fy_member_leave(ferry_comm_t *comm, int peer, ferry_status_t cause, int64_t culprit);

/* Says goodbye to the members that may be listening. */
void fy_members_tell(ferry_comm_t *comm);

#endif
