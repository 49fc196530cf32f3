#include "cpu/thread_pool.h"

#include "base/thread.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

struct fy_thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t started, done;
    fy_spread_t spread;
    atomic_size_t next_part;
    uint64_t round;
    int working; /* the workers that have yet to finish this round */
    bool stop;
    cpu_set_t unbound;
    int count;
    pthread_t threads[];
};

static void take_parts(fy_spread_t spread, atomic_size_t *next)
{
    for (size_t part; (part = atomic_fetch_add(next, 1)) < spread.parts;)
        spread.task(spread.argument, part);
}

static void *work(void *argument)
{
    fy_thread_pool_t *pool = argument;
    pthread_mutex_lock(&pool->lock);
    for (uint64_t round = 0;; round++) {
        while (pool->round == round && !pool->stop)
            pthread_cond_wait(&pool->started, &pool->lock);
        if (pool->stop)
            break;
        pthread_mutex_unlock(&pool->lock);
        take_parts(pool->spread, &pool->next_part);
        pthread_mutex_lock(&pool->lock);
        if (--pool->working == 0)
            pthread_cond_signal(&pool->done);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static ferry_status_t bind_thread(pthread_t thread, int cpu)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    if (cpu >= 0 && cpu < CPU_SETSIZE)
        CPU_SET(cpu, &only);
    if (pthread_setaffinity_np(thread, sizeof only, &only))
        return fy_fail(FERRY_ERR_INVALID, "core %d is not one that this process may use", cpu);
    return FERRY_OK;
}

ferry_status_t fy_thread_pool_create(int threads, const int *cpus, fy_thread_pool_t **pool)
{
    fy_thread_pool_t *made = calloc(1, sizeof *made + (size_t)threads * sizeof *made->threads);
    if (!made)
        return fy_fail_memory("a stream's threads");
    pthread_mutex_init(&made->lock, NULL);
    fy_cond_init(&made->started);
    fy_cond_init(&made->done);
    sched_getaffinity(0, sizeof made->unbound, &made->unbound);
    made->threads[made->count++] = pthread_self();

    ferry_status_t status = FERRY_OK;
    while (made->count < threads && status == FERRY_OK) {
        status = fy_thread_start(&made->threads[made->count], "ferry-pool", work, made);
        made->count += status == FERRY_OK;
    }
    for (int i = 0; cpus && i < threads && status == FERRY_OK; i++)
        status = bind_thread(made->threads[i], cpus[i]);
    if (status == FERRY_OK)
        *pool = made;
    else
        fy_thread_pool_destroy(made);
    return status;
}

void fy_thread_pool_run(fy_thread_pool_t *pool, fy_spread_t spread)
{
    if (!pool || spread.parts < 2) {
        atomic_size_t next = 0;
        take_parts(spread, &next);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    pool->spread = spread;
    pool->next_part = 0;
    pool->working = pool->count - 1;
    pool->round++;
    pthread_cond_broadcast(&pool->started);
    pthread_mutex_unlock(&pool->lock);

    take_parts(spread, &pool->next_part);
    pthread_mutex_lock(&pool->lock);
    while (pool->working)
        pthread_cond_wait(&pool->done, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

void fy_thread_pool_destroy(fy_thread_pool_t *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stop = true;
    pthread_cond_broadcast(&pool->started);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 1; i < pool->count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_setaffinity_np(pool->threads[0], sizeof pool->unbound, &pool->unbound);
    pthread_cond_destroy(&pool->done);
    pthread_cond_destroy(&pool->started);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
