/* A stream wait: the place where a stream waits for operations, and makes their copies.
 *
 * On the stream it is: set `arrived`; then for each step, park and run the mailbox's copies; then
 * perhaps a last park, until the operations that others finish have ended. The host decides at each
 * park what the kernel behind it will do, so a failure releases the stream with a plain store.
 * The kernel of a send is needed only if the receiver does not copy. If the receiver answers before
 * that kernel is launched, the first park serves as the last.
 * A private wait is a single launch on the engine's own stream, with no park. */
#ifndef FERRY_COMM_STREAM_WAIT_H
#define FERRY_COMM_STREAM_WAIT_H

#include "comm/request/op.h"
#include "comm/stream/replay.h"

typedef struct fy_wait fy_wait_t;

struct fy_wait_entry {
    fy_waiter_t waiter;
    fy_wait_t *wait;
    fy_op_t *op;
    size_t granted; /* bytes that a launch has been told to copy */
    bool served;    /* the operation needs nothing more from this stream */
};

/* What to put on the stream. It is a copy, since the wait may be gone before that is done. */
typedef struct {
    fy_wait_t *wait;
    fy_device_t *device;
    void *stream;
    fy_launch_t launch;
    fy_grid_hint_t hint;
    fy_slot_t *optional; /* if set, it says whether the kernel and the last park are still wanted */
    bool answer_is_near; /* and that is worth waiting a moment for */
    unsigned steps;
    bool last_park;
    bool captured;
    bool rewinds; /* nothing before it keeps a replay back until the host has reset its flag */
} fy_wait_params_t;

struct fy_wait {
    fy_watch_t watch;
    fy_work_t work; /* launches a private one */
    fy_list_t queue_node;
    fy_core_t *core;
    fy_wait_params_t params;
    unsigned steps;
    unsigned step;    /* how many have been released */
    unsigned laggard; /* the entry that last kept the next step back, and likely still does */
    unsigned running; /* entries with a grant */
    uint32_t running_seq;
    bool private, arrived, released;
    bool primed;         /* its one copy is in the mailbox, and the peer may release it */
    fy_replay_t *replay; /* set in an instance */
    unsigned copiers;    /* the entries with a descriptor in the mailbox, which come first */
    size_t count;
    fy_wait_entry_t entries[];
};

static inline fy_mailbox_t *fy_wait_mailbox(const fy_wait_t *wait)
{
    return wait->params.launch.mailbox;
}

static inline uint32_t fy_wait_seq(const fy_wait_t *wait, unsigned step)
{
    return wait->params.launch.seq + step * FY_SEQ_STEP;
}

/* Whether a stream wait on this device, or none, is served by blocking the host. It needs no lock.
 */
bool fy_host_must_wait(const fy_requests_t *requests, const fy_device_t *device);

/* Makes one with room for `capacity` operations. It takes over the slot; NULL without memory. */
fy_wait_t *fy_wait_on_slot(fy_core_t *core, fy_slot_t *slot, void *stream, size_t capacity);
ferry_status_t fy_wait_create_unlocked(fy_core_t *core, const fy_stream_t *on, size_t capacity,
                                       fy_wait_t **wait);

/* How many kernels a wait on `device` would need for the operation. */
unsigned fy_wait_steps_for(const fy_op_t *op, const fy_device_t *device);

/* Operations that need kernels come first. One that needs several has a wait to itself, and
 * receives that need one share it with no others. */
void fy_wait_add(fy_wait_t *wait, fy_op_t *op, unsigned steps);

/* Makes it the private wait of that operation. */
void fy_wait_make_private(fy_wait_t *wait, fy_op_t *op, size_t bytes);

/* Starts to watch it. From here on it frees itself, once the stream has passed it. */
fy_wait_params_t fy_wait_open(fy_wait_t *wait);

/* The same for a wait that is being captured, which then serves as a template. */
fy_wait_params_t fy_wait_capture(fy_wait_t *wait, bool first_on_stream);

/* Opens an instance of a template, for the instances of its operations. NULL without memory. */
fy_watch_t *fy_wait_replay(const fy_wait_t *template, fy_replay_t *replay);

/* Lets every replay pass the template's parks from now on. */
void fy_wait_close(fy_wait_t *template);

/* A failure fails `comm` and gives the wait up. */
ferry_status_t fy_wait_enqueue_unlocked(const fy_wait_params_t *params, ferry_comm_t *comm);

#endif
