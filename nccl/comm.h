/* What stands behind an ncclComm_t, and its failure.
 *
 * Another thread may abort it at any moment. So each call counts itself in, and the record outlasts
 * its end for a while, to refuse those that come too late. */
#ifndef FERRY_NCCL_COMM_H
#define FERRY_NCCL_COMM_H

#include "backlog.h"
#include "engine.h"
#include "report.h"

#include <pthread.h>
#include <stdatomic.h>

struct ncclComm {
    struct ncclComm *next; /* among the process's */
    pid_t process;
    ferry_device_t device;
    bool blocking;
    atomic_int calls;
    atomic_int tasks; /* that make it or work on it (task.h) */
    atomic_bool closed, revoked;

    /* Its start sets these, and `ferry` last. */
    int rank, size;
    uint64_t key; /* random, and the same on all ranks */
    ferry_address_t *addresses;
    nl_engine_t *engine;
    _Atomic(ferry_comm_t *) ferry;

    unsigned shrinks, reunions; /* for the epochs of its tasks */
    nl_backlogs_t backlogs;

    pthread_mutex_t lock; /* for the rest */
    _Atomic ncclResult_t failure;
    char *why;
    bool told;          /* a call has returned the failure */
    ferry_event_t hold; /* for the streams of calls that have failed */
};

/* NULL without memory. */
ncclComm_t nl_comm_new(ferry_device_t device, bool blocking);

/* Call it once a communicator has started, so that its exit handler runs before Ferry's. */
void nl_comms_watch_exit(void);

/* On success the communicator stays until nl_comm_leave. The second also wants it started. */
ncclResult_t nl_comm_enter(ncclComm_t comm, const char *call);
ncclResult_t nl_comm_enter_ready(ncclComm_t comm, const char *call);

static inline void nl_comm_leave(ncclComm_t comm)
{
    comm->calls--;
}

/* Enough to read what its start has set, which lasts as long as the handle is worth anything. */
ncclResult_t nl_comm_check_ready(ncclComm_t comm, const char *call);

/* Keeps the first failure, and prints it. */
void nl_comm_fail(ncclComm_t comm, const nl_error_t *error);

/* Takes over a failure of Ferry's communicator, which Ferry has printed. Whether there is any. */
bool nl_comm_has_failed(ncclComm_t comm);

/* Returns the failure, and makes it the last error. */
ncclResult_t nl_comm_tell(ncclComm_t comm);

/* Makes the stream wait until nl_comm_stop. False if that is not possible, or has happened. */
bool nl_comm_hold(ncclComm_t comm, ferry_stream_t stream);

/* Fails its transfers, and releases the streams and the threads that wait for them. */
void nl_comm_stop(ncclComm_t comm);

/* For one that is closed, and has no calls and no tasks. Returns what Ferry's destroy does. */
ncclResult_t nl_comm_free(ncclComm_t comm, nl_error_t *error);

#endif
