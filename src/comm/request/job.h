/* A job is work with many transfers that has one request, and that goes on with no further call:
 * a batch of posted collectives. engine/jobs.c runs those of a communicator in order.
 *
 * A job first waits for its transfers on the host, so that nothing parks. Once a stream of the
 * process is to wait, later launches may be held. The job is then *hurried*: all that is left of it
 * goes on its stream at once. */
#ifndef FERRY_COMM_REQUEST_JOB_H
#define FERRY_COMM_REQUEST_JOB_H

#include "comm/request/plan.h"

typedef struct fy_job_queue fy_job_queue_t;
typedef struct fy_fence fy_fence_t;

/* It starts a zeroed block from malloc. */
typedef struct fy_job {
    /* Called once, on any thread. It fails the communicator if it cannot finish. */
    ferry_status_t (*run)(struct fy_job *job);
    fy_stream_t on; /* where `run` puts its work; no device: it does all on the host */
    atomic_bool hurried;

    /* The engine's own */
    ferry_comm_t *comm;
    struct fy_op *op;
    fy_terms_t terms;
    fy_fence_t *fence; /* first at the post, and then behind the job */
    bool follows;      /* it was posted on a stream */
    bool fenced;       /* the fence is behind the job */
    uint64_t ticket;
    int64_t due;
    fy_list_t in_queue, in_process;
} fy_job_t;

/* Set while this thread runs a job, whose errors it hands to no caller. */
extern _Thread_local bool fy_in_job;

#endif
