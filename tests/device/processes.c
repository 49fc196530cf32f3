/* Events and pooled blocks between processes. */
#include "support.h"

#include <signal.h>

#define PAIR .ranks = {2}, .flags = TEST_NO_COMM

/* Rank 0 gets the event itself, and rank 1 its import. */
static ferry_event_t share_event(void)
{
    ferry_event_t event = {0};
    ferry_event_handle_t mine = {{0}}, all[2];
    if (job.rank == 0) {
        event = event_new(job.device, FERRY_EVENT_INTERPROCESS);
        OK(ferry_event_export(event, &mine));
    }
    test_allgather(&mine, all, sizeof mine);
    if (job.rank == 1) {
        OK(ferry_event_import(&all[0], &event));
        OK(ferry_event_wait(event, 0));
    }
    test_barrier();
    return event;
}

/* Rank 1's stream waits for what rank 0 has just recorded. */
static void wait_across(ferry_event_t event)
{
    test_barrier();
    if (job.rank == 1) {
        STATUS(ferry_event_wait(event, 0), FERRY_PENDING);
        OK(ferry_stream_wait_event(job.stream, event));
        CHECK(is_held(job.stream));
    }
    test_barrier();
}

TEST(another_process_waits_for_an_event, PAIR)
{
    ferry_event_t event = share_event(), park = {0};
    for (int round = 0; round < 3; round++) {
        if (job.rank == 0) {
            park = stream_park(job.stream);
            OK(ferry_event_record(event, job.stream));
        }
        wait_across(event);
        if (job.rank == 0 && round == 2)
            OK(ferry_event_destroy(event));
        if (job.rank == 0)
            stream_unpark(park);
        OK(ferry_stream_synchronize(job.stream));
        test_barrier();
    }
    if (job.rank == 1) {
        OK(ferry_event_wait(event, 0));
        REFUSED(ferry_event_record(event, job.stream), "imported");
        OK(ferry_event_destroy(event));
    }
    await_no_poller_threads();
}

TEST(a_failure_reaches_another_process, PAIR)
{
    ferry_event_t event = share_event();
    if (job.rank == 0)
        OK(ferry_event_record(event, NO_STREAM));
    wait_across(event);
    if (job.rank == 0)
        OK(ferry_event_finish(event, FERRY_ERR_SIZE));
    else
        STATUS(ferry_stream_synchronize(job.stream), FERRY_ERR_SIZE);
    STATUS(ferry_event_wait(event, 0), FERRY_ERR_SIZE);
    OK(ferry_event_destroy(event));
}

TEST(an_event_of_another_process_needs_the_flag, PAIR)
{
    ferry_event_t mine = event_new(job.device, 0), all[2];
    test_allgather(&mine, all, sizeof mine);
    REFUSED(ferry_stream_wait_event(job.stream, all[job.next]), "FERRY_EVENT_INTERPROCESS");
    OK(ferry_event_destroy(mine));
}

TEST(the_handle_of_a_destroyed_event_is_refused, ALONE)
{
    ferry_event_handle_t handle;
    ferry_event_t event = event_new(cpu, FERRY_EVENT_INTERPROCESS);
    OK(ferry_event_export(event, &handle));
    OK(ferry_event_destroy(event));
    REFUSED(ferry_event_import(&handle, &event), "destroyed");
}

TEST(pooled_blocks_take_the_ipc_route, .ranks = {2})
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 100 * KIB);
    ferry_message_t got = {0};
    void *block = NULL;
    fill(buffer, payload(job.rank, 0), job.stream);
    OK(ferry_alloc_async(FERRY_MEMORY_DEVICE, buffer.bytes, job.stream, &block));
    OK(ferry_copy(block, buffer.data, buffer.bytes, job.stream));
    if (job.rank == 0) {
        OK(ferry_send(job.comm, block, buffer.bytes, 1, 0, job.stream));
    } else {
        OK(ferry_recv(job.comm, block, buffer.bytes, 0, 0, job.stream, &got));
        EQUAL(got.route, FERRY_ROUTE_IPC);
    }
    OK(ferry_copy(buffer.data, block, buffer.bytes, job.stream));
    OK(ferry_free_async(block, job.stream));
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
}

TEST(the_death_of_the_creator_releases_the_waiters, PAIR)
{
    ferry_event_t event = share_event();
    if (job.rank == 0)
        OK(ferry_event_record(event, NO_STREAM));
    wait_across(event);
    if (job.rank == 0)
        test_linger();
    test_kill(0, SIGKILL);
    STATUS(ferry_stream_synchronize(job.stream), FERRY_ERR_PEER);
    ERROR_SAYS("died");
    STATUS(ferry_event_wait(event, 0), FERRY_ERR_PEER);
    OK(ferry_event_destroy(event));
}
