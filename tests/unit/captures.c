/* Collectives that are captured once and replayed. */
#include "../collectives/names.h"
#include "../collectives/trial.h"
#include "recorder.h"

#include <string.h>

static recording_t *graph;

static ferry_status_t by_graph(call_t call, ferry_comm_t *comm, const void *send, void *recv,
                               ferry_stream_t stream)
{
    if (!graph) {
        record_begin();
        OK(call_run(call, comm, send, recv, stream));
        graph = record_end();
    }
    replay(graph);
    return FERRY_OK;
}

/* In the last round, only rank 0 replays. */
static void try_replays(site_t *site, call_t call, unsigned flags)
{
    for (int round = 0; round < 3; round++) {
        site->run = round < 2 || job.rank == 0 ? by_graph : NULL;
        trial(site, call, flags);
    }
    recording_destroy(graph);
    graph = NULL;
}

static const char *const layouts[] = {"aaa", "aab", NULL};

TEST(every_collective_replays, .ranks = {3}, .variants = layouts, .flags = TEST_NO_COMM,
     .seconds = 90)
{
    join_on_hosts(layouts[job.variant]);
    site_t site = site_of(MEMORY_DEVICE, job.stream, 512 * KIB);
    for (collective_t collective = 0; collective < BARRIER; collective++) {
        int root = call_has_root(collective);
        try_replays(&site, (call_t){collective, 5, FERRY_BFLOAT16, FERRY_SUM, root}, 0);
        try_replays(&site, (call_t){collective, 12001, FERRY_FLOAT64, FERRY_SUM, root}, IN_PLACE);
    }
}

static int64_t *numbers_of(buffer_t buffer)
{
    return (int64_t *)(void *)buffer.data;
}

/* A graph's collectives share their scratch, and the calls between its replays have signatures of
 * their own. Nothing waits for the stream until the end. */
TEST(replays_and_calls_take_turns_on_a_stream, .ranks = {1, 2, 3}, .seconds = 60)
{
    const size_t count = 40000, ranks = (size_t)job.size;
    size_t sizes[TEST_MAX_RANKS];
    buffer_t host = buffer_new(MEMORY_PINNED, count * sizeof(int64_t));
    buffer_t device = buffer_new(MEMORY_DEVICE, host.bytes);
    buffer_t gathered = buffer_new(MEMORY_DEVICE, ranks * sizeof(int64_t));
    int64_t *data = numbers_of(device), two = 2, factor = 1;
    ferry_reduction_t doubled = FERRY_SUM;
    OK(ferry_reduction_create_premul_sum(&two, FERRY_INT64, FERRY_SCALAR_NOW, &doubled));
    for (size_t i = 0; i < count; i++)
        numbers_of(host)[i] = (int64_t)i;
    for (size_t rank = 0; rank < ranks; rank++)
        sizes[rank] = sizeof(int64_t);
    OK(ferry_copy(data, host.data, host.bytes, job.stream));

    record_begin();
    OK(ferry_barrier(job.comm, job.stream));
    OK(ferry_all_reduce(job.comm, data, data, 8, FERRY_INT64, FERRY_SUM, job.stream));
    OK(ferry_all_reduce(job.comm, data + 8, data + 8, count - 8, FERRY_INT64, FERRY_SUM,
                        job.stream));
    OK(ferry_all_reduce(job.comm, data, data, count, FERRY_INT64, doubled, job.stream));
    OK(ferry_all_gather_v(job.comm, data + 1, sizeof *data, gathered.data, sizes, NULL,
                          job.stream));
    recording_t *steps = record_end();
    OK(ferry_reduction_destroy(doubled));
    for (int round = 0; round < 4; round++) {
        replay(steps);
        OK(ferry_all_reduce(job.comm, data, data, count - 1, FERRY_INT64, FERRY_MAX, job.stream));
        factor *= 2 * job.size * job.size;
    }

    OK(ferry_copy(host.data, data, host.bytes, job.stream));
    stream_sync(job.stream);
    OK(ferry_comm_status(job.comm));
    for (size_t i = 0; i < count; i++)
        EQUAL(numbers_of(host)[i], factor * (int64_t)i);
    OK(ferry_copy(host.data, gathered.data, gathered.bytes, job.stream));
    recording_destroy(steps);
    for (size_t rank = 0; rank < ranks; rank++)
        EQUAL(numbers_of(host)[rank], factor);
}

TEST(a_replay_that_disagrees_fails_and_later_ones_pass, .ranks = {2})
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 4 * KIB);
    record_begin();
    OK(ferry_all_reduce(job.comm, buffer.data, buffer.data, 100, FERRY_INT32,
                        job.rank ? FERRY_MIN : FERRY_MAX, job.stream));
    recording_t *step = record_end();
    replay(step);
    stream_sync(job.stream);
    ferry_status_t status = ferry_comm_status(job.comm);
    CHECK(status != FERRY_OK);
    CHECK(!test_on_all_ranks(!strstr(ferry_last_error(), "the ranks disagree")));
    test_comm_destroy();
    replay(step);
    recording_destroy(step);
}

TEST(a_capture_is_refused_where_the_host_waits, .ranks = {2}, .env = "FERRY_HOST_WAITS=on")
{
    site_t site = site_of(MEMORY_DEVICE, job.stream, 4 * KIB);
    record_begin();
    STATUS(ferry_broadcast(job.comm, site.arena.data, 8, 0, job.stream), FERRY_ERR_UNSUPPORTED);
    ERROR_SAYS("FERRY_HOST_WAITS");
    recording_destroy(record_end());
    trial(&site, (call_t){ALL_REDUCE, 10, FERRY_FLOAT32, FERRY_SUM, 0}, 0);
}
