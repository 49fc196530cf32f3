/* A send or a receive, from its post to its one ending.
 *
 * Events only record facts here and poke the operation. fy_op_advance then does whatever the facts
 * allow, so their order does not matter. */
#ifndef FERRY_COMM_OP_H
#define FERRY_COMM_OP_H

#include "base/table.h"
#include "comm/bell.h"
#include "comm/plan.h"

typedef enum {
    FY_OWNED_BY_NOBODY,
    FY_OWNED_BY_HANDLE,
    FY_OWNED_BY_FLUSH,
    FY_OWNED_BY_CLAIM
} fy_owner_t;

/* How long an operation sleeps before it is poked. */
typedef enum {
    FY_NEXT_STEP,
    FY_GRACE,    /* for a stream that is about to reach its wait */
    FY_PATIENCE, /* for the other side to copy, or for a granted copy to start */
    FY_DELAYS
} fy_delay_t;

/* A copy that the operation's device has to make. See copy.h. */
typedef struct {
    char *to;
    const char *from;
    size_t available, done;
    bool final;         /* `available` will not grow, and the data is good */
    bool remote;        /* `to` is outside the device */
    uint16_t scattered; /* as in a job */
    bool local;         /* both ends are the device's own memory */
    bool overdue;       /* its grace has run out */
    bool reprieved;     /* and has been renewed once */
    unsigned launches;  /* on the private stream, and not yet finished */
    fy_seat_t *copier;  /* the stream wait that has a kernel for it */
    fy_seat_t *runner;  /* where a part of it has been granted */
} fy_copy_t;

struct fy_op {
    uint64_t id; /* generation and index; kept while the operation is free */
    fy_engine_t *engine;
    ferry_comm_t *comm; /* NULL once that is destroyed */
    fy_link_t *link;    /* NULL until a wildcard receive matches */
    ferry_status_t status;
    ferry_status_t outcome; /* if not FERRY_OK, how it will end once it is ready */
    const char *why;
    char *own_why;
    fy_owner_t owner;
    unsigned holds;    /* parties that point to it */
    unsigned touching; /* those of them that may yet read or write the buffer */

    /* The message, once it is known */
    int peer;
    ferry_route_t route;
    int64_t tag;
    size_t length;
    size_t loaded; /* how much of a send is in place to leave */
    fy_message_t *message;

    bool ready; /* its stream has reached the post */
    bool matched;
    bool delivered; /* nothing more is needed from the peer */
    bool by_ipc;
    bool fused; /* its post and its stream wait are one step */
    bool host_waited, stream_waited, timed;

    bool slept, provisioning, listed;

    uint64_t order; /* of posting */
    uint64_t flush_order;
    uint64_t stream;     /* fy_stream_key of the one that it was posted on */
    uint64_t posted_in;  /* the turn that gives that stream the post */
    uint64_t flushed_in; /* and the one that has it wait, if any */
    uint64_t waiting_stream;
    int64_t deadline, wake_at;
    unsigned naps;

    struct {
        bool announced, offered, asked, granted, pulled, pushed, unmapped;
        unsigned yields;
        fy_place_t place;
        fy_import_t *import, *layout_import;
        char *mapped;  /* the peer's buffer, or its layout */
        int64_t shift; /* of the addresses in that layout */
        fy_bell_t bell;
    } ipc;
    struct {
        bool prepaid, cleared, sealed, gpu_at_peer;
        unsigned in_flight;
        size_t moved; /* sent, or landed without a gap */
        char *landing;
        fy_list_t ahead; /* pieces that have landed beyond a gap */
    } wire;
    fy_copy_t copy;

    fy_graph_t *graph; /* set in a model, which never starts or ends */
    fy_op_t *replica;  /* a model's, while a replay is being posted */

    fy_entry_t posted;
    fy_entry_t precedence; /* of a model, or of an operation that is deferred for one */
    fy_list_t node;        /* among the communicator's pending operations, or the free ones */
    fy_list_t poked_node, sleep_node, deadline_node, flush_node, unflushed_node, lender_node,
        stalled_node, deferred_node;
    fy_list_t seats;
    fy_errand_t provision;
    fy_plan_t plan;
};

typedef struct {
    fy_op_t **chunks;
    size_t chunk_count, free_count;
    fy_list_t free;
    fy_list_t sleeping[FY_DELAYS];
    size_t sleepers;
} fy_op_store_t;

/* ---- store.c ---- */

void fy_op_store_init(fy_op_store_t *store);
void fy_op_store_free(fy_engine_t *engine);

/* After this, `count` calls of fy_op_create cannot fail. */
ferry_status_t fy_op_reserve(fy_engine_t *engine, size_t count);
fy_op_t *fy_op_create(ferry_comm_t *comm, const fy_plan_t *plan);

/* NULL if the id is stale or was never given out. */
fy_op_t *fy_op_find(const fy_engine_t *engine, uint64_t id);

/* Gives back what an ended operation no longer needs, and at last the operation itself. */
void fy_op_collect(fy_op_t *op);

/* Detaches from a communicator that is going away every operation that still points to it. */
void fy_ops_orphan(ferry_comm_t *comm);

static inline void fy_op_hold(fy_op_t *op)
{
    op->holds++;
}

static inline void fy_op_drop(fy_op_t *op)
{
    op->holds--;
    fy_op_collect(op);
}

/* ---- op.c ---- */

void fy_op_poke(fy_op_t *op);
void fy_op_advance(fy_op_t *op);

/* The one way in which an operation ends. `why` must outlive the communicator, or be NULL where
 * the status says all. The operation may be gone afterwards. */
void fy_op_end(fy_op_t *op, ferry_status_t status, const char *why);
void fy_op_end_with(fy_op_t *op, ferry_status_t status, const char *why /* is copied */);

void fy_op_set_ready(fy_op_t *op);
void fy_op_set_link(fy_op_t *op, fy_link_t *link);

/* Says who waits. `timed` puts the operation under the deadline, from when it is ready. */
void fy_op_host_waits(fy_op_t *op, bool timed);
void fy_op_stream_waits(fy_op_t *op);

/* Hands the operation to the next flush. It may be gone afterwards. */
void fy_op_detach(fy_op_t *op);

void fy_op_touch(fy_op_t *op, int change);

/* Pokes the operation with `slept` set after `naps` times the delay, unless it sleeps already. */
void fy_op_sleep(fy_op_t *op, fy_delay_t delay, unsigned naps);
void fy_op_rouse(fy_op_t *op);
bool fy_ops_wake(fy_engine_t *engine);
bool fy_ops_sleeping(const fy_engine_t *engine);

#endif
