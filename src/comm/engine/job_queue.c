#include "comm/engine/job_queue.h"

#include "comm/engine/fence.h"
#include "comm/engine/job_op.h"
#include "comm/engine/progress.h"
#include "comm/memory/device_ctx.h"
#include "comm/request/op_pool.h"

#include <stdlib.h>

/* A stream wait often comes right after the post, and is quickest if it finds the job untouched. */
#define HEAD_START (100 * FY_US)
#define LINGER FY_SECOND /* of a thread without jobs */

typedef struct side {
    struct side *next;
    fy_stream_t on;
} side_t;

struct fy_job_queue {
    fy_list_t jobs;
    fy_list_t node; /* among the busy ones, while it has jobs */
    atomic_size_t count;
    bool running; /* some thread runs the first job */
    bool staffed, joinable, stop, widen;
    pthread_t thread;
    pthread_cond_t wanted;
    side_t *sides;         /* only the thread that posts uses these */
    _Atomic uint64_t last; /* the operation of the latest job that has run, until that has ended */
};

atomic_size_t fy_jobs_to_hurry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t job_has_run = PTHREAD_COND_INITIALIZER;
static fy_list_t to_hurry = {&to_hurry, &to_hurry};
static fy_list_t busy = {&busy, &busy};
static uint64_t tickets;

FY_IN_FORKED_CHILD(forget_jobs)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&job_has_run, NULL);
    fy_list_init(&to_hurry);
    fy_list_init(&busy);
    fy_jobs_to_hurry = 0;
}

/* ---- Running a job ---- */

static bool has_ended(void *op)
{
    return fy_op_ended(op);
}

/* While a graph exists, messages take their places when their streams reach them (start.h). */
void fy_job_queue_follow_unlocked(ferry_comm_t *comm, const fy_stream_t *on)
{
    fy_job_queue_t *queue = comm->job_queue;
    if (!queue->last)
        return;
    fy_lock(comm->core);
    fy_op_t *op = fy_op_find(comm->requests, queue->last);
    if (!op || fy_op_ended(op)) {
        queue->last = 0;
    } else if (comm->contested.count) {
        fy_op_ref(op);
        if (fy_job_op_is_fenced(op, on))
            fy_job_op_await_may_unlock(op, on);
        else
            fy_progress_until_may_unlock(fy_engine_of(comm), has_ended, op, FY_NEVER);
        fy_op_unref(op);
    }
    fy_core_leave(comm->core);
}

static void fail_unlocked(fy_job_t *job, ferry_status_t status)
{
    fy_lock(job->comm->core);
    fy_comm_fail(job->comm, status, "%s", ferry_last_error());
    fy_core_leave(job->comm->core);
}

static void perform(fy_job_t *job)
{
    ferry_comm_t *comm = job->comm;
    fy_terms_t own = fy_terms;
    fy_terms = job->terms;
    fy_in_job = true;
    fy_job_queue_follow_unlocked(comm, &job->on);
    ferry_status_t status = job->follows ? fy_fence_await(job->fence, &job->on) : FERRY_OK;
    if (status != FERRY_OK)
        fail_unlocked(job, status);
    job->run(job);
    fy_job_op_finish_unlocked(job);
    comm->job_queue->last = job->op->id;
    fy_in_job = false;
    fy_terms = own;
}

static fy_job_t *first_in(const fy_job_queue_t *queue)
{
    return fy_list_empty(&queue->jobs) ? NULL : FY_OWNER(queue->jobs.next, fy_job_t, in_queue);
}

/* Drops the queues' lock on the way. Unless this is its thread, the queue may be gone afterwards.
 */
static void run_first(fy_job_queue_t *queue)
{
    fy_job_t *job = first_in(queue);
    ferry_comm_t *comm = job->comm;
    queue->running = true;
    comm->callers++;
    pthread_mutex_unlock(&lock);
    perform(job);

    pthread_mutex_lock(&lock);
    queue->running = false;
    fy_list_remove(&job->in_queue);
    fy_list_remove(&job->in_process);
    fy_jobs_to_hurry -= job->on.device != NULL;
    if (--queue->count)
        pthread_cond_signal(&queue->wanted);
    else
        fy_list_remove(&queue->node);
    pthread_cond_broadcast(&job_has_run);
    pthread_mutex_unlock(&lock);

    fy_lock(comm->core);
    fy_op_unref(job->op);
    fy_core_leave(comm->core);
    comm->callers--;
    fy_log_flush();
    pthread_mutex_lock(&lock);
}

