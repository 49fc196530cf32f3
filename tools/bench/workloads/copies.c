/* ferry_copy between host and device memory, beside the device's own copy. */
#include "workload.h"

#include <ferry/device.h>
#include <stdlib.h>

enum {
    REPEATS = 5
};

typedef void (*copy_fn)(ferry_stream_t stream, void *to, const void *from, size_t bytes);

static void copy_with_ferry(ferry_stream_t stream, void *to, const void *from, size_t bytes)
{
    must(ferry_copy(to, from, bytes, stream));
}

static double time_copy(batch_t *batch, copy_fn copy, void *to, const void *from)
{
    device_t *device = batch->device;
    device->synchronize(device->stream);
    double start = now();
    copy(device->stream, to, from, batch->bytes);
    device->synchronize(device->stream);
    return now() - start;
}

/* Each round trip starts from a new payload, so a copy that did nothing is noticed. */
static void round_trip(batch_t *batch, copy_fn copy, void *host, uint32_t payload, double *down,
                       double *up)
{
    batch_fill(batch, 0, payload);
    *down = time_copy(batch, copy, host, batch_slot(batch, 0));
    batch_poison(batch, 0);
    *up = time_copy(batch, copy, batch_slot(batch, 0), host);
    batch_expect(batch, 0, payload, 0);
}

static void add_figures(batch_t *batch, const char *const names[3], double *ferry, double *plain)
{
    double ours = percentile(ferry, REPEATS, 0.5), theirs = percentile(plain, REPEATS, 0.5);
    figures_add(&batch->figures, names[0], (double)batch->bytes / ours * 1e-9);
    figures_add(&batch->figures, names[1], (double)batch->bytes / theirs * 1e-9);
    figures_add(&batch->figures, names[2], theirs / ours);
}

static void compare(batch_t *batch, void *host, copy_fn plain)
{
    double down[2][REPEATS], up[2][REPEATS];
    for (uint32_t i = 0; i < 2 * REPEATS; i++)
        round_trip(batch, i % 2 ? plain : copy_with_ferry, host, i, &down[i % 2][i / 2],
                   &up[i % 2][i / 2]);
    add_figures(batch, (const char *[]){"up_gb_per_s", "plain_up_gb_per_s", "up_speedup"}, up[0],
                up[1]);
    add_figures(batch, (const char *[]){"down_gb_per_s", "plain_down_gb_per_s", "down_speedup"},
                down[0], down[1]);
}

static void run_pinned(batch_t *batch)
{
    if (!batch->leader)
        return;
    void *host = batch->device->allocate_pinned(batch->bytes);
    compare(batch, host, batch->device->copy);
    batch->device->free_pinned(host, batch->bytes);
}

static void run_pageable(batch_t *batch)
{
    if (!batch->leader)
        return;
    void *host = allocate(1, batch->bytes);
    compare(batch, host, batch->device->copy_now);
    free(host);
}

const workload_t pinned_workload = {.name = "pinned",
                                    .summary = "ferry_copy of pinned memory, and cudaMemcpyAsync",
                                    .run = run_pinned,
                                    .size = 64 * MIB,
                                    .needs_streams = true,
                                    .ferry_only = true};

const workload_t pageable_workload = {.name = "pageable",
                                      .summary = "ferry_copy of pageable memory, and cudaMemcpy",
                                      .run = run_pageable,
                                      .size = 64 * MIB,
                                      .needs_streams = true,
                                      .ferry_only = true};
