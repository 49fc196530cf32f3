/* How much of a transfer hides behind compute of the same length between its post and its wait. */
#include "job.h"
#include "workload.h"

/* Returns the time until both ranks are done. */
static double transfer_around(batch_t *batch, int products, uint32_t payload)
{
    device_t *device = batch->device;
    transfer_t transfer = {batch->leader, batch->peer, batch_slot(batch, 0), batch->bytes};
    group_t group = {&transfer, 1, device->stream};
    if (batch->leader)
        batch_fill(batch, 0, payload);
    else
        batch_poison(batch, 0);

    batch_start(batch);
    channel_post(&batch->channel, &group);
    for (int i = 0; i < products; i++)
        device->multiply(device->stream);
    channel_wait(&batch->channel, &group);
    double seconds = job_pair_max(batch->peer, batch_stop(batch));

    batch_expect(batch, 0, payload, 0);
    return seconds;
}

static void run(batch_t *batch)
{
    device_t *device = batch->device;
    double transfer = transfer_around(batch, 0, 0);

    /* The ranks compute at the same time throughout, as they may share a GPU. */
    batch_start(batch);
    int products = (int)job_pair_max(
        batch->peer, device_products_in(device, device->multiply, device->stream, transfer));
    batch_start(batch);
    double compute = job_pair_max(
        batch->peer, device_multiply(device, device->multiply, device->stream, products));

    double both = transfer_around(batch, products, 1);
    figures_add(&batch->figures, "transfer_us", transfer * 1e6);
    figures_add(&batch->figures, "compute_us", compute * 1e6);
    figures_add(&batch->figures, "both_us", both * 1e6);
    figures_add(&batch->figures, "hidden_pct", (transfer + compute - both) / transfer * 100);
}

const workload_t overlap_workload = {.name = "overlap",
                                     .summary = "share of a transfer hidden behind compute",
                                     .run = run,
                                     .size = 64 * MIB};
