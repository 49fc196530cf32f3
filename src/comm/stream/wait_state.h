/* What a stream wait (wait.h) consists of, and what each kind of wait provides. */
#ifndef FERRY_COMM_STREAM_WAIT_STATE_H
#define FERRY_COMM_STREAM_WAIT_STATE_H

#include "comm/request/op.h"
#include "comm/stream/replay.h"

enum {
    FY_POLL_ENTRIES = 1024 /* of one polling wait, which looks at all of them for every event */
};

typedef struct fy_wait fy_wait_t;
typedef struct fy_wait_kind fy_wait_kind_t;

struct fy_wait_entry {
    fy_waiter_t waiter;
    fy_wait_t *wait;
    fy_op_t *op;
    size_t granted; /* bytes that a launch has been told to copy */
    fy_doubt_t doubt;
    bool withdrawn; /* that grant has been taken back, perhaps too late */
    bool guarded;   /* `doubt` is in the communicator's guard */
    bool in_order;  /* the operation was posted on this stream */
    bool served;    /* it needs nothing more from this stream */
    uint16_t place; /* of its status in a verdict */
};

/* What to put on the stream. It is a copy, since the wait may be gone before that is done. */
typedef struct {
    fy_wait_t *wait;
    const fy_wait_kind_t *kind;
    fy_device_t *device;
    void *stream;
    fy_launch_t launch;
    fy_grid_hint_t hint;
    const fy_epilogue_t *epilogue; /* the caller's, for its joint receives; usually NULL */
    size_t bytes;                  /* that it is likely to copy in all */
    ferry_status_t *statuses;      /* where a verdict goes */
    fy_slot_t *optional; /* if set, it says whether the kernel and the last park are still wanted */
    bool answer_is_near; /* and that is worth waiting a moment for */
    unsigned steps;
    bool last_park;
    bool captured;
    bool rewinds; /* nothing before it keeps a replay back until the host has reset its flag */
} fy_wait_params_t;

/* How long a verdict waits for the buffers of failed operations, in uptime. */
typedef struct {
    int64_t quiet_at, give_up_at;
} fy_hold_t;

struct fy_wait {
    fy_watch_t watch;
    fy_work_t work; /* launches a private one */
    fy_list_t queue_node;
    fy_core_t *core;
    fy_wait_params_t params;
    uint64_t stream_key;
    unsigned steps;
    unsigned step;    /* how many have been released */
    unsigned running; /* entries with a grant */
    uint32_t running_seq;
    union {
        unsigned laggard; /* park: the entry that last kept the next step back, and likely does */
        struct {
            unsigned number;
            bool ordered;  /* the kernel has been told to copy, and has yet to report */
            bool recalled; /* it was primed once, and is not again */
            bool lingers;  /* it was primed to await acknowledgements after its copies */
        } round;           /* poll */
        struct {
            fy_list_t node; /* among those that are held */
            fy_hold_t hold;
        } verdict;
    };
    struct {
        fy_list_t node; /* among its communicator's */
        uint32_t go;    /* as it was */
    } hold;             /* see hold.h */
    bool private, arrived, released;
    bool held;           /* a throttle of a graph that has yet to be opened */
    bool primed;         /* its copies are in the mailbox, and the peers may release it */
    fy_replay_t *replay; /* set in an instance */
    unsigned copiers;    /* the entries with a descriptor in the mailbox, which come first */
    size_t passed;       /* the entries before this one were seen to be served */
    uint64_t last_order; /* of its operations' posts. A later put may pass on what it copies. */
    size_t receives;
    size_t count;
    fy_wait_entry_t entries[];
};

/* A wait whose flag stands at `level` until it is due, and is released by FY_SEQ_STEP more. */
typedef struct {
    const fy_slot_t *slot; /* NULL: none */
    uint32_t level;
} fy_park_t;

struct fy_wait_kind {
    /* One kernel makes each copy as it becomes possible, whatever the others wait for. */
    bool polls;
    void (*open)(fy_wait_t *wait); /* may be NULL */
    /* `unfinished` says that the stream will never make the wait's last write. */
    ferry_status_t (*enqueue_unlocked)(const fy_wait_params_t *params, bool *unfinished);
    /* Does what the state of its operations allows. */
    void (*advance)(fy_wait_t *wait);
    void (*on_flag)(fy_watch_t *watch, bool reached);
    /* For a wait with one entry; see release.h. */
    fy_park_t (*prime)(fy_wait_t *wait);
    fy_park_t (*last_park)(const fy_wait_t *wait);
    /* Frees the copies that are possible from those that are not. May be NULL. */
    void (*unprime)(fy_wait_t *wait);
    /* Replays will pass this template with no host from now on. May be NULL. */
    void (*close)(fy_wait_t *template);
};

extern const fy_wait_kind_t fy_wait_parks, fy_wait_polls;

static inline fy_mailbox_t *fy_wait_mailbox(const fy_wait_t *wait)
{
    return wait->params.launch.mailbox;
}

static inline uint32_t fy_wait_seq(const fy_wait_t *wait, unsigned step)
{
    return wait->params.launch.seq + step * FY_SEQ_STEP;
}

/* The poll of a polling wait, to which a put may be added. */
static inline fy_exchange_t fy_wait_exchange(const fy_wait_params_t *params)
{
    fy_exchange_t exchange = {.poll = params->launch, .poll_bytes = params->bytes};
    if (params->epilogue)
        exchange.epilogue = *params->epilogue;
    return exchange;
}

#endif
