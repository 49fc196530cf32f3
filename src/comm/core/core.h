/* What the layers of one engine share: its lock, its run queues, and who is awake to serve them.
 *
 * Every function in src/comm needs the lock unless its name ends in _unlocked, or it belongs to
 * src/comm/api. One that ends in _may_unlock drops the lock on the way. docs/architecture.md has
 * the rule about what may run under it. */
#ifndef FERRY_COMM_CORE_CORE_H
#define FERRY_COMM_CORE_CORE_H

#include "base/log.h"
#include "base/settings.h"
#include "base/stopwatch.h"
#include "base/thread.h"
#include "comm/core/epoch.h"
#include "comm/core/watch.h"

/* Failures come first, so that nothing is sent or released on behalf of what has failed. */
typedef enum {
    FY_QUEUE_FAILED_COMMS,
    FY_QUEUE_FAILED_LINKS,
    FY_QUEUE_OPS,
    FY_QUEUE_WAITS,
    FY_QUEUES
} fy_queue_t;

typedef void (*fy_handler_t)(fy_list_t *node);

typedef enum {
    FY_THREAD_AWAKE,
    FY_THREAD_NAPPING, /* briefly, while callers do the work */
    FY_THREAD_ARMED    /* until UCX has an event */
} fy_thread_state_t;

/* Who moves the engine on: a caller that waits, or else the progress thread. */
typedef struct {
    fy_thread_state_t state;
    int wake_fd;
    int drivers;  /* callers that poll */
    int sleepers; /* callers that wait for `changed` */
    pthread_cond_t changed;
    uint64_t changes;    /* counts fy_core_notify */
    atomic_bool *asleep; /* tells the writers of rings that nobody polls them; may be NULL */
    bool unarmed;        /* UCX has work that began after the thread went to sleep */
    bool waking;         /* the thread has been woken, and has yet to run */
    bool new_work;       /* a caller has left it some */
} fy_wakeup_t;

/* See work.h. */
typedef struct {
    fy_list_t host, device;
    unsigned host_running;
    pthread_cond_t wanted;
    pthread_t helper;
    bool running, stop;
} fy_work_queues_t;

typedef struct {
    _Alignas(64) pthread_mutex_t lock;
    _Alignas(64) atomic_int contenders; /* threads that wait for the lock */
    atomic_int blocked;                 /* those of them that sleep */
    atomic_int enqueuing;               /* calls that have flags watched and yet to be enqueued */

    _Alignas(64) bool scheduled; /* some queue may hold something */
    fy_list_t queues[FY_QUEUES];
    const fy_handler_t *handlers;   /* one for each queue */
    int rank, size;                 /* in the launcher's job */
    bool expects_dynamic_peers;     /* ferry_comm_open has made it */
    int node;                       /* NUMA, for the engine's threads; negative for any */
    size_t polled;                  /* awaited things that wake no descriptor, other than flags */
    size_t parks;                   /* stream waits that have yet to be released */
    _Atomic(fy_device_t *) ucx_gpu; /* whose pointers UCX has been given */
    bool exiting;                   /* the process is, and CUDA may be gone */
    fy_stopwatch_t uptime;          /* each tick is a lap */
    fy_wakeup_t wakeup;
    fy_work_queues_t work;
    fy_settings_t settings;
    fy_watches_t watches;
    fy_epochs_t epochs;
} fy_core_t;

/* On zeroed memory. */
void fy_core_init(fy_core_t *core, const fy_settings_t *settings, int rank, int size,
                  const fy_handler_t *handlers);

/* Deadlines are instants of uptime, so that a stop brings none of them nearer. */
static inline int64_t fy_uptime_after(const fy_core_t *core, int64_t span)
{
    return fy_after(fy_stopwatch_read(&core->uptime, fy_now()), span);
}

void fy_lock_contended(fy_core_t *core);

static inline void fy_lock(fy_core_t *core)
{
    if (pthread_mutex_trylock(&core->lock))
        fy_lock_contended(core);
}

/* For a thread that has changed nothing, or that comes back. Others use fy_core_leave. */
static inline void fy_unlock(fy_core_t *core)
{
    pthread_mutex_unlock(&core->lock);
}

/* Has the queue's handler called with the node, once. It is safe inside any callback. */
static inline void fy_core_schedule(fy_core_t *core, fy_queue_t queue, fy_list_t *node)
{
    if (!fy_list_linked(node))
        fy_list_append(&core->queues[queue], node);
    core->scheduled = true;
}

void fy_core_run_queues(fy_core_t *core);

/* Runs all that has been scheduled. Returns whether there was anything. */
static inline bool fy_core_drain(fy_core_t *core)
{
    bool scheduled = core->scheduled;
    if (scheduled)
        fy_core_run_queues(core);
    return scheduled;
}

/* Drains, and wakes the threads for whatever work remains that cannot wait. */
void fy_core_hand_over(fy_core_t *core);

static inline void fy_core_leave(fy_core_t *core)
{
    fy_core_hand_over(core);
    fy_unlock(core);
}

/* Something has happened that a caller may be waiting for. */
void fy_core_notify(fy_core_t *core);

void fy_core_wake_progress(fy_core_t *core);
void fy_core_wake_helper(fy_core_t *core);

static inline bool fy_core_must_poll(const fy_core_t *core)
{
    return fy_watches_pending(&core->watches) || core->polled || !fy_list_empty(&core->work.host);
}

/* Whether something could arrive without waking the progress thread from an armed sleep. */
static inline bool fy_core_needs_arming(const fy_core_t *core)
{
    return core->wakeup.unarmed || (core->wakeup.asleep && !*core->wakeup.asleep);
}

/* UCX makes CUDA calls when it has GPU pointers, and needs their context for that. */
static inline fy_device_t *fy_core_enter_gpu(fy_core_t *core)
{
    fy_device_t *gpu = core->ucx_gpu;
    return gpu && gpu->ops->enter(gpu) ? gpu : NULL;
}

static inline void fy_core_leave_gpu(fy_device_t *entered)
{
    if (entered)
        entered->ops->leave();
}

/* An eventfd by which one thread wakes another, and a sleep until that or `other` is readable. */
ferry_status_t fy_wake_fd_open(int *wake_fd);
void fy_wake_fd_sleep_unlocked(int wake_fd, int other, int64_t span);

#endif
