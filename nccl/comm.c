#include "comm.h"

#include "settings.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    REMEMBERED = 1024, /* records of communicators that have ended */
    EXIT_MS = 10000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ncclComm_t living;
static ncclComm_t ended[REMEMBERED];
static unsigned endings;

static void release_hold(ncclComm_t comm)
{
    pthread_mutex_lock(&comm->lock);
    if (comm->hold.id)
        ferry.event_finish(comm->hold, FERRY_OK);
    pthread_mutex_unlock(&comm->lock);
}

/* NCCL's short sends are with their receivers once the stream has passed them, so programs exit
 * without a destroy. */
static void leave_process(void)
{
    int64_t deadline = nl_now_ms() + EXIT_MS;
    if (pthread_mutex_trylock(&lock)) /* a forked child may find it held for ever */
        return;
    for (ncclComm_t comm = living; comm; comm = comm->next) {
        if (comm->process != getpid())
            continue;
        bool is_idle = !comm->calls++ && !comm->closed && comm->ferry;
        if (is_idle && !nl_comm_has_failed(comm))
            nl_backlogs_await(&comm->backlogs, comm->ferry, deadline);
        release_hold(comm);
        nl_comm_leave(comm);
    }
    pthread_mutex_unlock(&lock);
}

static void watch_exit(void)
{
    atexit(leave_process);
}

void nl_comms_watch_exit(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_exit);
}

ncclComm_t nl_comm_new(ferry_device_t device, bool blocking)
{
    ncclComm_t comm = calloc(1, sizeof *comm);
    if (!comm)
        return NULL;
    comm->process = getpid();
    comm->device = device;
    comm->blocking = blocking;
    pthread_mutex_init(&comm->lock, NULL);
    pthread_mutex_lock(&lock);
    comm->next = living;
    living = comm;
    pthread_mutex_unlock(&lock);
    return comm;
}

ncclResult_t nl_comm_enter(ncclComm_t comm, const char *call)
{
    if (!comm)
        return nl_refuse_null(call, "comm");
    comm->calls++;
    if (!comm->closed)
        return ncclSuccess;
    nl_comm_leave(comm);
    return nl_refuse(ncclInvalidArgument, call, "the communicator has been destroyed or aborted");
}

ncclResult_t nl_comm_enter_ready(ncclComm_t comm, const char *call)
{
    ncclResult_t result = nl_comm_enter(comm, call);
    if (result != ncclSuccess || comm->ferry)
        return result;
    result = comm->failure ? nl_comm_tell(comm)
                           : nl_refuse(ncclInvalidArgument, call,
                                       "the communicator is still starting; wait until "
                                       "ncclCommGetAsyncError gives ncclSuccess");
    nl_comm_leave(comm);
    return result;
}

ncclResult_t nl_comm_check_ready(ncclComm_t comm, const char *call)
{
    if (comm && !comm->closed && comm->ferry)
        return ncclSuccess;
    ncclResult_t result = nl_comm_enter_ready(comm, call);
    if (result == ncclSuccess)
        nl_comm_leave(comm);
    return result;
}

/* ---- Failure ---- */

static bool keep_failure(ncclComm_t comm, ncclResult_t result, const char *why)
{
    pthread_mutex_lock(&comm->lock);
    bool first = !comm->failure;
    if (first) {
        comm->why = strdup(why);
        comm->failure = result;
    }
    pthread_mutex_unlock(&comm->lock);
    return first;
}

void nl_comm_fail(ncclComm_t comm, const nl_error_t *error)
{
    if (keep_failure(comm, error->result, error->why))
        nl_print("error", "%s", error->why);
}

bool nl_comm_has_failed(ncclComm_t comm)
{
    ferry_status_t status =
        comm->failure || !comm->ferry ? FERRY_OK : ferry.comm_status(comm->ferry);
    if (status != FERRY_OK)
        keep_failure(comm, nl_result_of(status), ferry.last_error());
    return comm->failure;
}

ncclResult_t nl_comm_tell(ncclComm_t comm)
{
    pthread_mutex_lock(&comm->lock);
    nl_set_last_error(comm->why ? comm->why : "the communicator has failed");
    comm->told = true;
    pthread_mutex_unlock(&comm->lock);
    return comm->failure;
}

bool nl_comm_hold(ncclComm_t comm, ferry_stream_t stream)
{
    pthread_mutex_lock(&comm->lock);
    bool holds = stream.kind != FERRY_STREAM_NONE && !comm->closed && !comm->revoked;
    if (holds && !comm->hold.id)
        holds = ferry.event_create(comm->device, 0, &comm->hold) == FERRY_OK &&
                ferry.event_record(comm->hold, (ferry_stream_t){0}) == FERRY_OK;
    ferry_event_t hold = comm->hold;
    pthread_mutex_unlock(&comm->lock);
    return holds && ferry.stream_wait_event(stream, hold) == FERRY_OK;
}

/* ---- The end ---- */

void nl_comm_stop(ncclComm_t comm)
{
    if (comm->ferry)
        ferry.comm_abort(comm->ferry);
    release_hold(comm);
}

static void remember(ncclComm_t comm)
{
    ncclComm_t oldest = ended[endings % REMEMBERED];
    ended[endings++ % REMEMBERED] = comm;
    if (!oldest)
        return;
    pthread_mutex_destroy(&oldest->lock);
    free(oldest);
}

ncclResult_t nl_comm_free(ncclComm_t comm, nl_error_t *error)
{
    pthread_mutex_lock(&lock);
    ncclComm_t *link = &living;
    while (*link != comm)
        link = &(*link)->next;
    *link = comm->next;
    pthread_mutex_unlock(&lock);

    if (comm->ferry)
        nl_backlogs_free(&comm->backlogs, comm->ferry);
    ncclResult_t result = nl_error_take(error, ferry.comm_destroy(comm->ferry));
    ferry.event_destroy(comm->hold);
    nl_engine_release(comm->engine);
    free(comm->addresses);
    free(comm->why);

    pthread_mutex_lock(&lock);
    remember(comm);
    pthread_mutex_unlock(&lock);
    return result;
}
