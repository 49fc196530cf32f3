/* An engine's connections: a UCX worker, a link to each rank of the job, and one to each *dynamic
 * peer*, a rank that it has met by address (dynamic.h). */
#ifndef FERRY_COMM_TRANSPORT_LINK_H
#define FERRY_COMM_TRANSPORT_LINK_H

#include "bootstrap/address.h"
#include "bootstrap/interfaces.h"
#include "comm/core/core.h"
#include "comm/transport/frame.h"
#include "comm/transport/rank_info.h"

typedef struct fy_transport fy_transport_t;
typedef struct fy_lane fy_lane_t;

enum {
    FY_HOST_MEMORY = 0, /* stands for a kind of device */
    FY_MEMORY_KINDS = FY_MAX((int)FERRY_DEVICE_CUDA, (int)FERRY_DEVICE_CPU) + 1,
    FY_DYNAMIC_LINKS = 1024 /* at one time */
};

#define FY_NO_NUMBER UINT32_MAX

typedef struct {
    fy_endpoint_t endpoint;
    fy_transport_t *transport;
    int rank;        /* its place in the transport; a dynamic peer's lies behind the job's ranks */
    uint32_t number; /* the `from` of the peer's frames */
    uint32_t alias;  /* and that of this rank's */
    ferry_status_t status; /* set by fy_link_fail; the drain then closes it */
    bool opened, closed;
    bool on_ucx; /* it counts among `links_on_ucx` */
    uint32_t frames_sent, frames_taken;
    size_t credit;                                  /* for eager payload to the peer */
    size_t share;                                   /* the peer's credit here, when it owes none */
    size_t owed;                                    /* credit that the peer has yet to get back */
    size_t pending;                                 /* operations that wait for the peer */
    fy_ring_end_t ring;                             /* to the peer, if there is one */
    _Atomic(ferry_route_t) routes[FY_MEMORY_KINDS]; /* ipc may give way to staged */

    fy_list_t opened_node, failed_node, congested_node;
    fy_list_t inflight; /* what UCX is sending or fetching */
    fy_list_t backlog;  /* frames that the ring had no room for */
    fy_list_t stalled;  /* of fy_stall_t */
    fy_list_t early;    /* frames that overtook others */
    char *why;

    fy_locality_t locality;
    bool has_gpus; /* the peer has */
    fy_gpu_path_t gpu_path;
    const char *route_reasons[FY_MEMORY_KINDS];
    const char *address, *host;
    int pid;
    fy_control_name_t control_name;
    fy_control_t *control;
    int job_size;                /* of the peer's job */
    atomic_bool *failed_sign;    /* shows the peer that the link has failed; may be NULL */
    const atomic_bool *given_up; /* the peer's; set if `control` is */
    uint32_t transports;         /* that both ranks have; see ucx/kinds.h */
    fy_medium_t medium;          /* once it is open */

    fy_lane_t *lanes[FY_TCP_THREADS_MAX];
    bool lanes_offered;
    unsigned lanes_due; /* a bit for each of those that the peer has yet to connect or decline */

    bool heard, watched; /* these three for a peer without a control block */
    int64_t silence;
    uint64_t pings, pongs;
    uint64_t pong_owed;
    unsigned pong_holds;

    uint64_t identity;    /* the peer's; zero if the place is free */
    fy_address_t contact; /* with a port, once ferry_comm_form has met the peer */
    bool ended;           /* its process has, for certain */
    unsigned holds; /* by communicators and the like, which keep a dynamic peer's place taken */
    struct {
        fy_pair_block_t *own, *theirs;
        fy_control_name_t own_name, their_name;
        fy_ring_end_t reader;
        fy_list_t reader_node;
        char *rank_info;
    } dynamic;
} fy_link_t;

/* How the transport tells the layers above. These record facts and schedule; they never drain. */
typedef struct {
    void (*frame)(fy_link_t *link, const fy_frame_t *frame, const void *payload, size_t bytes);
    void (*fragment)(fy_link_t *link, const fy_frame_t *frame, const fy_arrival_t *arrival,
                     bool may_unlock);
    void (*sent)(fy_link_t *link, uint64_t id);     /* see fy_link_send */
    void (*writable)(fy_link_t *link, uint64_t id); /* see fy_link_write_fragment */
} fy_link_events_t;

/* See tcp_thread.h. */
typedef struct {
    _Alignas(64) atomic_bool called; /* there is something in `due`, or it is to stop */
    bool asleep, stop;
    fy_list_t due; /* lanes with work for it */
    fy_core_t *core;
    fy_worker_t *worker;
    pthread_t thread;
    int wake_fd;
} fy_tcp_thread_t;

struct fy_transport {
    fy_core_t *core;
    const fy_link_events_t *events;
    fy_worker_t *worker;
    fy_link_t *links; /* with room for FY_DYNAMIC_LINKS behind the job's */
    int places;       /* those of them that have ever been used */
    uint32_t dynamic_peers_met;
    fy_list_t dynamic_readers; /* links with a ring from a dynamic peer */
    fy_control_t *control;
    struct {
        uint32_t in_use;
        _Atomic uint32_t taking_turns; /* another process may use it too, and there is no MPS */
    } gpus;                            /* a bit for each of this process's */
    fy_list_t congested;               /* links whose ring is full */
    size_t links_on_ucx;
    size_t inflight;  /* of all links */
    size_t listeners; /* calls and receives that depend on every peer */
    unsigned polls;
    fy_list_t opened;    /* links */
    fy_list_t abandoned; /* see fy_inflight_abandon */
    fy_ring_end_t readers[FY_RINGS];
    struct {
        unsigned count, running;
        unsigned senders, receivers; /* the peers that they serve */
        fy_tcp_thread_t threads[FY_TCP_THREADS_MAX];
    } tcp;
    int64_t start;
    fy_paths_t paths;
    bool wakes_by_network; /* rings are in use although UCX has no shared memory */
};

/* Makes it a link that has yet to be introduced to its peer. */
void fy_link_init(fy_link_t *link, fy_transport_t *transport, int place);

/* Connects unless that has been tried. A failure fails the link. */
void fy_link_open(fy_link_t *link);

/* These are safe inside any callback: the drain takes what has arrived, and then closes it. */
void fy_link_fail(fy_link_t *link, ferry_status_t status, const char *format, ...) FY_PRINTF(3, 4);
void fy_link_fail_ended(fy_link_t *link);
void fy_link_fail_given_up(fy_link_t *link);

/* These blame the peer only if this process has not run short of something itself. */
void fy_link_fail_silent(fy_link_t *link);
void fy_link_fail_ucx(fy_link_t *link, ferry_status_t status, const char *cause);

/* Only a peer on this host shows that without a frame. */
bool fy_link_is_given_up(const fy_link_t *link);

const char *fy_link_why(const fy_link_t *link);

static inline bool fy_link_is_good(const fy_link_t *link)
{
    return link->status == FERRY_OK && !link->closed;
}

static inline bool fy_link_is_dynamic(const fy_link_t *link)
{
    return link->rank >= link->transport->core->size;
}

/* The length of an array that has an item for each link. */
static inline size_t fy_link_places(const fy_core_t *core)
{
    return (size_t)core->size + FY_DYNAMIC_LINKS;
}

static inline bool fy_link_is_self(const fy_link_t *link)
{
    return link->rank == link->transport->core->rank;
}

#endif
