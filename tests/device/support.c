#include "support.h"

#include "process.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>

const ferry_device_t cpu = {FERRY_DEVICE_CPU, 0};

ferry_event_t event_new(ferry_device_t device, unsigned flags)
{
    ferry_event_t event = {0};
    OK(ferry_event_create(device, flags, &event));
    return event;
}

ferry_event_t stream_park(ferry_stream_t stream)
{
    ferry_event_t park = event_new(cpu, 0);
    OK(ferry_event_record(park, NO_STREAM));
    OK(ferry_stream_wait_event(stream, park));
    return park;
}

void stream_unpark(ferry_event_t park)
{
    OK(ferry_event_finish(park, FERRY_OK));
    OK(ferry_event_destroy(park));
}

bool is_held(ferry_stream_t stream)
{
    ferry_event_t event = event_new(stream.kind == FERRY_STREAM_CPU ? cpu : job.device, 0);
    OK(ferry_event_record(event, stream));
    ferry_status_t status = ferry_event_wait(event, 20);
    OK(ferry_event_destroy(event));
    return status == FERRY_PENDING;
}

void await_threads(int count)
{
    int64_t deadline = test_now_ms() + job.patience_ms;
    while (process_threads() > count && test_now_ms() < deadline)
        test_sleep_ms(2);
    AT_MOST(process_threads(), count);
}

static bool has_poller_threads(void)
{
    glob_t threads;
    bool found = false;
    EQUAL(glob("/proc/self/task/*/comm", 0, NULL, &threads), 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char name[32];
        FILE *file = fopen(threads.gl_pathv[i], "re");
        if (!file)
            continue;
        found |= fgets(name, sizeof name, file) && strcmp(name, "ferry-poller\n") == 0;
        fclose(file);
    }
    globfree(&threads);
    return found;
}

void await_no_poller_threads(void)
{
    int64_t deadline = test_now_ms() + job.patience_ms;
    while (has_poller_threads()) {
        CHECK(test_now_ms() < deadline);
        test_sleep_ms(2);
    }
}

void count_task(void *counter)
{
    __atomic_fetch_add((int *)counter, 1, __ATOMIC_SEQ_CST);
}

int counted(const int *counter)
{
    return __atomic_load_n(counter, __ATOMIC_SEQ_CST);
}
