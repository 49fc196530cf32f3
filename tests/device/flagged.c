/* A GPU finishes an event by raising a flag that wakes nobody, and after a fault never does. These
 * cases run that code without a GPU, on a CPU stream that is presented as one of a GPU's. */
#include "support.h"

#include "base/clock.h"
#include "device/reclaim.h"
#include "runtime/backends.h"
#include "runtime/event_record.h"

static ferry_status_t find_a_fault(fy_device_t *device)
{
    (void)device;
    return FERRY_ERR_DEVICE;
}

static fy_stream_t pretend_gpu_stream(bool faulty)
{
    static fy_device_ops_t ops[2];
    static fy_device_t gpus[2];
    if (!gpus[faulty].ops) {
        ops[faulty] = *fy_device_cpu()->ops;
        ops[faulty].probe = faulty ? find_a_fault : NULL;
        fy_device_init(&gpus[faulty], &ops[faulty], (ferry_device_t){FERRY_DEVICE_CUDA, 0});
    }
    gpus[faulty].lost = false;
    return (fy_stream_t){.device = &gpus[faulty], .handle = job.stream.handle};
}

static const char *const outcomes[] = {"finishes", "faults", NULL};

TEST(a_cpu_stream_waits_for_a_gpu_that, ALONE_AND(TEST_CPU | TEST_OWN_QUEUES), .variants = outcomes)
{
    ferry_status_t expected = job.variant ? FERRY_ERR_DEVICE : FERRY_OK;
    fy_stream_t gpu = pretend_gpu_stream(job.variant), waiter;
    fy_event_record_t *record = NULL;
    OK(fy_stream_resolve(job.other_stream, NULL, &waiter));
    flag_t hold = stream_hold(job.stream);
    OK(fy_event_record_create(&gpu, NULL, &record));
    OK(fy_event_record_await(record, &waiter));
    CHECK(is_held(job.other_stream));
    if (!job.variant)
        stream_release(hold);
    STATUS(ferry_stream_synchronize(job.other_stream), expected);
    STATUS(fy_event_record_wait(record, NULL, false, 0), expected);
    fy_event_record_abandon(record);
    EQUAL(fy_parks, 0);
    await_no_poller_threads();
    stream_release(hold);
}

TEST(the_host_waits_for_a_gpu_that, ALONE_AND(TEST_CPU), .variants = outcomes)
{
    fy_stream_t gpu = pretend_gpu_stream(job.variant);
    fy_event_record_t *record = NULL;
    flag_t hold = stream_hold(job.stream);
    OK(fy_event_record_create(&gpu, NULL, &record));
    STATUS(fy_event_record_wait(record, NULL, true, FY_MS), FERRY_PENDING);
    if (!job.variant)
        stream_release(hold);
    STATUS(fy_event_record_wait(record, NULL, true, FY_NEVER),
           job.variant ? FERRY_ERR_DEVICE : FERRY_OK);
    fy_event_record_abandon(record);
    stream_release(hold);
}

TEST(shared_memory_outlives_its_event_until_the_gpu_has_written, ALONE_AND(TEST_CPU))
{
    fy_stream_t gpu = pretend_gpu_stream(false);
    fy_event_page_t *page = NULL;
    fy_event_record_t *record = NULL;
    ferry_event_handle_t handle;
    ferry_event_t imported;
    flag_t hold = stream_hold(job.stream);
    OK(fy_event_page_create(gpu.device, &page));
    OK(fy_event_record_create(&gpu, page, &record));
    fy_event_page_export(page, &handle);
    fy_event_record_abandon(record);
    fy_event_page_release(page);

    OK(ferry_event_import(&handle, &imported));
    STATUS(ferry_event_wait(imported, 5), FERRY_PENDING);
    stream_release(hold);
    OK(ferry_event_wait(imported, job.patience_ms));
    OK(ferry_event_destroy(imported));
    stream_sync(job.stream);
    await_no_poller_threads();
    REFUSED(ferry_event_import(&handle, &imported), "destroyed");
}
