/* Windows of messages with the host waiting for each window. One way, the receiver answers each
 * window with a byte, so that a sender cannot finish by buffering. */
#include "workloads/window.h"

#include <math.h>

static size_t messages_in(size_t bytes, size_t most)
{
    return (size_t)fmax(2, fmin((double)most, (double)(64 * MIB) / (double)bytes));
}

static size_t bandwidth_messages(size_t bytes)
{
    return messages_in(bytes, 64);
}

static size_t rate_messages(size_t bytes)
{
    return messages_in(bytes, 256);
}

static void stream_windows(batch_t *batch, size_t messages, bool both_ways)
{
    ferry_stream_t none = ferry_no_stream();
    transfer_t answer = {!batch->leader, batch->peer, batch_slot(batch, messages), 1};
    size_t units = both_ways ? 2 * messages : messages;
    window_t window;
    window_prepare(&window, batch, messages, both_ways);

    batch_start(batch);
    double lap = batch->start;
    for (int round = 0; round < batch->rounds; round++) {
        group_t group = window_round(&window, batch, round, none);
        channel_exchange(&batch->channel, &group);
        if (!both_ways)
            channel_exchange(&batch->channel, &(group_t){&answer, 1, none});
        batch_lap(batch, &lap, units);
    }
    batch_stop(batch);

    batch_report_speed(batch, units);
    window_expect(&window, batch, 0);
}

static void run_one_way(batch_t *batch)
{
    stream_windows(batch, bandwidth_messages(batch->bytes), false);
}

static size_t one_way_slots(size_t bytes)
{
    return bandwidth_messages(bytes) + 1;
}

static void run_two_way(batch_t *batch)
{
    stream_windows(batch, bandwidth_messages(batch->bytes), true);
}

static size_t two_way_slots(size_t bytes)
{
    return 2 * bandwidth_messages(bytes);
}

static void run_rate(batch_t *batch)
{
    stream_windows(batch, rate_messages(batch->bytes), false);
    figures_add(&batch->figures, "million_per_s", 1 / figures_find(&batch->figures, "median_us"));
}

static size_t rate_slots(size_t bytes)
{
    return rate_messages(bytes) + 1;
}

const workload_t bandwidth_workload = {.name = "bandwidth",
                                       .summary = "time per message, one way, 64 in flight",
                                       .run = run_one_way,
                                       .slots = one_way_slots,
                                       .max_rounds = 5000};

const workload_t two_way_workload = {.name = "two-way",
                                     .summary = "time per message, both ways at once",
                                     .run = run_two_way,
                                     .slots = two_way_slots,
                                     .max_rounds = 5000};

const workload_t rate_workload = {.name = "rate",
                                  .summary = "messages per second, one way, 256 in flight",
                                  .run = run_rate,
                                  .slots = rate_slots,
                                  .size = 8,
                                  .max_rounds = 5000};
