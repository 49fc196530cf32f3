/* The halo exchange of a 3-D stencil: a kernel, then a message to and from each of 26 neighbours,
 * all in stream order. One peer plays all the neighbours. */
#include "workloads/window.h"

enum {
    NEIGHBOURS = 26,
    ROUNDS = 50
};

_Static_assert(ROUNDS < (int)STAMP_LIMIT, "each round needs a stamp");

static size_t slots(size_t bytes)
{
    (void)bytes;
    return 2 * NEIGHBOURS;
}

static void run(batch_t *batch)
{
    window_t window;
    window_prepare(&window, batch, NEIGHBOURS, true);

    batch_start(batch);
    for (int round = 0; round < batch->rounds; round++) {
        batch_advance(batch, 0, round);
        group_t group = window_round(&window, batch, round, batch->device->stream);
        channel_exchange(&batch->channel, &group);
    }
    double host_seconds = now() - batch->start;
    batch_stop(batch);

    figures_add(&batch->figures, "median_us", batch->seconds * 1e6 / batch->rounds);
    figures_add(&batch->figures, "host_us", host_seconds * 1e6 / batch->rounds);
    batch_laps_from_device(batch, 1);
    window_expect(&window, batch, batch->rounds);
}

const workload_t exchange_workload = {.name = "exchange",
                                      .summary = "time for a kernel and 26 messages each way",
                                      .run = run,
                                      .slots = slots,
                                      .size = 4 * KIB,
                                      .max_rounds = ROUNDS};
