/* Kernel, send, receive, kernel, send back, all in stream order. Each kernel advances the payload's
 * markers, so a transfer that is early, late or partial leaves a marker short. The leader's last
 * receive goes to a poisoned buffer, so the whole payload has to make the trip. */
#include "job.h"
#include "workload.h"

enum {
    ROUNDS = 100 /* a marker is a byte, and a pair must not wrap it */
};

_Static_assert(ROUNDS < (int)STAMP_LIMIT, "each round needs a stamp");

static size_t slots(size_t bytes)
{
    (void)bytes;
    return 2;
}

static void enqueue_rounds(batch_t *batch, int previous, int next)
{
    ferry_stream_t stream = batch->device->stream;
    for (int round = 0; round < batch->rounds; round++) {
        if (!batch->leader)
            batch_recv(batch, 0, previous, stream);
        batch_advance(batch, 0, round);
        batch_send(batch, 0, next, stream);
        if (batch->leader)
            batch_recv(batch, round == batch->rounds - 1 ? 1 : 0, previous, stream);
    }
}

static void enqueue_for_pair(batch_t *batch)
{
    enqueue_rounds(batch, batch->peer, batch->peer);
}

/* This rank is `position` hops after the leader in a loop of `hops`. */
static void pass_round(batch_t *batch, int previous, int next, int position, int hops,
                       bool by_graph)
{
    device_t *device = batch->device;
    size_t last = batch->leader ? 1 : 0;
    if (by_graph)
        batch_capture(batch, enqueue_for_pair);
    if (batch->leader)
        batch_fill(batch, 0, 0);
    batch_poison(batch, last);

    batch_start(batch);
    if (by_graph)
        device->replay(device->stream);
    else
        enqueue_rounds(batch, previous, next);
    device->busy = true;
    double host_seconds = now() - batch->start;
    batch_stop(batch);

    batch_report_speed(batch, (size_t)hops);
    figures_add(&batch->figures, "host_us", host_seconds * 1e6 / batch->rounds / hops);
    batch_laps_from_device(batch, (size_t)hops);
    batch_expect(batch, last, 0,
                 hops * (batch->rounds - 1) + (batch->leader ? hops : position + 1));
    if (by_graph)
        device->discard();
}

static void run_chain(batch_t *batch)
{
    pass_round(batch, batch->peer, batch->peer, !batch->leader, 2, false);
}

static void run_graph(batch_t *batch)
{
    pass_round(batch, batch->peer, batch->peer, !batch->leader, 2, true);
}

static void run_ring(batch_t *batch)
{
    pass_round(batch, (job.rank + job.size - 1) % job.size, (job.rank + 1) % job.size, job.rank,
               job.size, false);
}

const workload_t chain_workload = {.name = "chain",
                                   .summary = "time per hop of kernel, send, receive, kernel",
                                   .run = run_chain,
                                   .slots = slots,
                                   .max_rounds = ROUNDS};

const workload_t graph_workload = {.name = "graph",
                                   .summary =
                                       "time per hop of the chain, replayed from a CUDA graph",
                                   .run = run_graph,
                                   .slots = slots,
                                   .max_rounds = ROUNDS,
                                   .needs_streams = true,
                                   .needs_graphs = true};

const workload_t ring_workload = {.name = "ring",
                                  .summary = "time per hop of the chain through every rank",
                                  .run = run_ring,
                                  .slots = slots,
                                  .size = 16,
                                  .max_rounds = ROUNDS,
                                  .everyone = true};
