/* Events within one process. */
#include "support.h"

#include "base/thread.h"
#include "device/reclaim.h"

#include <string.h>

static const char *const flag_names[] = {"plain", "blocking", "interprocess", NULL};
static const unsigned flag_values[] = {0, FERRY_EVENT_BLOCKING, FERRY_EVENT_INTERPROCESS};

TEST(an_event_follows_its_stream_and_can_be_reused, ALONE, .variants = flag_names)
{
    ferry_event_t event = event_new(job.device, flag_values[job.variant]);
    OK(ferry_event_wait(event, 0));
    OK(ferry_stream_wait_event(job.stream, event));
    for (int round = 0; round < 3; round++) {
        ferry_event_t park = stream_park(job.stream);
        OK(ferry_event_record(event, job.stream));
        STATUS(ferry_event_wait(event, 0), FERRY_PENDING);
        STATUS(ferry_event_wait(event, 5), FERRY_PENDING);
        stream_unpark(park);
        OK(ferry_event_wait(event, job.patience_ms));
        OK(ferry_event_wait(event, 0));
    }
    OK(ferry_event_destroy(event));
}

static const char *const pairings[] = {"device_for_device", "cpu_for_device", "device_for_cpu",
                                       NULL};

TEST(any_stream_waits_for_any_event_as_it_was_then, ALONE, .variants = pairings)
{
    int calls = 0;
    ferry_device_t source = job.variant == 2 ? cpu : job.device;
    ferry_stream_t first = {0}, second = {0};
    OK(ferry_stream_create(source, &first));
    OK(ferry_stream_create(job.variant == 1 ? cpu : job.device, &second));
    ferry_event_t event = event_new(source, 0), park = stream_park(first);
    OK(ferry_event_record(event, first));
    OK(ferry_stream_wait_event(second, event));
    OK(ferry_stream_call(second, count_task, &calls));

    OK(ferry_event_record(event, NO_STREAM));
    OK(ferry_event_finish(event, FERRY_OK));
    OK(ferry_event_destroy(event));
    CHECK(is_held(second));
    EQUAL(counted(&calls), 0);
    stream_unpark(park);
    OK(ferry_stream_synchronize(second));
    EQUAL(counted(&calls), 1);
    EQUAL(fy_parks, 0);
    OK(ferry_stream_destroy(second));
    OK(ferry_stream_destroy(first));
}

TEST(timing_events_measure_the_work_between_them, ALONE)
{
    ferry_event_t start = event_new(job.device, FERRY_EVENT_TIMING);
    ferry_event_t end = event_new(job.device, FERRY_EVENT_TIMING), plain = event_new(job.device, 0);
    double ms = -1;
    int64_t began = test_now_ms();
    OK(ferry_event_record(start, job.stream));
    REFUSED(ferry_event_elapsed(start, end, &ms), "end was not recorded");
    REFUSED(ferry_event_elapsed(plain, start, &ms), "FERRY_EVENT_TIMING");
    OK(ferry_event_wait(start, job.patience_ms));
    ferry_event_t park = stream_park(job.stream);
    OK(ferry_event_record(end, job.stream));
    STATUS(ferry_event_elapsed(start, end, &ms), FERRY_PENDING);
    test_sleep_ms(30);
    stream_unpark(park);
    OK(ferry_event_wait(end, job.patience_ms));
    OK(ferry_event_elapsed(start, end, &ms));
    AT_MOST(28, ms);
    AT_MOST(ms, test_now_ms() - began + 2);
    OK(ferry_event_destroy(plain));
    OK(ferry_event_destroy(end));
    OK(ferry_event_destroy(start));
}

static const char *const endings[] = {"failed", "destroyed", NULL};

TEST(a_failure_releases_and_reaches_the_waiters, ALONE, .variants = endings)
{
    ferry_status_t expected = job.variant ? FERRY_ERR_CANCELED : FERRY_ERR_PEER;
    ferry_event_t event = event_new(job.device, 0);
    OK(ferry_event_record(event, NO_STREAM));
    OK(ferry_stream_wait_event(job.stream, event));
    EQUAL(fy_parks, 1);
    CHECK(is_held(job.stream));
    OK(job.variant ? ferry_event_destroy(event) : ferry_event_finish(event, expected));
    STATUS(ferry_stream_synchronize(job.stream), expected);
    ERROR_SAYS("waited for an event that failed");
    OK(ferry_stream_synchronize(job.stream));
    EQUAL(fy_parks, 0);
    if (job.variant)
        return;
    STATUS(ferry_event_wait(event, 0), expected);
    STATUS(ferry_stream_wait_event(job.stream, event), expected);
    OK(ferry_event_record(event, job.stream));
    OK(ferry_event_wait(event, job.patience_ms));
    OK(ferry_event_destroy(event));
}

static void finish_task(void *event)
{
    test_sleep_ms(10);
    ferry_event_finish(*(ferry_event_t *)event, FERRY_ERR_SIZE);
}

