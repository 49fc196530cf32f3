/* The cost of a message when many are pending with distinct tags, for two lengths of the queue.
 * Either the receives wait for the sends ("posted") or the sends for the receives ("held"), and the
 * side that comes second goes through the tags backwards. */
#include "job.h"
#include "options.h"
#include "workload.h"

#include <stdlib.h>

#define DEFAULT_COUNT 100000

static uint64_t value_of(const batch_t *batch, size_t tag)
{
    return ((uint64_t)batch->seed << 32) + tag + 1;
}

static void post_all(batch_t *batch, uint64_t *values, ferry_request_t *requests, size_t count,
                     bool backwards)
{
    ferry_stream_t none = ferry_no_stream();
    for (size_t i = 0; i < count; i++) {
        int64_t tag = (int64_t)(backwards ? count - 1 - i : i);
        uint64_t *value = &values[tag];
        must(batch->leader
                 ? ferry_irecv(job.comm, value, sizeof *value, batch->peer, tag, none, &requests[i])
                 : ferry_isend(job.comm, value, sizeof *value, batch->peer, tag, none,
                               &requests[i]));
    }
}

/* The leader receives. Returns microseconds per message. */
static double cost(batch_t *batch, size_t count, bool receives_first)
{
    uint64_t *values = allocate(count, sizeof *values);
    ferry_request_t *requests = allocate(count, sizeof *requests);
    bool first = batch->leader == receives_first;
    for (size_t tag = 0; tag < count; tag++)
        values[tag] = batch->leader ? 0 : value_of(batch, tag);

    batch_start(batch);
    if (first)
        post_all(batch, values, requests, count, false);
    job_pair_max(batch->peer, 0);
    if (!first)
        post_all(batch, values, requests, count, true);
    must(ferry_wait_all(job.comm, requests, count, FERRY_FOREVER, NULL));
    double seconds = batch_stop(batch);

    for (size_t tag = 0; tag < count; tag++)
        batch->wrong |= values[tag] != value_of(batch, tag);
    free(requests);
    free(values);
    return seconds * 1e6 / (double)count;
}

static void run(batch_t *batch)
{
    static const char *const names[2][3] = {{"posted_tenth_us", "posted_us", "posted_growth"},
                                            {"held_tenth_us", "held_us", "held_growth"}};
    size_t count = options.count ? options.count : DEFAULT_COUNT;
    figures_add(&batch->figures, "count", (double)count);
    for (int held = 0; held < 2; held++) {
        double few = cost(batch, count / 10, !held), many = cost(batch, count, !held);
        figures_add(&batch->figures, names[held][0], few);
        figures_add(&batch->figures, names[held][1], many);
        figures_add(&batch->figures, names[held][2], many / few);
    }
}

const workload_t pending_workload = {.name = "pending",
                                     .summary =
                                         "time per message with 10,000 and 100,000 tags pending",
                                     .run = run,
                                     .size = sizeof(uint64_t),
                                     .ferry_only = true,
                                     .host_only = true};
