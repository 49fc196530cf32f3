#include "comm/porter.h"

#include "base/log.h"
#include "comm/comm.h"
#include "comm/trail.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    USUAL_COUNT = 4,
    CORES_FOR_EACH = 2,
    LEAST_DESCRIPTORS = 1024,
    CLOSING_POLLS = 1000
};

void fy_porter_call(fy_porter_t *porter)
{
    porter->called = true;
    if (porter->asleep)
        eventfd_write(porter->doorbell, 1);
    porter->asleep = false;
}

void fy_porter_unlock(fy_engine_t *engine)
{
    fy_progress_settle(engine);
    fy_progress_hand_over(engine);
    fy_unlock(engine);
}

/* Returns false when it is time to stop. */
static bool answer_call(fy_porter_t *porter)
{
    fy_lock(porter->engine);
    porter->called = false;
    for (fy_list_t *node; !porter->stop && (node = fy_list_pop(&porter->due));)
        fy_trail_serve(FY_OWNER(node, fy_trail_t, due_node));
    bool goes_on = !porter->stop;
    fy_porter_unlock(porter->engine);
    return goes_on;
}

/* Arming fails for as long as sends are queued for a peer that has stopped. */
static void sleep_until_event(fy_porter_t *porter, int64_t idle)
{
    int descriptor = fy_worker_arm(porter->worker);
    struct pollfd sources[] = {{porter->doorbell, POLLIN, 0}, {descriptor, POLLIN, 0}};
    struct timespec limit = fy_timespec(descriptor < 0 ? fy_backoff(idle) : FY_SECOND);
    eventfd_t rings;
    fy_lock(porter->engine);
    bool sleeps = porter->asleep = !porter->called;
    fy_unlock(porter->engine);
    if (sleeps && ppoll(sources, FY_COUNT(sources), &limit, NULL) > 0 && sources[0].revents)
        eventfd_read(porter->doorbell, &rings);
    fy_lock(porter->engine);
    porter->asleep = false;
    fy_unlock(porter->engine);
}

static void *run_thread(void *argument)
{
    fy_porter_t *porter = argument;
    const fy_settings_t *settings = &porter->engine->settings;
    fy_thread_tune(settings->affinity == FY_AFFINITY_WIDE);
    for (int64_t last_event = 0;;) {
        bool called = porter->called;
        if (called && !answer_call(porter))
            return NULL;
        bool events = fy_worker_progress(porter->worker) || called;
        int64_t now = fy_now();
        if (events)
            last_event = now;
        else if (last_event && now - last_event < settings->spin)
            fy_relax(now, now - last_event);
        else
            sleep_until_event(porter, now - last_event);
    }
}

static ferry_status_t start(fy_porter_t *porter, fy_engine_t *engine, const char *net_devices)
{
    fy_worker_options_t options = {
        .net_devices = net_devices,
        .tcp_only = true,
        .on_arrival = fy_trail_receive,
        .context = engine,
    };
    porter->engine = engine;
    fy_list_init(&porter->due);
    ferry_status_t status = fy_worker_create(&options, &porter->worker);
    if (status != FERRY_OK)
        return status;
    porter->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    status = porter->doorbell < 0
                 ? fy_fail_errno(FERRY_ERR_NOMEM, errno, "cannot make an eventfd")
                 : fy_thread_start(&porter->thread, "ferry-porter", run_thread, porter);
    if (status == FERRY_OK)
        return status;
    if (porter->doorbell >= 0)
        close(porter->doorbell);
    fy_worker_destroy(porter->worker);
    return status;
}

/* Without cores to spare they slow a transfer down, and so does a single one. */
static unsigned count_wanted(const fy_engine_t *engine, unsigned neighbours)
{
    struct rlimit descriptors;
    if (engine->settings.tcp_threads >= 0)
        return (unsigned)engine->settings.tcp_threads;
    if (fy_ucx_aborts_in_wireup() || getrlimit(RLIMIT_NOFILE, &descriptors) ||
        descriptors.rlim_cur < LEAST_DESCRIPTORS)
        return 0;
    unsigned count = engine->progress.cores / (neighbours + 1) / CORES_FOR_EACH;
    return count > 1 ? FY_MIN(count, USUAL_COUNT) : 0;
}

void fy_porters_start(fy_engine_t *engine, const char *net_devices)
{
    fy_porters_t *porters = &engine->porters;
    unsigned neighbours = 0;
    bool strangers = false;
    for (int peer = 0; peer < engine->size; peer++) {
        const fy_relation_t *relation = &engine->links[peer].relation;
        neighbours += peer != engine->rank && relation->same_host;
        strangers |= !relation->same_zone;
    }
    unsigned wanted = engine->size > 1 ? count_wanted(engine, neighbours) : 0;
    if (!wanted || !fy_worker_relies_on_tcp(engine->worker, strangers))
        return;
    unsigned count = 0;
    while (count < wanted && start(&porters->each[count], engine, net_devices) == FERRY_OK)
        count++;
    if (count < wanted)
        fy_warn_once("only %u of %u threads for TCP could start (FERRY_TCP_THREADS): %s", count,
                     wanted, ferry_last_error());
    fy_lock(engine);
    porters->count = porters->running = count;
    fy_unlock(engine);
}

void fy_porters_stop(fy_engine_t *engine)
{
    fy_porters_t *porters = &engine->porters;
    fy_lock(engine);
    unsigned running = porters->running;
    porters->running = 0;
    for (unsigned i = 0; i < running; i++) {
        porters->each[i].stop = true;
        fy_porter_call(&porters->each[i]);
    }
    fy_unlock(engine);
    for (unsigned i = 0; i < running; i++)
        pthread_join(porters->each[i].thread, NULL);
}

void fy_porters_free(fy_engine_t *engine)
{
    fy_porters_t *porters = &engine->porters;
    unsigned count = porters->count;
    fy_lock(engine);
    porters->count = 0;
    for (int peer = 0; count && peer < engine->size; peer++)
        fy_trails_close(&engine->links[peer], true);
    for (unsigned i = 0; i < count; i++) {
        for (fy_list_t *node; (node = fy_list_pop(&porters->each[i].due));)
            fy_trail_serve(FY_OWNER(node, fy_trail_t, due_node));
    }
    fy_unlock(engine);
    for (unsigned i = 0; i < count; i++) {
        /* Closing completes what was in flight, some of it only in the calls that follow. */
        for (int polls = 0; polls < CLOSING_POLLS && fy_worker_progress(porters->each[i].worker);)
            polls++;
        fy_worker_destroy(porters->each[i].worker);
        close(porters->each[i].doorbell);
    }
    for (int peer = 0; count && peer < engine->size; peer++)
        fy_trails_free(&engine->links[peer]);
}
