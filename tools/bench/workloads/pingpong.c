/* The leader sends and its peer echoes, with the host waiting for each transfer. The last round
 * uses other buffers and another payload, so an earlier round cannot cover for it. */
#include "workload.h"

enum {
    ECHO = 2 /* the leader's slots for what comes back */
};

static size_t slots(size_t bytes)
{
    (void)bytes;
    return 4;
}

static void run(batch_t *batch)
{
    ferry_stream_t none = ferry_no_stream();
    size_t used = batch->rounds > 1 ? 2 : 1, arrivals = batch->leader ? ECHO : 0;
    for (size_t slot = 0; slot < used; slot++) {
        if (batch->leader)
            batch_fill(batch, slot, (uint32_t)slot);
        batch_poison(batch, arrivals + slot);
    }

    batch_start(batch);
    double lap = batch->start;
    for (int round = 0; round < batch->rounds; round++) {
        size_t slot = round == batch->rounds - 1 ? used - 1 : 0;
        if (batch->leader)
            batch_send(batch, slot, batch->peer, none);
        batch_recv(batch, arrivals + slot, batch->peer, none);
        if (batch->leader)
            batch_lap(batch, &lap, 2);
        else
            batch_send(batch, slot, batch->peer, none);
    }
    batch_stop(batch);

    batch_report_speed(batch, 2);
    for (size_t slot = 0; slot < used; slot++)
        batch_expect(batch, arrivals + slot, (uint32_t)slot, 0);
}

const workload_t pingpong_workload = {.name = "pingpong",
                                      .summary = "time per hop, with the host waiting for each",
                                      .run = run,
                                      .slots = slots,
                                      .max_rounds = 20000};
