/* The processor time that the busiest rank uses while its main thread sleeps after some traffic. */
#include "job.h"
#include "workload.h"

#include <time.h>

#define IDLE_SECONDS 2.0

static double processor_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static size_t slots(size_t bytes)
{
    (void)bytes;
    return 2;
}

static void shift(batch_t *batch, uint32_t payload)
{
    transfer_t transfers[] = {
        {false, (job.rank + job.size - 1) % job.size, batch_slot(batch, 1), batch->bytes},
        {true, (job.rank + 1) % job.size, batch_slot(batch, 0), batch->bytes}};
    batch_fill(batch, 0, payload);
    batch_poison(batch, 1);
    batch_start(batch);
    channel_exchange(&batch->channel, &(group_t){transfers, 2, batch->device->stream});
    batch_stop(batch);
    batch_expect(batch, 1, payload, 0);
}

static void run(batch_t *batch)
{
    shift(batch, 0);
    batch_start(batch);
    double before = processor_seconds();
    sleep_for(IDLE_SECONDS);
    double share = (processor_seconds() - before) / (now() - batch->start);
    shift(batch, 1);
    figures_add(&batch->figures, "core_pct", job_max(share) * 100);
}

const workload_t idle_workload = {.name = "idle",
                                  .summary = "share of a core that an idle rank uses",
                                  .run = run,
                                  .slots = slots,
                                  .size = 64 * KIB,
                                  .everyone = true,
                                  .ferry_only = true,
                                  .once = true};
