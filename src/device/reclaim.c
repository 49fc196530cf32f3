#include "device/reclaim.h"

#include "base/thread.h"

#define BACKLOG_LIMIT ((size_t)512 << 20)

atomic_int fy_parks;

static struct {
    pthread_mutex_t lock;
    fy_list_t queue;
    size_t backlog;
    pthread_t thread;
    bool working, joinable;
    bool relies_on_no_parks; /* the free in hand began while there were none */
} reclaim = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .queue = {&reclaim.queue, &reclaim.queue},
};

static void *work(void *unused)
{
    pthread_mutex_lock(&reclaim.lock);
    while (!fy_list_empty(&reclaim.queue)) {
        reclaim.relies_on_no_parks = !fy_parks;
        bool may = reclaim.relies_on_no_parks || reclaim.backlog > BACKLOG_LIMIT;
        fy_list_t *node = may ? fy_list_pop(&reclaim.queue) : NULL;
        pthread_mutex_unlock(&reclaim.lock);
        if (node) {
            fy_deferred_free_t *deferred = FY_OWNER(node, fy_deferred_free_t, node);
            deferred->run(deferred);
        } else {
            fy_sleep(10 * FY_MS);
        }
        pthread_mutex_lock(&reclaim.lock);
        reclaim.relies_on_no_parks = false;
    }
    reclaim.backlog = 0;
    reclaim.working = false;
    pthread_mutex_unlock(&reclaim.lock);
    return unused;
}

/* If no thread can be had, the queue waits for the next attempt. The thread before is not joined:
 * its exit runs the thread-local destructors of the driver and of the user's callbacks. */
static void start_thread(void)
{
    if (reclaim.working || fy_list_empty(&reclaim.queue))
        return;
    if (reclaim.joinable)
        pthread_detach(reclaim.thread);
    reclaim.working = reclaim.joinable =
        fy_thread_start(&reclaim.thread, "ferry-reclaim", work, NULL) == FERRY_OK;
}

void fy_reclaim_add(fy_deferred_free_t *deferred, size_t bytes)
{
    pthread_mutex_lock(&reclaim.lock);
    fy_list_append(&reclaim.queue, &deferred->node);
    reclaim.backlog += bytes;
    start_thread();
    pthread_mutex_unlock(&reclaim.lock);
}

/* Called with the lock, which it drops meanwhile. */
static void wait_while(bool (*condition)(void), int64_t limit)
{
    int64_t deadline = fy_after(fy_now(), limit);
    while (condition() && fy_now() < deadline) {
        pthread_mutex_unlock(&reclaim.lock);
        fy_sleep(100 * FY_US);
        pthread_mutex_lock(&reclaim.lock);
    }
}

static bool relies_on_no_parks(void)
{
    return reclaim.relies_on_no_parks;
}

static bool makes_progress(void)
{
    return reclaim.working && !fy_parks;
}

/* One that takes longer is inside CUDA's wait for the device, which a later park is not part of. */
void fy_reclaim_let_pass(void)
{
    pthread_mutex_lock(&reclaim.lock);
    wait_while(relies_on_no_parks, FY_SECOND);
    pthread_mutex_unlock(&reclaim.lock);
}

void fy_reclaim_wait(int64_t limit)
{
    pthread_mutex_lock(&reclaim.lock);
    start_thread();
    wait_while(makes_progress, limit);
    pthread_t thread = reclaim.thread;
    bool ended = reclaim.joinable && !reclaim.working;
    if (ended)
        reclaim.joinable = false;
    pthread_mutex_unlock(&reclaim.lock);
    if (ended)
        pthread_join(thread, NULL);
}
