/* The owner's side: windows and their grants. */
#ifndef FERRY_COMM_WINDOW_GRANT_H
#define FERRY_COMM_WINDOW_GRANT_H

#include "comm/window/record.h"

struct ferry_window {
    fy_list_t node;
    ferry_comm_t *comm;
    char *base;
    size_t bytes;
    fy_memory_t memory;
    fy_handle_t handle;
    bool is_exported;
    fy_pad_pool_t *pool; /* of its device; the CPU's for host memory */
    void *stream;        /* the engine's own there */
    fy_list_t grants;
};

typedef enum {
    FY_REFCOUNT_OPEN,
    FY_REFCOUNT_LAUNCHING, /* the task that closes it */
    FY_REFCOUNT_CLOSING,
    FY_REFCOUNT_CLOSED,
    FY_REFCOUNT_STUCK /* a dead peer is counted inside for good */
} fy_refcount_state_t;

typedef struct {
    fy_entry_t entry;
    fy_list_t node, due_node;
    ferry_window_t *window;
    int peer;
    fy_pad_t *pad;
    fy_packed_rkey_t *packed;
    bool live;              /* it takes RMA requests and waits */
    bool holds_park;        /* see counter.h */
    ferry_status_t failure; /* of a put that may have left a part of its data */
    fy_list_t serving;      /* RMA requests, in the order of their arrival */
    fy_list_t waits;        /* operations that are ready */
    int64_t lost_at;        /* when a wait first found the peer lost */
    uint64_t ping;          /* if set, the peer may yet write until it has answered this */
    struct {
        bool begun;
        fy_refcount_state_t refcount;
        fy_work_t launch;
        ferry_status_t failure;
        unsigned tries;
        int64_t next_try, quiet_at;
        fy_list_t ops;
    } revocation;
} fy_grant_t;

/* The range has been checked. */
ferry_status_t fy_window_create_unlocked(ferry_comm_t *comm, void *base, size_t bytes,
                                         ferry_window_t **window);

/* For a window without grants. */
void fy_window_free(ferry_window_t *window);

ferry_status_t fy_grant_create_unlocked(ferry_window_t *window, int peer,
                                        const ferry_range_t *ranges, size_t count, unsigned rights,
                                        ferry_key_t *key);

/* NULL once its revocation has succeeded. */
fy_grant_t *fy_grant_find(const ferry_comm_t *comm, uint64_t key, int peer);

static inline ferry_comm_t *fy_grant_comm(const fy_grant_t *grant)
{
    return grant->window->comm;
}

static inline bool fy_grant_is_mapped(const fy_grant_t *grant)
{
    return grant->packed->device;
}

/* Has the next poll look at it. It is safe inside any callback. */
void fy_grant_schedule(fy_grant_t *grant);

/* It takes no more RMA requests, and its waits fail. */
void fy_grant_close(fy_grant_t *grant);

/* For one that serves nothing and has no operations. */
void fy_grant_free(fy_grant_t *grant);

/* `visit` may free its grant. */
void fy_grants_visit(fy_windows_t *windows, void (*visit)(fy_grant_t *grant));

#endif
