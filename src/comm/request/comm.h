/* A communicator: some of an engine's peers, with matching and a status of its own. */
#ifndef FERRY_COMM_REQUEST_COMM_H
#define FERRY_COMM_REQUEST_COMM_H

#include "base/fork.h"
#include "base/table.h"
#include "comm/request/guard.h"
#include "comm/request/job.h"
#include "comm/request/plan.h"
#include "comm/request/window_hooks.h"
#include "comm/transport/link.h"

typedef struct fy_op fy_op_t;

/* How long an operation sleeps before it is advanced again. */
typedef enum {
    FY_DELAY_YIELD, /* until the rest of the engine has had a turn */
    FY_DELAY_GRACE, /* for a stream that is about to reach its wait */
    FY_DELAY_RETRY, /* for the other side to copy, a granted copy to start, or staging to return */
    FY_DELAYS
} fy_delay_t;

/* What the communicators of an engine share. */
typedef struct {
    fy_core_t *core;
    fy_transport_t *transport;
    fy_buffers_t *buffers;
    struct {
        fy_op_t **chunks;
        size_t chunk_count, free_count;
        fy_list_t free;
    } pool;
    size_t sleepers;
    fy_list_t sleeping[FY_DELAYS];
    fy_list_t deadlines;                     /* of operations, earliest first */
    fy_list_t withdrawn_puts;                /* see stream/put.h */
    fy_list_t held_verdicts;                 /* see stream/verdict.h */
    const fy_route_t *routes[FY_ROUTES_MAX]; /* these two by id */
    void *route_states[FY_ROUTES_MAX];
    const fy_window_hooks_t *window_hooks;
    fy_table_t messages; /* those with an id, by sender and id */
    fy_list_t comms;
    uint32_t last_context;
    ferry_comm_t *contexts[FY_CONTEXTS];
} fy_requests_t;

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
    size_t fragments;        /* of this communicator that UCX holds */
    fy_traffic_t traffic[2]; /* received, sent */
    fy_list_t arrivals[2];   /* its part of the communicator's */
} fy_member_t;

/* The runs of consecutive ranks that have one host name. Every rank finds the same. */
typedef struct {
    int count, own;
    int with_gpus; /* ranks */
    int *firsts;   /* the first rank of each, and then the number of ranks */
} fy_hosts_t;

struct ferry_comm {
    fy_core_t *core;
    fy_requests_t *requests;
    int rank, size, local_rank, local_size;
    fy_member_t *members;
    fy_hosts_t hosts;
    int *rank_of;                        /* by the link's place; -1 for an outsider */
    int lost;                            /* members other than this one */
    atomic_uint routes[FY_MEMORY_KINDS]; /* a bit for each that leads to some member */
    uint32_t context;
    unsigned fork_depth;
    bool polls; /* the user has chosen FERRY_WAIT=poll; wait_mode.h says where that holds */

    _Atomic ferry_status_t status; /* programs poll it, without the lock */
    char *why;
    int culprit; /* whose loss failed it, or -1 */
    bool status_seen, closing, all_contacted;
    bool holds_streams; /* if it fails; see stream/hold.h */
    fy_list_t held_waits;
    struct {
        int64_t warned_at; /* an uptime */
        unsigned doublings;
    } stalls;
    unsigned aborts;    /* calls of ferry_comm_abort */
    atomic_int callers; /* threads inside a call that drops the lock on the way */

    fy_list_t ops; /* pending, in posting order */
    uint64_t posts;
    fy_table_t posted, unexpected;
    fy_table_t contested; /* see start.h */
    fy_list_t deferred;
    fy_list_t arrivals[2]; /* unexpected messages: the program's, then Ferry's own */
    size_t wildcards, any_tags;

    fy_list_t detached;   /* pending operations without a handle */
    fy_table_t unflushed; /* those of them that have a stream, and no wait on it yet */
    fy_list_t unreported; /* those that have failed */
    uint64_t detachments;
    fy_list_t ended; /* see ended.h */
    int ended_fd;    /* readable unless that is empty; -1 until it is asked for */
    fy_guard_t guard;
    fy_job_queue_t *job_queue;  /* NULL until its first job */
    struct fy_windows *windows; /* NULL until the first */
    fy_list_t lenders;          /* see stream/reuse.h */
    size_t accesses;            /* summed over its operations */
    int64_t quiet_at; /* the uptime after which no peer's copy can still be writing here */

    /* If set, it hears of a match whose labels differ (see fy_terms_t). It must not block. */
    void (*on_labels_differ)(void *binding, int peer, uint8_t sent, uint8_t expected);
    void *binding;

    fy_list_t node, failed_node;
};

/* Every public call starts with this, before it touches anything. It needs no lock. */
static inline ferry_status_t fy_check_comm(const ferry_comm_t *comm)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    if (comm->fork_depth != fy_fork_depth)
        return fy_fail(FERRY_ERR_INVALID, "comm belongs to the process that this one was forked "
                                          "from, and a child cannot use it");
    return FERRY_OK;
}

static inline void fy_review_windows(ferry_comm_t *comm)
{
    if (comm && comm->windows)
        comm->requests->window_hooks->review(comm);
}

/* On zeroed memory. */
void fy_requests_init(fy_requests_t *requests, fy_transport_t *transport, fy_buffers_t *buffers);

/* Makes a communicator without members, and with room for `capacity`. */
ferry_status_t fy_comm_add(fy_requests_t *requests, int capacity, ferry_comm_t **comm);

/* Adds the member of the next rank. */
void fy_comm_add_member(ferry_comm_t *comm, fy_link_t *link, uint32_t context);

/* For a communicator that nothing points to any more. */
void fy_comm_free(ferry_comm_t *comm);

/* NULL unless the frame names a communicator that its sender belongs to. */
ferry_comm_t *fy_comm_of_frame(fy_requests_t *requests, const fy_link_t *link,
                               const fy_frame_t *frame);

/* Sets the sticky status. It is safe anywhere: the drain ends the operations before all else. */
void fy_comm_fail(ferry_comm_t *comm, ferry_status_t status, const char *format, ...)
    FY_PRINTF(3, 4);
const char *fy_comm_why(const ferry_comm_t *comm);

/* Returns the sticky status, and records the reason as this thread's last error. */
ferry_status_t fy_comm_check(ferry_comm_t *comm);

/* Counts a call or a receive that depends on every member. */
void fy_comm_count_wildcard(ferry_comm_t *comm, int change);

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

#endif
