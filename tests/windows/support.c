#include "support.h"

#include <stdlib.h>

const char *const way_names[] = {"thread", "stream", "request", NULL};

void site_grant(site_t *site, const ferry_range_t *ranges, size_t count, unsigned rights)
{
    ferry_key_t keys[TEST_MAX_RANKS];
    OK(ferry_grant(site->window, job.previous, ranges, count, rights, &site->own));
    test_allgather(&site->own, keys, sizeof *keys);
    site->theirs = keys[job.next];
}

site_t site_new(memory_t kind, size_t bytes)
{
    site_t site = {.memory = buffer_new(kind, bytes)};
    poison(site.memory, NO_STREAM);
#ifdef TEST_WITH_CUDA
    if (job.cuda)
        kernel_load();
#endif
    OK(ferry_window_create(job.comm, site.memory.data, bytes, &site.window));
    site_grant(&site, NULL, 0, ALL_RIGHTS);
    return site;
}

static ferry_status_t await(ferry_status_t posted, const ferry_request_t *request)
{
    return posted == FERRY_OK ? ferry_wait(job.comm, *request, job.patience_ms, NULL) : posted;
}

ferry_status_t access_as(way_t way, bool puts, ferry_key_t key, const ferry_block_t *blocks,
                         size_t count, uint32_t signal)
{
    ferry_request_t request;
    if (way == BY_THREAD)
        return (puts ? ferry_put : ferry_get)(job.comm, key, blocks, count, signal, job.stream);
    if (way == BY_STREAM)
        return (puts ? ferry_enqueue_put : ferry_enqueue_get)(job.comm, key, blocks, count, signal,
                                                              job.stream);
    return await((puts ? ferry_iput : ferry_iget)(job.comm, key, blocks, count, signal, job.stream,
                                                  &request),
                 &request);
}

ferry_status_t wait_as(way_t way, ferry_key_t key, uint32_t count)
{
    ferry_request_t request;
    if (way == BY_REQUEST)
        return await(ferry_iwait_signal(job.comm, key, count, &request), &request);
    return way == BY_THREAD ? ferry_wait_signal(job.comm, key, count)
                            : ferry_enqueue_wait_signal(job.comm, key, count, job.stream);
}

static void take_the_lock(void)
{
    if (job.comm)
        ferry_peer_status(job.comm, job.rank);
}

void meet_ranks(void)
{
    take_the_lock();
    (test_barrier)();
    take_the_lock();
}

void revoke_now(ferry_key_t key)
{
    ferry_request_t request;
    OK(await(ferry_revoke(job.comm, key, &request), &request));
}

bool windows_are_mapped(void)
{
    return !getenv("FERRY_IPC") && (!getenv("FERRY_ROUTE") || test_env_is("FERRY_ROUTE", "ipc"));
}

kernel_t kernel_new(kernel_kind_t kind, const site_t *site)
{
    kernel_t kernel = {.kind = kind,
                       .scope = FERRY_SCOPE_BLOCK,
                       .groups = 1,
                       .window = site->memory.data,
                       .results = (void *)buffer_new(MEMORY_PINNED, 2 * sizeof(uint64_t)).data};
    OK(ferry_key_view(job.comm, site->own, job.stream, &kernel.in));
    OK(ferry_key_view(job.comm, site->theirs, job.stream, &kernel.out));
    return kernel;
}

static void run_on_cpu(void *argument)
{
    kernel_t *kernel = argument;
    for (unsigned group = 0; group < kernel->groups; group++)
        kernel_run(kernel, group);
    free(kernel);
}

void kernel_launch(const kernel_t *kernel)
{
    kernel->results[0] = kernel->results[1] = 0;
#ifdef TEST_WITH_CUDA
    if (job.cuda) {
        CHECK(kernel_launch_on_gpu(kernel, job.stream.handle));
        return;
    }
#endif
    kernel_t *copy = malloc(sizeof *copy);
    CHECK(copy);
    *copy = *kernel;
    OK(ferry_stream_call(job.stream, run_on_cpu, copy));
}

bool kernel_result(const kernel_t *kernel)
{
    stream_sync(job.stream);
    CHECK(kernel->results[0] || kernel->results[1]);
    return !kernel->results[0];
}
