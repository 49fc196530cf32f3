/* The streams of the CPU device: tasks that a dispatcher thread runs in order. */
#ifndef FERRY_CPU_STREAM_H
#define FERRY_CPU_STREAM_H

#include "base/list.h"
#include "cpu/thread_pool.h"

typedef struct fy_cpu_stream fy_cpu_stream_t;

typedef struct fy_cpu_task {
    fy_list_t node;
    fy_cpu_stream_t *stream;
    void (*run)(struct fy_cpu_task *task);
} fy_cpu_task_t;

/* For the device's `one_queue`. It reads the environment, so call it once. */
bool fy_cpu_streams_share_queue(void);

ferry_status_t fy_cpu_stream_create(fy_cpu_stream_t **stream);

/* The stream's tasks still run. It waits for them only if no other stream shares the thread. */
void fy_cpu_stream_destroy(fy_cpu_stream_t *stream);

/* `task` starts a block from malloc, which the stream frees. Blocks while the queue is full. */
void fy_cpu_stream_submit(fy_cpu_stream_t *stream, fy_cpu_task_t *task);

void fy_cpu_stream_synchronize(fy_cpu_stream_t *stream);

uint64_t fy_cpu_stream_identity(const fy_cpu_stream_t *stream);
bool fy_cpu_stream_exists(const fy_cpu_stream_t *stream);

/* Only the stream's tasks may touch it. The stream destroys the thread pool. */
fy_thread_pool_t **fy_cpu_stream_thread_pool(fy_cpu_stream_t *stream);

#endif
