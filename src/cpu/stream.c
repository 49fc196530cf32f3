#include "cpu/stream.h"

#include "base/fork.h"
#include "base/settings.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

#define POLL_TIME (50 * FY_US)

enum {
    STREAMS_MAX = 1 << 16,
    OWN_QUEUE_DEPTH =
        1 << 14 /* 16 times CUDA's; a stream wait holds some 6 KiB while it is queued */
};

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t filled, drained;
    pthread_t thread;
    fy_list_t tasks;
    atomic_size_t length;
    size_t depth;
    unsigned streams;
    bool shared, widen, stop;
} queue_t;

typedef struct fy_cpu_stream {
    fy_thread_pool_t *pool;
    queue_t *queue;
    uint64_t submitted, completed;
    bool destroyed;
} fy_cpu_stream_t;

/* With FERRY_CPU_QUEUE all streams share this queue, as CUDA's may share one. */
static pthread_mutex_t common_lock = PTHREAD_MUTEX_INITIALIZER;
static queue_t *common_queue;
static _Thread_local const queue_t *served_queue;

/* A handle is a serial number, with the index here as its last digit. */
static struct {
    atomic_uintptr_t handle; /* 0: vacant */
    fy_cpu_stream_t *stream;
} streams[STREAMS_MAX];
static size_t streams_used;

FY_IN_FORKED_CHILD(forget_streams)
{
    pthread_mutex_init(&common_lock, NULL);
    common_queue = NULL;
    while (streams_used)
        streams[--streams_used].handle = 0;
}

static fy_cpu_stream_t *find(const void *handle)
{
    size_t index = (uintptr_t)handle % STREAMS_MAX;
    return handle && streams[index].handle == (uintptr_t)handle ? streams[index].stream : NULL;
}

ferry_status_t fy_cpu_stream_check(const void *handle)
{
    if (find(handle))
        return FERRY_OK;
    return fy_fail(FERRY_ERR_INVALID, "stream did not come from ferry_stream_create in this "
                                      "process, or was destroyed already");
}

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
    served_queue = queue;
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
    queue->shared = settings.cpu_queue > 0;
    queue->depth = queue->shared ? (size_t)settings.cpu_queue : OWN_QUEUE_DEPTH;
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

static ferry_status_t add_stream(fy_cpu_stream_t *stream, void **handle)
{
    static uintptr_t serial;
    size_t index = 0;
    while (index < streams_used && streams[index].handle)
        index++;
    if (index == STREAMS_MAX)
        return fy_fail(FERRY_ERR_NOMEM, "a process can have %d CPU streams; destroy some",
                       STREAMS_MAX);
    stream->queue = common_queue;
    ferry_status_t status = stream->queue ? FERRY_OK : start_queue(&stream->queue);
    if (status != FERRY_OK)
        return status;
    stream->queue->streams++;
    if (stream->queue->shared)
        common_queue = stream->queue;
    streams_used = FY_MAX(streams_used, index + 1);
    streams[index].stream = stream;
    streams[index].handle = ++serial * STREAMS_MAX + index;
    *handle = (void *)streams[index].handle; /* NOLINT(performance-no-int-to-ptr) */
    return FERRY_OK;
}

ferry_status_t fy_cpu_stream_create(void **handle)
{
    fy_cpu_stream_t *stream = calloc(1, sizeof *stream);
    if (!stream)
        return fy_fail_memory("a stream");
    pthread_mutex_lock(&common_lock);
    ferry_status_t status = add_stream(stream, handle);
    pthread_mutex_unlock(&common_lock);
    if (status != FERRY_OK)
        free(stream);
    return status;
}

void fy_cpu_stream_destroy(const void *handle)
{
    pthread_mutex_lock(&common_lock);
    fy_cpu_stream_t *stream = find(handle);
    if (!stream) {
        pthread_mutex_unlock(&common_lock);
        return;
    }
    queue_t *queue = stream->queue;
    streams[(uintptr_t)handle % STREAMS_MAX].handle = 0;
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

ferry_status_t fy_cpu_stream_submit(const void *handle, fy_cpu_task_t *task)
{
    fy_cpu_stream_t *stream = find(handle);
    if (!stream) {
        free(task);
        return fy_cpu_stream_check(handle);
    }
    queue_t *queue = stream->queue;
    task->stream = stream;
    pthread_mutex_lock(&queue->lock);
    while (queue->length >= queue->depth && queue != served_queue)
        pthread_cond_wait(&queue->drained, &queue->lock);
    fy_list_append(&queue->tasks, &task->node);
    queue->length++;
    stream->submitted++;
    pthread_cond_signal(&queue->filled);
    pthread_mutex_unlock(&queue->lock);
    return FERRY_OK;
}

void fy_cpu_stream_synchronize(const void *handle)
{
    fy_cpu_stream_t *stream = find(handle);
    if (!stream)
        return;
    queue_t *queue = stream->queue;
    pthread_mutex_lock(&queue->lock);
    for (uint64_t goal = stream->submitted; stream->completed < goal;)
        pthread_cond_wait(&queue->drained, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}

fy_thread_pool_t **fy_cpu_stream_thread_pool(const void *handle)
{
    fy_cpu_stream_t *stream = find(handle);
    return stream ? &stream->pool : NULL;
}
