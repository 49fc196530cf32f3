#include "device/reclaim.h"

#include "base/thread.h"

#define BACKLOG_LIMIT ((size_t)512 << 20)

atomic_int fy_parks;

static struct {
    pthread_mutex_t lock;
    fy_list_t chores;
    size_t backlog;
    pthread_t thread;
    bool working, joinable;
    bool relies_on_no_parks; /* the chore in hand began while there were none */
} janitor = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .chores = {&janitor.chores, &janitor.chores},
};

static void *work(void *unused)
{
    pthread_mutex_lock(&janitor.lock);
    while (!fy_list_empty(&janitor.chores)) {
        janitor.relies_on_no_parks = !fy_parks;
        bool may = janitor.relies_on_no_parks || janitor.backlog > BACKLOG_LIMIT;
        fy_list_t *node = may ? fy_list_pop(&janitor.chores) : NULL;
        pthread_mutex_unlock(&janitor.lock);
        if (node) {
            fy_deferred_free_t *chore = FY_OWNER(node, fy_deferred_free_t, node);
            chore->run(chore);
        } else {
            fy_sleep(10 * FY_MS);
        }
        pthread_mutex_lock(&janitor.lock);
        janitor.relies_on_no_parks = false;
    }
    janitor.backlog = 0;
    janitor.working = false;
    pthread_mutex_unlock(&janitor.lock);
    return unused;
}

static void reap(void)
{
    if (janitor.joinable && !janitor.working) {
        pthread_join(janitor.thread, NULL);
        janitor.joinable = false;
    }
}

/* If no thread can be had, the chores wait for the next attempt. */
static void summon(void)
{
    reap();
    if (!janitor.working && !fy_list_empty(&janitor.chores))
        janitor.working = janitor.joinable =
            fy_thread_start(&janitor.thread, "ferry-janitor", work, NULL) == FERRY_OK;
}

void fy_reclaim_add(fy_deferred_free_t *chore, size_t bytes)
{
    pthread_mutex_lock(&janitor.lock);
    fy_list_append(&janitor.chores, &chore->node);
    janitor.backlog += bytes;
    summon();
    pthread_mutex_unlock(&janitor.lock);
}

/* One that takes longer is inside CUDA's wait for the device, which a later park is not part of. */
void fy_reclaim_let_pass(void)
{
    int64_t deadline = fy_now() + FY_SECOND;
    pthread_mutex_lock(&janitor.lock);
    while (janitor.relies_on_no_parks && fy_now() < deadline) {
        pthread_mutex_unlock(&janitor.lock);
        fy_sleep(100 * FY_US);
        pthread_mutex_lock(&janitor.lock);
    }
    pthread_mutex_unlock(&janitor.lock);
}

void fy_reclaim_wait(int64_t limit)
{
    int64_t deadline = fy_after(fy_now(), limit);
    pthread_mutex_lock(&janitor.lock);
    summon();
    while (janitor.working && !fy_parks && fy_now() < deadline) {
        pthread_mutex_unlock(&janitor.lock);
        fy_sleep(100 * FY_US);
        pthread_mutex_lock(&janitor.lock);
    }
    reap();
    pthread_mutex_unlock(&janitor.lock);
}
