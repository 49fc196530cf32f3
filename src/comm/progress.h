/* Who moves an engine's operations on: a caller that waits, or else the progress thread.
 * Except where it says otherwise, everything in this folder runs with the engine locked. */
#ifndef FERRY_COMM_PROGRESS_H
#define FERRY_COMM_PROGRESS_H

#include "base/thread.h"
#include "comm/types.h"

typedef enum {
    FY_THREAD_AWAKE,
    FY_THREAD_NAPPING, /* briefly, while callers do the work */
    FY_THREAD_ARMED    /* until UCX has an event */
} fy_thread_state_t;

typedef struct {
    pthread_t thread;
    pthread_cond_t changed;
    unsigned cores; /* that Ferry's threads may use */
    int doorbell;   /* an eventfd */
    fy_thread_state_t state;
    int drivers;  /* callers that poll */
    int sleepers; /* callers that wait for `changed` */
    bool running, alive, started, stop;
    bool waking;  /* the thread has been rung for, and has yet to run */
    bool called;  /* a caller has polled since the thread last looked */
    bool stirred; /* there is new work for the thread */
} fy_progress_t;

/* With the engine unlocked. The thread takes the board's life lock, and then waits for `go`. */
ferry_status_t fy_progress_start(fy_engine_t *engine);
void fy_progress_go(fy_engine_t *engine);
void fy_progress_stop(fy_engine_t *engine);

/* Lets everything that has been poked, doomed or failed take its course. */
void fy_progress_settle(fy_engine_t *engine);

/* Polls once, as a caller. */
void fy_progress_poll(fy_engine_t *engine);

/* Drives the engine until `done` holds or the instant `deadline` has passed. Returns `done`'s last
 * answer. It unlocks the engine in between. */
bool fy_progress_until(fy_engine_t *engine, bool (*done)(void *argument), void *argument,
                       int64_t deadline);

/* For a caller that is about to leave: wakes the thread if work remains that cannot wait. */
void fy_progress_hand_over(fy_engine_t *engine);

/* For a caller that is about to enqueue: polls once if the thread is still waking up, which can
 * take as long as ten hops. */
void fy_progress_stand_in(fy_engine_t *engine);

/* Something has happened that a caller may be waiting for. */
void fy_progress_notify(fy_engine_t *engine);

#endif
