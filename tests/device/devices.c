/* Attributes, picking, opening, user data and errors in the background. */
#include "process.h"
#include "support.h"

#include <sys/wait.h>
#include <unistd.h>

TEST(a_device_describes_itself, ALONE)
{
    ferry_device_info_t info;
    OK(ferry_device_info(job.device, &info));
    CHECK(info.name[0]);
    CHECK(info.multiprocessors > 0 && info.memory_bytes > 100 * MIB);
    CHECK(info.max_grid[0] > 0 && info.threads_per_multiprocessor >= info.threads_per_block);
    EQUAL(info.warp_size, job.cuda ? 32 : 1);
    EQUAL(info.major > 0, job.cuda);
    EQUAL(info.alignment, 256);
    REFUSED(ferry_device_info((ferry_device_t){job.device.kind, 99}, &info), "index 99");
    REFUSED(ferry_device_info(job.device, NULL), "info");
}

TEST(a_local_rank_picks_a_device, ALONE)
{
    int gpus = ferry_device_count(FERRY_DEVICE_CUDA);
    ferry_device_t picked;
    for (int rank = 0; rank < 10; rank++) {
        OK(ferry_device_pick(rank, &picked));
        EQUAL(picked.kind, gpus ? FERRY_DEVICE_CUDA : FERRY_DEVICE_CPU);
        EQUAL(picked.index, gpus ? rank % gpus : 0);
    }
    test_setenv("LOCAL_RANK", "5");
    OK(ferry_device_pick(FERRY_LAUNCHER_RANK, &picked));
    EQUAL(picked.index, gpus ? 5 % gpus : 0);
    test_setenv("LOCAL_RANK", "five");
    REFUSED(ferry_device_pick(FERRY_LAUNCHER_RANK, &picked), "LOCAL_RANK");
    REFUSED(ferry_device_pick(-2, &picked), "local_rank");
}

TEST(a_device_can_be_made_current, ALONE)
{
    OK(ferry_device_set_current(cpu));
    EQUAL(ferry_device_current().kind, FERRY_DEVICE_CPU);
    OK(ferry_device_set_current(job.device));
    EQUAL(ferry_device_current().kind, job.device.kind);
    EQUAL(ferry_device_current().index, job.device.index);
}

TEST(the_first_use_waits_for_an_open_device, .ranks = {1}, .flags = TEST_COLD)
{
    if (!ferry_device_count(job.device.kind)) {
        test_skip("there is no GPU");
        return;
    }
    int calls = 0;
    ferry_stream_t stream, again;
    REFUSED(ferry_stream_current(job.device, &stream), "not open");
    OK(ferry_device_open(job.device));
    OK(ferry_device_open(job.device));
    OK(ferry_stream_current(job.device, &stream));
    OK(ferry_device_close(job.device));
    OK(ferry_stream_current(job.device, &again));
    CHECK(stream.handle && again.handle == stream.handle);
    REFUSED(ferry_stream_destroy(stream), "default stream");
    OK(ferry_stream_call(stream, count_task, &calls));
    OK(ferry_device_close(job.device));
    EQUAL(counted(&calls), 1);
    REFUSED(ferry_device_close(job.device), "not open");
}

TEST(closing_leaves_no_thread, ALONE_AND(TEST_CPU))
{
    await_no_poller_threads();
    int before = process_threads();
    for (int i = 0; i < 10; i++) {
        OK(ferry_device_open(cpu));
        OK(ferry_device_close(cpu));
    }
    await_threads(before);
}

static int destroyed;

static void note_digit(void *digit)
{
    destroyed = destroyed * 10 + *(int *)digit;
}

TEST(user_data_lasts_until_the_last_close, ALONE)
{
    static int digits[] = {1, 2, 3, 4};
    static const char keys[3];
    REFUSED(ferry_device_set_data(job.device, keys, digits, note_digit), "not open");
    OK(ferry_device_open(job.device));
    for (int i = 0; i < 3; i++)
        OK(ferry_device_set_data(job.device, &keys[i], &digits[i], note_digit));
    OK(ferry_device_set_data(job.device, &keys[2], &digits[2], note_digit));
    EQUAL(destroyed, 0);
    OK(ferry_device_set_data(job.device, &keys[0], &digits[3], note_digit));
    OK(ferry_device_set_data(job.device, &keys[1], NULL, NULL));
    EQUAL(destroyed, 12);
    CHECK(ferry_device_data(job.device, &keys[0]) == &digits[3]);
    CHECK(!ferry_device_data(job.device, &keys[1]));
    OK(ferry_device_close(job.device));
    EQUAL(destroyed, 1243);
    CHECK(!ferry_device_data(job.device, &keys[0]));
}

static void fail_task(void *device)
{
    ferry_device_fail(*(ferry_device_t *)device, FERRY_ERR_SIZE, "index 7 is out of bounds");
}

TEST(the_next_call_reports_an_asynchronous_error_once, ALONE)
{
    void *memory = NULL, *refused = NULL;
    OK(ferry_stream_call(job.stream, fail_task, &job.device));
    STATUS(ferry_stream_synchronize(job.stream), FERRY_ERR_SIZE);
    ERROR_SAYS("index 7 is out of bounds");
    OK(ferry_alloc_async(FERRY_MEMORY_DEVICE, 8, job.stream, &memory));

    OK(ferry_device_fail(job.device, FERRY_ERR_DEVICE, "first"));
    OK(ferry_device_fail(job.device, FERRY_ERR_PEER, "second"));
    OK(ferry_free_async(memory, job.stream));
    STATUS(ferry_alloc(job.device, FERRY_MEMORY_DEVICE, 8, &refused), FERRY_ERR_DEVICE);
    ERROR_SAYS("first");
    CHECK(!refused);
    OK(ferry_stream_synchronize(job.stream));
    REFUSED(ferry_device_fail(job.device, FERRY_OK, ""), "not an error");
}

static bool child_is_without_gpus_and_events(ferry_event_t parents)
{
    ferry_device_t picked;
    return ferry_device_count(FERRY_DEVICE_CUDA) == 0 &&
           ferry_device_pick(1, &picked) == FERRY_OK && picked.kind == FERRY_DEVICE_CPU &&
           ferry_event_wait(parents, 0) == FERRY_ERR_INVALID;
}

TEST(a_forked_child_has_no_gpu, ALONE)
{
    int outcome = -1;
    ferry_event_t event = event_new(job.device, 0);
    CHECK(ferry_device_count(FERRY_DEVICE_CUDA) >= job.cuda);
    pid_t child = fork();
    if (child == 0)
        _exit(!child_is_without_gpus_and_events(event));
    EQUAL(waitpid(child, &outcome, 0), child);
    EQUAL(outcome, 0);
    OK(ferry_event_destroy(event));
}
