/* Ferry leaves the process's cores, signals and environment as it found them. The harness checks
 * after every case that nothing was written to standard output. */
#include "pass.h"
#include "process.h"

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define IDLE_PERCENT 5

static int64_t idle_ms(void)
{
    return job.full ? 10000 : 1000;
}

TEST(idle_communicators_sleep, .ranks = {2}, .flags = TEST_SCALES | TEST_UNSANITIZED)
{
    ferry_comm_t *comms[8] = {test_comm_create()};
    for (int i = 1; i < COUNT(comms); i++)
        OK(ferry_comm_split(job.comm, 0, 0, &comms[i]));
    pass_some(0, 1);
    test_sleep_ms(50);
    int64_t used = process_cpu_ms();
    test_sleep_ms(idle_ms());
    AT_MOST(process_cpu_ms() - used, idle_ms() * IDLE_PERCENT / 100);
    for (int i = 0; i < COUNT(comms); i++)
        OK(ferry_comm_destroy(comms[i]));
}

/* Rank 1 waits on the host, and rank 2 on a stream. */
TEST(a_long_wait_sleeps, .ranks = {3}, .flags = TEST_SCALES | TEST_UNSANITIZED | TEST_ASYNC)
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 70000);
    pass_some(0, 1);
    pass_some(0, 2);
    fill(buffer, payload(job.rank, 0), job.stream);
    test_barrier();
    int64_t used = process_cpu_ms();
    if (job.rank == 2)
        OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, 0, job.stream));
    if (job.rank == 1)
        wait_ok(post_recv(buffer, 0, 0));
    else
        test_sleep_ms(idle_ms());
    AT_MOST(process_cpu_ms() - used, idle_ms() * IDLE_PERCENT / 100);
    for (int peer = 1; peer < 3 && job.rank == 0; peer++)
        wait_ok(post_send(buffer, peer, 0));
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
}

/* The gaps straddle the moment when a waiter stops polling. A lost wake-up would show as a pause
 * far longer than a busy machine causes. */
TEST(no_wake_up_is_lost, .ranks = {2}, .flags = TEST_SCALES, .env = "FERRY_SPIN=200us")
{
    uint64_t random = job.seed;
    pass_some(0, 1);
    for (int turn = 0; turn < (job.full ? 20000 : job.cuda ? 60 : 300); turn++) {
        memory_t kind = turn & 2 ? MEMORY_HOST : MEMORY_DEVICE;
        transfer_t t =
            receiving((form_t)(test_random(&random) % FORMS),
                      buffer_view(pass_buffer(kind, 9000), 0, turn & 4 ? 9000 : 8), job.next, 0);
        uint64_t gap_us = test_random(&random) % (turn % 16 ? 600 : 12000);
        t.sending = job.rank == turn % 2;
        test_note("turn %d, %s", turn, form_names[t.form]);
        int64_t start = test_now_ms();
        if (job.rank == (int)(test_random(&random) % 2))
            test_sleep_us((int64_t)gap_us);
        OK(transfer_run(&t));
        AT_MOST(test_now_ms() - start, 900 * job.slowdown);
    }
}

/* If pollers kept the core for whole time slices, this would run into its deadline. */
TEST(everything_may_share_one_core, .ranks = {2}, .flags = TEST_COLD | TEST_CPU,
     .env = "FERRY_AFFINITY=inherit", .seconds = 20)
{
    int cores[2], mine = sched_getcpu();
    cpu_set_t one;
    test_allgather(&mine, cores, sizeof mine);
    CPU_ZERO(&one);
    CPU_SET(cores[0], &one);
    EQUAL(sched_setaffinity(0, sizeof one, &one), 0);
    CHECK(test_open_device());
    job.comm = test_comm_create();
    for (int round = 0; round < 25; round++)
        pass_some(0, 1);
    cpu_set_t now;
    EQUAL(sched_getaffinity(0, sizeof now, &now), 0);
    CHECK(CPU_EQUAL(&one, &now));
}

static atomic_int signals_seen;

static void count_signal(int signal)
{
    (void)signal;
    atomic_fetch_add(&signals_seen, 1);
}

