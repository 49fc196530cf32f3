/* The threads over which a CPU stream spreads a task. The stream's own thread is the first. */
#ifndef FERRY_CPU_THREAD_POOL_H
#define FERRY_CPU_THREAD_POOL_H

#include <ferry/device.h>

typedef struct fy_thread_pool fy_thread_pool_t;

typedef struct {
    ferry_part_fn task;
    void *argument;
    size_t parts;
} fy_spread_t;

/* The first thread calls these two. `cpus` may be NULL, and so may the pool that runs. */
ferry_status_t fy_thread_pool_create(int threads, const int *cpus, fy_thread_pool_t **pool);
void fy_thread_pool_run(fy_thread_pool_t *pool, fy_spread_t spread);

/* Also lets the first thread run where it could before. */
void fy_thread_pool_destroy(fy_thread_pool_t *pool);

#endif