TEST(a_task_can_wake_a_waiting_host, ALONE)
{
    ferry_event_t event = event_new(job.device, FERRY_EVENT_BLOCKING);
    OK(ferry_event_record(event, NO_STREAM));
    OK(ferry_stream_call(job.stream, finish_task, &event));
    STATUS(ferry_event_wait(event, FERRY_FOREVER), FERRY_ERR_SIZE);
    stream_sync(job.stream);
    OK(ferry_event_destroy(event));
}

/* Such as that of an access to a window, which a program passes on. */
TEST(any_error_can_end_an_event_or_fail_a_device, ALONE)
{
    ferry_event_t event = event_new(job.device, 0);
    ferry_status_t error = FERRY_ERR_INVALID;
    for (; strcmp(ferry_status_string(error), "unknown status") != 0; error++) {
        OK(ferry_event_record(event, NO_STREAM));
        OK(ferry_event_finish(event, error));
        STATUS(ferry_event_wait(event, 0), error);
        OK(ferry_device_fail(job.device, error, NULL));
        STATUS(ferry_stream_synchronize(job.stream), error);
    }
    CHECK(error > FERRY_ERR_ACCESS);
    REFUSED(ferry_event_finish(event, error), "status");
    REFUSED(ferry_device_fail(job.device, error, NULL), "status");
    OK(ferry_event_destroy(event));
}

TEST(misuse_is_named, ALONE)
{
    ferry_event_t event = event_new(job.device, 0), unmade;
    ferry_event_handle_t handle = {{0}};
    REFUSED(ferry_event_create(job.device, 8, &unmade), "flags");
    REFUSED(ferry_event_finish(event, FERRY_OK), "ferry_no_stream");
    REFUSED(ferry_event_wait(event, -2), "timeout_ms");
    REFUSED(ferry_event_export(event, &handle), "FERRY_EVENT_INTERPROCESS");
    REFUSED(ferry_event_import(&handle, &unmade), "ferry_event_export");
    OK(ferry_event_record(event, NO_STREAM));
    REFUSED(ferry_event_record(event, job.stream), "ferry_event_finish");
    REFUSED(ferry_event_finish(event, FERRY_PENDING), "status");
    OK(ferry_event_finish(event, FERRY_OK));
    REFUSED(ferry_event_finish(event, FERRY_OK), "finished already");
    OK(ferry_event_destroy(event));
    REFUSED(ferry_event_destroy(event), "destroyed");
    REFUSED(ferry_event_wait(event, 0), "destroyed");
    REFUSED(ferry_stream_wait_event(job.stream, (ferry_event_t){0}), "never created");
    OK(ferry_event_destroy((ferry_event_t){0}));
}

TEST(an_interprocess_event_has_a_limit_of_pending_records, ALONE_AND(TEST_CPU))
{
    ferry_event_t event = event_new(job.device, FERRY_EVENT_INTERPROCESS);
    for (int lap = 0; lap < 2; lap++) {
        ferry_event_t park = stream_park(job.stream);
        for (int i = 0; i < 256; i++)
            OK(ferry_event_record(event, job.stream));
        STATUS(ferry_event_record(event, job.stream), FERRY_ERR_NOMEM);
        ERROR_SAYS("256");
        stream_unpark(park);
        OK(ferry_event_wait(event, job.patience_ms));
    }
    OK(ferry_event_destroy(event));
}

static atomic_bool free_began, free_ended;

static void slow_free(fy_deferred_free_t *deferred)
{
    (void)deferred;
    free_began = true;
    test_sleep_ms(100);
    free_ended = true;
}

/* A free that met the park would hold CUDA, and with it the thread that is to finish the event. */
TEST(a_park_does_not_overtake_a_free_that_has_begun, ALONE)
{
    static fy_deferred_free_t deferred = {.run = slow_free};
    fy_reclaim_add(&deferred);
    while (!free_began)
        test_sleep_us(100);
    ferry_event_t park = stream_park(job.stream);
    CHECK(free_ended);
    stream_unpark(park);
    OK(ferry_stream_synchronize(job.stream));
}

static atomic_bool exit_began, exit_may_end, exit_ended;
static pthread_key_t exit_key;

static void exit_slowly(void *unused)
{
    (void)unused;
    exit_began = true;
    for (int64_t end = test_now_ms() + 2000; !exit_may_end && test_now_ms() < end;)
        test_sleep_us(100);
    exit_ended = true;
}

static void leave_a_destructor(fy_deferred_free_t *deferred)
{
    pthread_setspecific(exit_key, deferred);
}

static void do_nothing(fy_deferred_free_t *deferred)
{
    (void)deferred;
}

/* The progress thread defers frees, and a driver's destructor may wait for what a park holds. */
TEST(deferring_a_free_does_not_wait_for_a_thread_to_exit, ALONE)
{
    static fy_deferred_free_t first = {.run = leave_a_destructor}, second = {.run = do_nothing};
    EQUAL(pthread_key_create(&exit_key, exit_slowly), 0);
    fy_reclaim_add(&first);
    while (!exit_began)
        test_sleep_us(100);
    fy_reclaim_add(&second);
    CHECK(!exit_ended);
    exit_may_end = true;
    fy_reclaim_wait(FY_NEVER);
}
