#include "cpu/stream.h"

#include "base/settings.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

#define POLL_TIME (50 * FY_US)

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t filled, drained;
    pthread_t thread;
    fy_list_t tasks;
    atomic_size_t length;
    size_t depth; /* 0: unbounded, and the queue of one stream */
    unsigned streams;
    bool widen, stop;
} queue_t;

struct fy_cpu_stream {
    fy_list_t node;
    fy_thread_pool_t *pool;
    queue_t *queue;
    uint64_t identity;
    uint64_t submitted, completed;
    bool destroyed;
};

/* With FERRY_CPU_QUEUE all streams share this queue, as CUDA's may share one. */
static pthread_mutex_t common_lock = PTHREAD_MUTEX_INITIALIZER;
static queue_t *common_queue;
static fy_list_t streams = {&streams, &streams};

static void free_stream(fy_cpu_stream_t *stream)
{
    fy_thread_pool_destroy(stream->pool);
    free(stream);
}

static void poll_briefly(queue_t *queue)
{
    int64_t start = fy_now();
    for (int64_t now = start; !queue->length && now - start < POLL_TIME; now = fy_now())
        fy_relax(now, now - start);
}

static void *dispatch(void *argument)
{
    queue_t *queue = argument;
    fy_thread_tune(queue->widen);
    for (;;) {
        poll_briefly(queue);
        pthread_mutex_lock(&queue->lock);
        while (!queue->length && !queue->stop)
            pthread_cond_wait(&queue->filled, &queue->lock);
        fy_list_t *node = fy_list_pop(&queue->tasks);
        pthread_mutex_unlock(&queue->lock);
        if (!node)
            return NULL;

        fy_cpu_task_t *task = FY_OWNER(node, fy_cpu_task_t, node);
        fy_cpu_stream_t *stream = task->stream;
        task->run(task);
        free(task);

        pthread_mutex_lock(&queue->lock);
        queue->length--;
        if (++stream->completed == stream->submitted && stream->destroyed)
            free_stream(stream);
        pthread_cond_broadcast(&queue->drained);
        pthread_mutex_unlock(&queue->lock);
    }
}

static void free_queue(queue_t *queue)
{
    pthread_cond_destroy(&queue->drained);
    pthread_cond_destroy(&queue->filled);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

static ferry_status_t start_queue(queue_t **started)
{
    fy_settings_t settings;
    ferry_status_t status = fy_settings_read(&settings);
    if (status != FERRY_OK)
        return status;
    queue_t *queue = calloc(1, sizeof *queue);
    if (!queue)
        return fy_fail_memory("a stream");
    pthread_mutex_init(&queue->lock, NULL);
    fy_cond_init(&queue->filled);
    fy_cond_init(&queue->drained);
    fy_list_init(&queue->tasks);
    queue->depth = (size_t)settings.cpu_queue;
    queue->widen = settings.affinity == FY_AFFINITY_WIDE;
    status = fy_thread_start(&queue->thread, "ferry-stream", dispatch, queue);
    if (status != FERRY_OK) {
        free_queue(queue);
        return status;
    }
    *started = queue;
    return FERRY_OK;
}

bool fy_cpu_streams_share_queue(void)
{
    fy_settings_t settings;
    fy_settings_read(&settings);
    return settings.cpu_queue > 0;
}

ferry_status_t fy_cpu_stream_create(fy_cpu_stream_t **stream)
{
    static uint64_t identities;
    fy_cpu_stream_t *made = calloc(1, sizeof *made);
    if (!made)
        return fy_fail_memory("a stream");

    pthread_mutex_lock(&common_lock);
    made->queue = common_queue;
    ferry_status_t status = made->queue ? FERRY_OK : start_queue(&made->queue);
    if (status == FERRY_OK) {
        made->identity = ++identities | UINT64_C(1) << 63;
        made->queue->streams++;
        fy_list_append(&streams, &made->node);
        if (made->queue->depth)
            common_queue = made->queue;
    }
    pthread_mutex_unlock(&common_lock);
    if (status != FERRY_OK) {
        free(made);
        return status;
    }
    *stream = made;
    return FERRY_OK;
}

void fy_cpu_stream_destroy(fy_cpu_stream_t *stream)
{
    queue_t *queue = stream->queue;
    pthread_mutex_lock(&common_lock);
    fy_list_remove(&stream->node);
    bool last = --queue->streams == 0;
    if (last && queue == common_queue)
        common_queue = NULL;

    pthread_mutex_lock(&queue->lock);
    stream->destroyed = true;
    if (stream->completed == stream->submitted)
        free_stream(stream);
    queue->stop = last;
    pthread_cond_signal(&queue->filled);
    pthread_mutex_unlock(&queue->lock);
    pthread_mutex_unlock(&common_lock);
    if (last) {
        pthread_join(queue->thread, NULL);
        free_queue(queue);
    }
}

void fy_cpu_stream_submit(fy_cpu_stream_t *stream, fy_cpu_task_t *task)
{
    queue_t *queue = stream->queue;
    task->stream = stream;
    pthread_mutex_lock(&queue->lock);
    while (queue->depth && queue->length >= queue->depth)
        pthread_cond_wait(&queue->drained, &queue->lock);
    fy_list_append(&queue->tasks, &task->node);
    queue->length++;
    stream->submitted++;
    pthread_cond_signal(&queue->filled);
    pthread_mutex_unlock(&queue->lock);
}

void fy_cpu_stream_synchronize(fy_cpu_stream_t *stream)
{
    queue_t *queue = stream->queue;
    pthread_mutex_lock(&queue->lock);
    for (uint64_t goal = stream->submitted; stream->completed < goal;)
        pthread_cond_wait(&queue->drained, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}

uint64_t fy_cpu_stream_identity(const fy_cpu_stream_t *stream)
{
    return stream->identity;
}

bool fy_cpu_stream_exists(const fy_cpu_stream_t *stream)
{
    bool found = false;
    pthread_mutex_lock(&common_lock);
    FY_EACH (node, &streams)
        found |= FY_OWNER(node, fy_cpu_stream_t, node) == stream;
    pthread_mutex_unlock(&common_lock);
    return found;
}

fy_thread_pool_t **fy_cpu_stream_thread_pool(fy_cpu_stream_t *stream)
{
    return &stream->pool;
}
