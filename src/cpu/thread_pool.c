#include "cpu/thread_pool.h"

#include "base/thread.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

struct fy_team {
    pthread_mutex_t lock;
    pthread_cond_t called, done;
    fy_spread_t spread;
    atomic_size_t next_part;
    uint64_t round;
    int working; /* the helpers that have yet to finish this round */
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

static void *help(void *argument)
{
    fy_team_t *team = argument;
    pthread_mutex_lock(&team->lock);
    for (uint64_t round = 0;; round++) {
        while (team->round == round && !team->stop)
            pthread_cond_wait(&team->called, &team->lock);
        if (team->stop)
            break;
        pthread_mutex_unlock(&team->lock);
        take_parts(team->spread, &team->next_part);
        pthread_mutex_lock(&team->lock);
        if (--team->working == 0)
            pthread_cond_signal(&team->done);
    }
    pthread_mutex_unlock(&team->lock);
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

ferry_status_t fy_team_create(int threads, const int *cpus, fy_team_t **team)
{
    fy_team_t *made = calloc(1, sizeof *made + (size_t)threads * sizeof *made->threads);
    if (!made)
        return fy_fail_memory("a stream's threads");
    pthread_mutex_init(&made->lock, NULL);
    fy_cond_init(&made->called);
    fy_cond_init(&made->done);
    sched_getaffinity(0, sizeof made->unbound, &made->unbound);
    made->threads[made->count++] = pthread_self();

    ferry_status_t status = FERRY_OK;
    while (made->count < threads && status == FERRY_OK) {
        status = fy_thread_start(&made->threads[made->count], "ferry-team", help, made);
        made->count += status == FERRY_OK;
    }
    for (int i = 0; cpus && i < threads && status == FERRY_OK; i++)
        status = bind_thread(made->threads[i], cpus[i]);
    if (status == FERRY_OK)
        *team = made;
    else
        fy_team_destroy(made);
    return status;
}

void fy_team_run(fy_team_t *team, fy_spread_t spread)
{
    if (!team || spread.parts < 2) {
        atomic_size_t next = 0;
        take_parts(spread, &next);
        return;
    }
    pthread_mutex_lock(&team->lock);
    team->spread = spread;
    team->next_part = 0;
    team->working = team->count - 1;
    team->round++;
    pthread_cond_broadcast(&team->called);
    pthread_mutex_unlock(&team->lock);

    take_parts(spread, &team->next_part);
    pthread_mutex_lock(&team->lock);
    while (team->working)
        pthread_cond_wait(&team->done, &team->lock);
    pthread_mutex_unlock(&team->lock);
}

void fy_team_destroy(fy_team_t *team)
{
    if (!team)
        return;
    pthread_mutex_lock(&team->lock);
    team->stop = true;
    pthread_cond_broadcast(&team->called);
    pthread_mutex_unlock(&team->lock);
    for (int i = 1; i < team->count; i++)
        pthread_join(team->threads[i], NULL);
    pthread_setaffinity_np(team->threads[0], sizeof team->unbound, &team->unbound);
    pthread_cond_destroy(&team->done);
    pthread_cond_destroy(&team->called);
    pthread_mutex_destroy(&team->lock);
    free(team);
}
