#include "workload.h"

#include "job.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

extern const workload_t pingpong_workload, bandwidth_workload, two_way_workload, chain_workload,
    rate_workload, exchange_workload, overlap_workload, interference_workload, first_workload,
    graph_workload, ring_workload, allreduce_workload, allgather_workload, reduce_scatter_workload,
    alltoall_workload, pending_workload, idle_workload, flood_workload, footprint_workload,
    allocation_workload, pinned_workload, pageable_workload, startup_workload, segments_workload,
    blocks_workload, column_workload, solver_workload, solver_sum_workload, solver_graph_workload,
    outstanding_workload, recovery_workload, join_workload, churn_workload, put_workload,
    fused_workload, resident_workload, solver_fused_workload, get_workload, copiers_workload;

const workload_t *const workloads[] = {&pingpong_workload,     &bandwidth_workload,
                                       &two_way_workload,      &chain_workload,
                                       &rate_workload,         &exchange_workload,
                                       &overlap_workload,      &interference_workload,
                                       &first_workload,        &graph_workload,
                                       &ring_workload,         &allreduce_workload,
                                       &allgather_workload,    &reduce_scatter_workload,
                                       &alltoall_workload,     &solver_workload,
                                       &solver_sum_workload,   &solver_graph_workload,
                                       &column_workload,       &segments_workload,
                                       &blocks_workload,       &pending_workload,
                                       &idle_workload,         &flood_workload,
                                       &footprint_workload,    &allocation_workload,
                                       &pinned_workload,       &pageable_workload,
                                       &startup_workload,      &outstanding_workload,
                                       &recovery_workload,     &join_workload,
                                       &churn_workload,        &put_workload,
                                       &fused_workload,        &resident_workload,
                                       &solver_fused_workload, &get_workload,
                                       &copiers_workload,      NULL};

enum {
    POISON = 2 * TRANSFER_LIMIT, /* above every other payload number */
    SLOT_ALIGNMENT = 256
};

void figures_add(figures_t *figures, const char *name, double value)
{
    if (figures->count == FIGURE_LIMIT)
        die("a row has more than %d figures", FIGURE_LIMIT);
    figure_t *figure = &figures->items[figures->count++];
    snprintf(figure->name, sizeof figure->name, "%s", name);
    figure->value = value;
}

double figures_find(const figures_t *figures, const char *name)
{
    for (int i = 0; i < figures->count; i++)
        if (strcmp(figures->items[i].name, name) == 0)
            return figures->items[i].value;
    return NAN;
}

size_t slot_stride(size_t bytes)
{
    return (bytes + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
}

void *batch_slot(const batch_t *batch, size_t slot)
{
    return batch->channel.arena->base + slot * slot_stride(batch->bytes);
}

static uint32_t seed_of(const batch_t *batch, uint32_t payload)
{
    return batch->seed * (POISON + 1) + payload;
}

void batch_fill(batch_t *batch, size_t slot, uint32_t payload)
{
    device_t *device = batch->device;
    device->fill(device->stream, batch_slot(batch, slot), batch->bytes, seed_of(batch, payload));
}

void batch_poison(batch_t *batch, size_t slot)
{
    batch_fill(batch, slot, POISON);
}

void batch_expect(batch_t *batch, size_t slot, uint32_t payload, int steps)
{
    device_t *device = batch->device;
    void *buffer = batch_slot(batch, slot);
    if (steps)
        device->advance(device->stream, buffer, batch->bytes, -steps, STAMP_LIMIT - 1);
    batch->wrong |= !device->holds(device->stream, buffer, batch->bytes, seed_of(batch, payload));
}

void batch_advance(batch_t *batch, size_t slot, int round)
{
    device_t *device = batch->device;
    device->advance(device->stream, batch_slot(batch, slot), batch->bytes, 1, round);
    device->busy = true;
}

void batch_send(batch_t *batch, size_t slot, int peer, ferry_stream_t stream)
{
    transfer_t transfer = {true, peer, batch_slot(batch, slot), batch->bytes};
    channel_exchange(&batch->channel, &(group_t){&transfer, 1, stream});
}

void batch_recv(batch_t *batch, size_t slot, int peer, ferry_stream_t stream)
{
    transfer_t transfer = {false, peer, batch_slot(batch, slot), batch->bytes};
    channel_exchange(&batch->channel, &(group_t){&transfer, 1, stream});
}

static void finish_device_work(device_t *device)
{
    device->busy = true;
    device_drain(device);
}

static void settle(const batch_t *batch)
{
    if (batch->channel.library->settle)
        batch->channel.library->settle();
}

/* NCCL connects at the first transfer, which must not be in a capture. The first replay of a graph
 * is CUDA's slowest, so it is not the one that is timed. */
void batch_capture(batch_t *batch, void (*enqueue)(batch_t *batch))
{
    device_t *device = batch->device;
    enqueue(batch);
    finish_device_work(device);
    settle(batch);
    device->capture(device->stream);
    enqueue(batch);
    device->instantiate(device->stream);
    device->replay(device->stream);
    finish_device_work(device);
}

static void meet(const batch_t *batch)
{
    if (batch->peer < 0)
        job_barrier();
    else
        job_pair_max(batch->peer, 0);
}

void batch_start(batch_t *batch)
{
    finish_device_work(batch->device);
    /* A rank may be asleep at the first meeting. All are awake at the second. */
    meet(batch);
    meet(batch);
    batch->start = now();
}

double batch_stop(batch_t *batch)
{
    finish_device_work(batch->device);
    batch->seconds = now() - batch->start;
    settle(batch);
    /* A rank that checked its data now would slow those still being timed. */
    meet(batch);
    return batch->seconds;
}

void batch_lap(batch_t *batch, double *lap, size_t units)
{
    double time = now();
    batch->samples[batch->sample_count++] = (time - *lap) * 1e6 / (double)units;
    *lap = time;
}

void batch_laps_from_device(batch_t *batch, size_t units)
{
    const uint64_t *stamps = batch->device->stamps(batch->device->stream);
    for (int i = 1; i < batch->rounds; i++)
        batch->samples[batch->sample_count++] =
            (double)(stamps[i] - stamps[i - 1]) * 1e-3 / (double)units;
}

void batch_report_speed(batch_t *batch, size_t units)
{
    double seconds = batch->seconds / batch->rounds / (double)units;
    figures_add(&batch->figures, "median_us", seconds * 1e6);
    figures_add(&batch->figures, "gb_per_s", (double)batch->bytes / seconds * 1e-9);
}