static void check_not_taken_by_a_library(int signal)
{
    struct sigaction action;
    Dl_info owner = {0};
    test_note("signal %d", signal);
    if (sigaction(signal, NULL, &action) != 0 || action.sa_handler == SIG_DFL ||
        action.sa_handler == SIG_IGN || !dladdr((void *)action.sa_handler, &owner))
        return;
    if (strstr(owner.dli_fname, "libuc") || strstr(owner.dli_fname, "libferry.so"))
        FAIL("%s has installed a handler", owner.dli_fname);
}

TEST(signal_handlers_stay_the_applications, .ranks = {2}, .flags = TEST_COLD | TEST_CPU)
{
    static const int own[] = {SIGINT, SIGPIPE, SIGFPE};
    for (int i = 0; i < COUNT(own); i++)
        EQUAL(sigaction(own[i], &(struct sigaction){.sa_handler = count_signal}, NULL), 0);
    CHECK(test_open_device());
    job.comm = test_comm_create();
    pass_some(0, 1);
    for (int signal = 1; signal < SIGRTMIN; signal++)
        check_not_taken_by_a_library(signal);
    OK(test_comm_destroy());
    for (int i = 0; i < COUNT(own); i++)
        EQUAL(raise(own[i]), 0);
    EQUAL(atomic_load(&signals_seen), COUNT(own));
}

static const char *const fatal_signals[] = {"hangup", "terminate", NULL};

TEST(a_waiting_rank_dies_of_a_fatal_signal, .ranks = {2}, .variants = fatal_signals,
     .flags = TEST_CPU)
{
    test_barrier();
    if (job.rank == 0) {
        test_sleep_ms(20);
        test_kill(1, job.variant == 0 ? SIGHUP : SIGTERM);
    }
    STATUS(ferry_recv(job.comm, NULL, 0, job.next, 0, NO_STREAM, NULL), FERRY_ERR_PEER);
    EQUAL(job.rank, 0);
}

TEST(a_fast_timer_signal_causes_no_errors, .ranks = {2}, .flags = TEST_COLD | TEST_CPU)
{
    const struct itimerval kilohertz = {{0, 1000}, {0, 1000}}, off = {{0, 0}, {0, 0}};
    EQUAL(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL), 0);
    EQUAL(setitimer(ITIMER_REAL, &kilohertz, NULL), 0);
    CHECK(test_open_device());
    job.comm = test_comm_create();
    for (int round = 0; round < 5; round++)
        pass_some(0, 1);
    int64_t start = test_now_ms();
    STATUS(ferry_probe(job.comm, job.next, 0, 60, NULL), FERRY_PENDING);
    CHECK(test_now_ms() - start >= 59);
    test_barrier();
    OK(test_comm_destroy());
    EQUAL(setitimer(ITIMER_REAL, &off, NULL), 0);
    CHECK(atomic_load(&signals_seen) > 0);
}

/* The environment and UCX's default configuration, which is what an MPI library would get. */
static char *describe_surroundings(void)
{
    char *text = NULL;
    size_t length = 0;
    ucp_config_t *config = NULL;
    FILE *stream = open_memstream(&text, &length);
    CHECK(stream);
    for (char **entry = environ; *entry; entry++)
        fprintf(stream, "%s\n", *entry);
    EQUAL(ucp_config_read(NULL, NULL, &config), UCS_OK);
    ucp_config_print(config, stream, "UCP", UCS_CONFIG_PRINT_CONFIG);
    ucp_config_release(config);
    fclose(stream);
    return text;
}

TEST(another_user_of_ucx_sees_no_change, .ranks = {2},
     .flags = TEST_FRESH | TEST_NO_COMM | TEST_CPU)
{
    const ucp_params_t tagged = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG};
    ucp_context_h context = NULL;
    char *before = describe_surroundings();
    EQUAL(ucp_init(&tagged, NULL, &context), UCS_OK);
    job.comm = test_comm_create();
    pass_some(0, 1);
    ucp_cleanup(context);
    pass_some(0, 1);
    char *after = describe_surroundings();
    EQUAL(strcmp(before, after), 0);
    free(after);
    free(before);
}

/* As a data loader does. */
TEST(a_forked_child_disturbs_nothing, .ranks = {2}, .flags = TEST_CPU | TEST_UNSANITIZED)
{
    int status = -1;
    pass_some(0, 1);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        test_sleep_ms(30);
        _exit(0);
    }
    pass_some(0, 1);
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(status, 0);
    pass_some(0, 1);
    OK(ferry_peer_status(job.comm, job.next));
}
