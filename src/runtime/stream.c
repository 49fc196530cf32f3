/* The public calls on streams. */
#include "cpu/stream.h"
#include "runtime/check.h"
#include "runtime/open.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    THREADS_MAX = 1024
};

ferry_status_t ferry_stream_create(ferry_device_t device, ferry_stream_t *stream)
{
    if (!stream)
        return fy_fail(FERRY_ERR_INVALID, "stream is NULL");
    fy_device_t *owner;
    void *handle = NULL;
    ferry_status_t status = fy_device_use(device, &owner);
    if (status == FERRY_OK)
        status = owner->ops->stream_create(owner, false, &handle);
    if (status == FERRY_OK)
        *stream = (ferry_stream_t){(int)device.kind, handle};
    return status;
}

ferry_status_t ferry_stream_destroy(ferry_stream_t stream)
{
    if (fy_is_default_stream(stream))
        return fy_fail(FERRY_ERR_INVALID, "stream is a default stream, which ferry_device_close "
                                          "destroys");
    fy_stream_t on;
    ferry_status_t status = fy_stream_resolve(stream, NULL, &on);
    if (status != FERRY_OK || !on.device)
        return status;
    status = on.device->ops->synchronize(on.device, on.handle);
    on.device->ops->stream_destroy(on.device, on.handle);
    return status;
}

ferry_status_t ferry_stream_synchronize(ferry_stream_t stream)
{
    fy_stream_t on;
    ferry_status_t status = fy_stream_resolve(stream, NULL, &on);
    if (status != FERRY_OK || !on.device)
        return status;
    status = fy_stream_refuse_capture(&on, "ferry_stream_synchronize");
    if (status == FERRY_OK)
        status = on.device->ops->synchronize(on.device, on.handle);
    return status == FERRY_OK ? fy_async_error_take(fy_device_name(on.device)) : status;
}

ferry_status_t ferry_stream_call(ferry_stream_t stream, ferry_task_fn task, void *argument)
{
    if (!task)
        return fy_fail(FERRY_ERR_INVALID, "task is NULL");
    fy_stream_t on;
    ferry_status_t status = fy_stream_use(stream, &on);
    return status == FERRY_OK ? on.device->ops->call(on.device, on.handle, task, argument) : status;
}

typedef struct {
    fy_spread_t spread;
    fy_thread_pool_t **pool; /* NULL on a GPU */
} spread_task_t;

static void run_spread(void *argument)
{
    spread_task_t *task = argument;
    fy_thread_pool_run(task->pool ? *task->pool : NULL, task->spread);
    free(task);
}

ferry_status_t ferry_stream_spread(ferry_stream_t stream, ferry_part_fn task, void *argument,
                                   size_t parts)
{
    if (!task)
        return fy_fail(FERRY_ERR_INVALID, "task is NULL");
    fy_stream_t on;
    ferry_status_t status = fy_stream_use(stream, &on);
    if (status == FERRY_OK)
        status = fy_stream_refuse_capture(&on, "ferry_stream_spread");
    if (status != FERRY_OK)
        return status;
    spread_task_t *made = malloc(sizeof *made);
    if (!made)
        return fy_fail_memory("a stream task");
    made->spread = (fy_spread_t){task, argument, parts};
    made->pool = stream.kind == FERRY_STREAM_CPU ? fy_cpu_stream_thread_pool(on.handle) : NULL;
    status = on.device->ops->call(on.device, on.handle, run_spread, made);
    if (status != FERRY_OK)
        free(made);
    return status;
}

typedef struct {
    fy_thread_pool_t **pool;
    int threads;
    const int *cpus;
    ferry_status_t status;
    char error[256];
} pool_request_t;

static void replace_pool(void *argument)
{
    pool_request_t *request = argument;
    fy_thread_pool_destroy(*request->pool);
    *request->pool = NULL;
    request->status = fy_thread_pool_create(request->threads, request->cpus, request->pool);
    snprintf(request->error, sizeof request->error, "%s", ferry_last_error());
}

ferry_status_t ferry_stream_set_threads(ferry_stream_t stream, int threads, const int *cpus)
{
    if (threads < 1 || threads > THREADS_MAX)
        return fy_fail(FERRY_ERR_INVALID, "threads is %d, not 1 to %d", threads, THREADS_MAX);
    fy_stream_t on;
    ferry_status_t status = fy_stream_use(stream, &on);
    if (status != FERRY_OK)
        return status;
    if (stream.kind != FERRY_STREAM_CPU)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "only a CPU stream has threads of its own");
    pool_request_t request = {
        .pool = fy_cpu_stream_thread_pool(on.handle), .threads = threads, .cpus = cpus};
    status = on.device->ops->call(on.device, on.handle, replace_pool, &request);
    if (status != FERRY_OK)
        return status;
    fy_cpu_stream_synchronize(on.handle);
    return request.status == FERRY_OK ? FERRY_OK : fy_fail(request.status, "%s", request.error);
}
