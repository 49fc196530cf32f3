/* The streams of the CPU device: tasks that a dispatcher thread runs in order. Each is named by a
 * handle that no later stream gets. */
#ifndef FERRY_CPU_STREAM_H
#define FERRY_CPU_STREAM_H

#include "base/list.h"
#include "cpu/thread_pool.h"

typedef struct fy_cpu_task {
    fy_list_t node;
    struct fy_cpu_stream *stream;
    void (*run)(struct fy_cpu_task *task);
} fy_cpu_task_t;

/* For the device's `one_queue`. It reads the environment, so call it once. */
bool fy_cpu_streams_share_queue(void);

ferry_status_t fy_cpu_stream_create(void **handle);

/* Fails unless the stream exists. */
ferry_status_t fy_cpu_stream_check(const void *handle);

/* The stream's tasks still run. It waits for them only if no other stream shares the thread. */
void fy_cpu_stream_destroy(const void *handle);

/* `task` starts a block from malloc, which the stream frees, also on failure. Blocks while the
 * queue is full, unless it is one of the queue's own tasks that calls. */
ferry_status_t fy_cpu_stream_submit(const void *handle, fy_cpu_task_t *task);

void fy_cpu_stream_synchronize(const void *handle);

/* Only the stream's tasks may touch it. The stream destroys the thread pool. */
fy_thread_pool_t **fy_cpu_stream_thread_pool(const void *handle);

#endif