static void *serve(void *argument)
{
    fy_job_queue_t *queue = argument;
    fy_thread_tune(queue->widen);
    pthread_mutex_lock(&lock);
    for (int64_t busy_at = fy_now(); !queue->stop;) {
        int64_t now = fy_now();
        const fy_job_t *job = first_in(queue);
        if (job)
            busy_at = now;
        else if (now - busy_at >= LINGER)
            break;
        if (!job || queue->running)
            fy_cond_wait(&queue->wanted, &lock, busy_at + LINGER);
        else if (now < job->due)
            fy_cond_wait(&queue->wanted, &lock, job->due);
        else
            run_first(queue);
    }
    queue->staffed = false;
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* ---- Hurrying ---- */

/* Calls `tell` with the engine's lock instead of the job queues'. The job may be gone afterwards.
 */
static void visit_engine(const fy_job_t *job, void (*tell)(ferry_comm_t *comm))
{
    ferry_comm_t *comm = job->comm;
    comm->callers++;
    pthread_mutex_unlock(&lock);
    fy_lock(comm->core);
    tell(comm);
    fy_core_leave(comm->core);
    comm->callers--;
    pthread_mutex_lock(&lock);
}

static void wake_waiters(ferry_comm_t *comm)
{
    fy_core_notify(comm->core);
}

static fy_job_t *first_to_hurry(void)
{
    return fy_list_empty(&to_hurry) ? NULL : FY_OWNER(to_hurry.next, fy_job_t, in_process);
}

void fy_jobs_hurry_unlocked(void)
{
    pthread_mutex_lock(&lock);
    uint64_t latest = tickets;
    for (fy_job_t *job; (job = first_to_hurry()) && job->ticket <= latest;) {
        fy_job_queue_t *queue = job->comm->job_queue;
        bool knows = atomic_exchange(&job->hurried, true);
        if (!queue->running && first_in(queue) == job)
            run_first(queue);
        else if (!knows)
            visit_engine(job, wake_waiters);
        else
            pthread_cond_wait(&job_has_run, &lock);
    }
    pthread_mutex_unlock(&lock);
}

/* ---- The exit ---- */

static void fail_for_exit(ferry_comm_t *comm)
{
    fy_comm_fail(comm, FERRY_ERR_ABORTED, "the process is exiting");
}

/* No thread may be inside UCX when that shuts down, or inside a GPU's driver, which does so sooner.
 */
__attribute__((destructor)) static void give_up_jobs(void)
{
    pthread_mutex_lock(&lock);
    for (int64_t end = fy_now() + FY_SECOND; !fy_list_empty(&busy) && fy_now() < end;) {
        visit_engine(first_in(FY_OWNER(busy.next, fy_job_queue_t, node)), fail_for_exit);
        pthread_mutex_unlock(&lock);
        fy_sleep(100 * FY_US);
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
}

static void watch_exit(void)
{
    static atomic_flag registered = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&registered) && atexit(give_up_jobs))
        atomic_flag_clear(&registered);
}

/* ---- The job queue ---- */

static ferry_status_t add_side(ferry_comm_t *comm, fy_device_t *device, fy_stream_t *on)
{
    fy_device_ctx_t *ctx;
    ferry_stream_t stream = {.kind = (int)device->kind};
    ferry_status_t status = fy_device_ctx_get_unlocked(comm->requests->buffers, device, &ctx);
    if (status == FERRY_OK)
        status = device->ops->stream_create(device, true, &stream.handle);
    if (status != FERRY_OK)
        return status;
    side_t *side = malloc(sizeof *side);
    status = side ? fy_stream_resolve(stream, device, on) : fy_fail_memory("a stream");
    if (status != FERRY_OK) {
        free(side);
        device->ops->stream_destroy(device, stream.handle);
        return status;
    }
    *side = (side_t){comm->job_queue->sides, *on};
    comm->job_queue->sides = side;
    if (device->kind != FERRY_DEVICE_CPU)
        watch_exit();
    return FERRY_OK;
}

ferry_status_t fy_job_queue_open_unlocked(ferry_comm_t *comm, fy_device_t *device, fy_stream_t *on)
{
    if (!comm->job_queue) {
        fy_job_queue_t *queue = calloc(1, sizeof *queue);
        if (!queue)
            return fy_fail_memory("posted collectives");
        fy_list_init(&queue->jobs);
        fy_cond_init(&queue->wanted);
        queue->widen = comm->core->settings.affinity == FY_AFFINITY_WIDE;
        comm->job_queue = queue;
    }
    const side_t *side = comm->job_queue->sides;
    while (side && side->on.device != device)
        side = side->next;
    *on = side ? side->on : (fy_stream_t){0};
    return side || !device ? FERRY_OK : add_side(comm, device, on);
}

/* A thread that has left the job queue needs the lock no more, so it can be joined under it. */
static ferry_status_t staff(fy_job_queue_t *queue)
{
    if (queue->staffed)
        return FERRY_OK;
    if (queue->joinable)
        pthread_join(queue->thread, NULL);
    ferry_status_t status = fy_thread_start(&queue->thread, "ferry-posted", serve, queue);
    queue->staffed = queue->joinable = status == FERRY_OK;
    return status;
}

ferry_status_t fy_job_queue_add_unlocked(fy_job_t *job)
{
    fy_job_queue_t *queue = job->comm->job_queue;
    job->terms = fy_terms;
    job->due = job->follows ? fy_now() + HEAD_START : 0;
    pthread_mutex_lock(&lock);
    ferry_status_t status = staff(queue);
    if (status == FERRY_OK) {
        job->ticket = ++tickets;
        fy_list_append(&queue->jobs, &job->in_queue);
        if (job->on.device) {
            fy_list_append(&to_hurry, &job->in_process);
            fy_jobs_to_hurry++;
        }
        if (!queue->count++) {
            fy_list_append(&busy, &queue->node);
            pthread_cond_signal(&queue->wanted);
        }
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void fy_job_queue_drain_unlocked(ferry_comm_t *comm)
{
    if (!comm->job_queue->count)
        return;
    pthread_mutex_lock(&lock);
    while (comm->job_queue->count)
        pthread_cond_wait(&job_has_run, &lock);
    pthread_mutex_unlock(&lock);
}

void fy_job_queue_close_unlocked(ferry_comm_t *comm)
{
    fy_job_queue_t *queue = comm->job_queue;
    pthread_mutex_lock(&lock);
    queue->stop = true;
    pthread_cond_signal(&queue->wanted);
    pthread_mutex_unlock(&lock);
    if (queue->joinable)
        pthread_join(queue->thread, NULL);
    for (side_t *side; (side = queue->sides);) {
        queue->sides = side->next;
        side->on.device->ops->stream_destroy(side->on.device, side->on.handle);
        free(side);
    }
    pthread_cond_destroy(&queue->wanted);
    free(queue);
    comm->job_queue = NULL;
}
