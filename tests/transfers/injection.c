/* Each allocation and each UCX set-up call of a small job fails in turn, on rank 1. The job must
 * then do its work or report an error, and either way give back all that it took. */
#include "pass.h"
#include "process.h"
#include "wrappers.h"

#include <stdio.h>

#define MESSAGES 6
#define ATTEMPTS 3

typedef struct {
    buffer_t buffers[MESSAGES][2];
    bool received[MESSAGES];
    ferry_comm_t *comm, *part;
    ferry_stream_t stream;
    ferry_status_t status;
    char error[256];
} trial_t;

static trial_t trial;

/* A rank whose own start has failed cannot always tell the others. A launcher would end them. */
static int gather_unless_abandoned(void *context, const void *mine, void *all, size_t bytes)
{
    bool *abandoned = context;
    *abandoned = *abandoned || !test_on_all_ranks(true);
    if (!*abandoned)
        test_allgather(mine, all, bytes);
    return *abandoned;
}

static bool succeeds(ferry_status_t status)
{
    if (status != FERRY_OK && trial.status == FERRY_OK) {
        trial.status = status;
        snprintf(trial.error, sizeof trial.error, "%s", ferry_last_error());
    }
    return status == FERRY_OK;
}

static bool start(void)
{
    bool abandoned = false;
    ferry_config_t config = test_config();
    config.allgather = gather_unless_abandoned;
    config.allgather_context = &abandoned;
    bool started = succeeds(ferry_comm_create(&config, &trial.comm));
    if (!abandoned)
        test_on_all_ranks(false);
    return started;
}

/* Small and large, from and to device and host memory, waited for in three ways. */
static bool exchange(int i)
{
    buffer_t out = trial.buffers[i][0], in = trial.buffers[i][1];
    ferry_stream_t stream = i == 0 ? NO_STREAM : trial.stream;
    ferry_comm_t *comm = trial.part;
    trial.received[i] =
        succeeds(ferry_isend(comm, out.data, out.bytes, job.next, i, stream, NULL)) &&
        succeeds(i % 3 ? ferry_enqueue_recv(comm, in.data, in.bytes, job.next, i, stream)
                       : ferry_recv(comm, in.data, in.bytes, job.next, i, stream, NULL)) &&
        succeeds(ferry_flush(comm));
    return trial.received[i];
}

static void run_job(void)
{
    void *memory = NULL;
    bool going = start() && succeeds(ferry_comm_split(trial.comm, 0, 0, &trial.part)) &&
                 succeeds(ferry_stream_create(job.device, &trial.stream)) &&
                 succeeds(ferry_alloc(job.device, FERRY_MEMORY_DEVICE, 100, &memory));
    for (int i = 0; i < MESSAGES && going; i++)
        going = exchange(i);
    if (!going && trial.part)
        OK(ferry_comm_abort(trial.part));
    if (!going && trial.comm)
        OK(ferry_comm_abort(trial.comm));
    succeeds(ferry_comm_destroy(trial.part));
    succeeds(ferry_comm_destroy(trial.comm));
    OK(ferry_free(memory));
    if (trial.stream.handle)
        OK(ferry_stream_destroy(trial.stream));
}

/* Returns whether a call was made to fail. */
static bool run_trial(int failing_call)
{
    trial.comm = trial.part = NULL;
    trial.stream = NO_STREAM;
    trial.status = FERRY_OK;
    for (int i = 0; i < MESSAGES; i++) {
        trial.received[i] = false;
        poison(trial.buffers[i][1], NO_STREAM);
    }
    test_note("failing call %d", failing_call);
    inject_failure_after(job.rank == 1 ? failing_call : -1);
    run_job();
    const char *mine = injection_end();
    char names[2][64], name[64];
    snprintf(name, sizeof name, "%s", mine ? mine : "");
    test_allgather(name, names, sizeof name);

    test_note("failing call %d (%s): %.150s", failing_call, names[1], trial.error);
    for (int i = 0; i < MESSAGES; i++)
        if (trial.received[i])
            expect(trial.buffers[i][1], trial.buffers[i][1].bytes, payload(job.next, i), NO_STREAM);
    if (!names[1][0])
        OK(trial.status);
    CHECK(trial.status != FERRY_ERR_TIMEOUT && trial.status != FERRY_ERR_INVALID);
    CHECK(trial.status == FERRY_OK || trial.error[0]);
    return names[1][0];
}

static int everything_held(void)
{
    return resources_held() + process_descriptors() + process_threads();
}

static bool holds_at_most(int limit)
{
    for (int i = 0; i < 100 && everything_held() > limit; i++)
        test_sleep_ms(1);
    return test_on_all_ranks(everything_held() <= limit);
}

static const char *const routes[] = {"auto", "staged", NULL};

TEST(each_failure_is_reported_and_leaks_nothing, .ranks = {2}, .variants = routes,
     .flags = TEST_CPU | TEST_NO_COMM, .env = "FERRY_TIMEOUT=5s", .seconds = 90)
{
    static const size_t sizes[MESSAGES] = {8, 100000, 8, 3 * MIB, 100000, 100000};
    test_setenv("FERRY_ROUTE", routes[job.variant]);
    for (int i = 0; i < MESSAGES; i++) {
        for (int in = 0; in < 2; in++) {
            bool device = i == 2 || i == 3 || i == 4 + in;
            trial.buffers[i][in] = buffer_new(device ? MEMORY_DEVICE : MEMORY_HOST, sizes[i]);
        }
        fill(trial.buffers[i][0], payload(job.rank, i), NO_STREAM);
    }

    /* A cache that belongs to the process may grow once. A leak grows with every attempt. */
    int call = 0;
    run_trial(-1);
    for (bool failed = true; failed; call++) {
        bool clean = false;
        for (int attempt = 0; attempt < ATTEMPTS && !clean; attempt++) {
            int held = everything_held();
            failed = run_trial(call);
            clean = holds_at_most(held);
        }
        if (!clean) {
            resources_print_newest();
            FAIL("a rank leaks; this one has %d resources, %d descriptors and %d threads",
                 resources_held(), process_descriptors(), process_threads());
        }
    }
    CHECK(call > 20);
}
