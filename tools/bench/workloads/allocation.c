/* A block from the stream-ordered pool and back, beside the memory's own allocation and free. */
#include "workload.h"

#include <ferry/device.h>

enum {
    POOLED_PAIRS = 2000,
    PLAIN_PAIRS = 50
};

static double time_pooled(batch_t *batch)
{
    ferry_stream_t stream = batch->device->stream;
    double start = now();
    for (int i = 0; i < POOLED_PAIRS; i++) {
        void *block;
        must(ferry_alloc_async(FERRY_MEMORY_DEVICE, batch->bytes, stream, &block));
        must(ferry_free_async(block, stream));
    }
    batch->device->synchronize(stream);
    return (now() - start) / POOLED_PAIRS;
}

static double time_plain(batch_t *batch)
{
    const memory_t *memory = batch->channel.arena->memory;
    double start = now();
    for (int i = 0; i < PLAIN_PAIRS; i++)
        memory->free(memory->allocate(batch->bytes), batch->bytes);
    return (now() - start) / PLAIN_PAIRS;
}

static void run(batch_t *batch)
{
    if (!batch->leader)
        return;
    double pooled = time_pooled(batch), plain = time_plain(batch);
    figures_add(&batch->figures, "pooled_us", pooled * 1e6);
    figures_add(&batch->figures, "plain_us", plain * 1e6);
    figures_add(&batch->figures, "speedup", plain / pooled);
}

const workload_t allocation_workload = {.name = "allocation",
                                        .summary = "an allocation and its free, pooled and plain",
                                        .run = run,
                                        .size = 16 * MIB,
                                        .needs_streams = true,
                                        .ferry_only = true};
