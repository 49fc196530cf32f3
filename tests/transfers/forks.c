/* A rank forks, as a data loader does, and the child calls Ferry. */
#include "pass.h"

#include <ferry/collectives.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TAG 5
#define CHILD_SECONDS 10

/* The harness belongs to the parent, so a child reports a failure's line as its exit status. */
#define CHILD_CHECK(condition) ((condition) ? (void)0 : _exit(__LINE__))
#define CHILD_OK(call) CHILD_CHECK((call) == FERRY_OK)
#define REFUSED(call) CHILD_CHECK((call) == FERRY_ERR_INVALID && strstr(ferry_last_error(), "fork"))

static void expect_success_of(pid_t child)
{
    int how = -1;
    CHECK(child > 0);
    EQUAL(waitpid(child, &how, 0), child);
    CHECK(WIFEXITED(how));
    int failed_line = WEXITSTATUS(how);
    EQUAL(failed_line, 0);
}

static void try_transfers(ferry_comm_t *comm, ferry_request_t request)
{
    char byte = 0;
    size_t index;
    ferry_claim_t claim = {1};
    ferry_op_t op = {sizeof op, FERRY_OP_SEND, .buffer = &byte, .bytes = 1, .peer = job.next};
    REFUSED(ferry_send(comm, &byte, 1, job.next, TAG, NO_STREAM));
    REFUSED(ferry_recv(comm, &byte, 1, job.next, TAG, NO_STREAM, NULL));
    REFUSED(ferry_isend(comm, &byte, 1, job.next, TAG, NO_STREAM, NULL));
    REFUSED(ferry_irecv(comm, &byte, 1, job.next, TAG, NO_STREAM, NULL));
    REFUSED(ferry_enqueue_send(comm, &byte, 1, job.next, TAG, job.stream));
    REFUSED(ferry_enqueue_recv(comm, &byte, 1, job.next, TAG, job.stream));
    REFUSED(ferry_post(comm, &op, 1, NO_STREAM, NULL));
    REFUSED(ferry_enqueue_batch(comm, &op, 1, job.stream));
    REFUSED(ferry_test(comm, request, NULL));
    REFUSED(ferry_wait(comm, request, FERRY_FOREVER, NULL));
    REFUSED(ferry_wait_all(comm, &request, 1, FERRY_FOREVER, NULL));
    REFUSED(ferry_wait_any(comm, &request, 1, FERRY_FOREVER, &index, NULL));
    REFUSED(ferry_enqueue_wait(comm, &request, 1, job.stream));
    REFUSED(ferry_enqueue_flush(comm, job.stream));
    REFUSED(ferry_flush(comm));
    REFUSED(ferry_cancel(comm, request));
    REFUSED(ferry_detach(comm, request));
    REFUSED(ferry_probe(comm, job.next, TAG, 0, NULL));
    REFUSED(ferry_claim(comm, job.next, TAG, 0, &claim, NULL));
    REFUSED(ferry_discard(comm, claim));
}

static void try_the_rest(ferry_comm_t *comm)
{
    int words[2] = {0};
    size_t sizes[2] = {0};
    ferry_comm_t *part;
    ferry_peer_info_t info = {.struct_size = sizeof info};
    REFUSED(ferry_barrier(comm, NO_STREAM));
    REFUSED(ferry_all_reduce(comm, words, words, 2, FERRY_INT32, FERRY_SUM, NO_STREAM));
    REFUSED(ferry_all_gather_v(comm, words, 0, words, sizes, NULL, NO_STREAM));
    REFUSED(ferry_all_to_all_v(comm, words, sizes, NULL, words, sizes, NULL, NO_STREAM));
    REFUSED(ferry_connect(comm, &job.next, 1));
    REFUSED(ferry_register(comm, words, sizeof words, &job.next, 1));
    REFUSED(ferry_peer_status(comm, job.next));
    REFUSED(ferry_peer_info(comm, job.next, &info));
    REFUSED(ferry_comm_status(comm));
    REFUSED(ferry_comm_split(comm, 0, 0, &part));
    REFUSED(ferry_comm_abort(comm));
    REFUSED(ferry_comm_destroy(comm));
    CHILD_CHECK(ferry_comm_dump(comm, NULL, 0) == 0);
    CHILD_CHECK(ferry_stream_synchronize(job.stream) == FERRY_ERR_INVALID);
}

static const char *const memories[] = {"host", "device", NULL};

TEST(a_child_is_refused_and_the_parents_transfer_goes_on, .ranks = {2}, .variants = memories,
     .flags = TEST_CPU | TEST_UNSANITIZED)
{
    buffer_t buffer = buffer_new(job.variant ? MEMORY_DEVICE : MEMORY_HOST, 32 * MIB);
    if (job.rank == 0)
        fill(buffer, payload(0, 0), NO_STREAM);
    else
        poison(buffer, NO_STREAM);
    test_barrier();
    ferry_request_t request = job.rank ? post_recv(buffer, 0, TAG) : post_send(buffer, 1, TAG);
    pid_t child = fork();
    if (child == 0) {
        try_transfers(job.comm, request);
        try_the_rest(job.comm);
        exit(0);
    }
    expect_success_of(child);
    wait_ok(request);
    if (job.rank == 1)
        expect(buffer, buffer.bytes, payload(0, 0), NO_STREAM);
    pass_some(0, 1);
}

static void send_to_self_on_a_stream(void)
{
    ferry_comm_t *comm = NULL;
    ferry_stream_t stream = {0};
    char *memory = NULL;
    setenv("FERRY_BOOTSTRAP", "none", 1);
    CHILD_OK(ferry_comm_create(NULL, &comm));
    CHILD_OK(ferry_stream_create(job.device, &stream));
    CHILD_OK(ferry_alloc_async(FERRY_MEMORY_DEVICE, 2 * MIB, stream, (void **)&memory));
    for (char round = 1; round < 20; round++) {
        memset(memory, round, MIB);
        CHILD_OK(ferry_isend(comm, memory, MIB, 0, TAG, stream, NULL));
        CHILD_OK(ferry_enqueue_recv(comm, memory + MIB, MIB, 0, TAG, stream));
        CHILD_OK(ferry_stream_synchronize(stream));
        CHILD_OK(ferry_flush(comm));
        CHILD_CHECK(memory[MIB] == round && memory[2 * MIB - 1] == round);
    }
    CHILD_OK(ferry_comm_destroy(comm));
}

/* The CPU device keeps its flags and pools in shared memory, which a child inherits. */
TEST(a_child_that_starts_afresh_takes_nothing_of_its_parents, .ranks = {2},
     .flags = TEST_CPU | TEST_UNSANITIZED | TEST_FRESH)
{
    char *pooled = NULL, *again = NULL;
    pass_some(0, 1);
    OK(ferry_alloc_async(FERRY_MEMORY_DEVICE, 2 * MIB, job.stream, (void **)&pooled));
    memset(pooled, 'P', 2 * MIB);
    OK(ferry_free_async(pooled, job.stream));
    stream_sync(job.stream);
    pid_t child = fork();
    if (child == 0) {
        send_to_self_on_a_stream();
        _exit(0);
    }
    OK(ferry_alloc_async(FERRY_MEMORY_DEVICE, 2 * MIB, job.stream, (void **)&again));
    CHECK(again == pooled);
    pass_some(0, 1);
    expect_success_of(child);
    EQUAL(again[0], 'P');
    pass_some(0, 1);
    OK(ferry_free_async(again, job.stream));
}

static atomic_bool log_is_blocked, log_may_go_on;

static void block_the_log(void *context, ferry_log_level_t level, const char *line)
{
    (void)context, (void)level, (void)line;
    log_is_blocked = true;
    while (!log_may_go_on)
        test_sleep_ms(1);
}

/* Each failure leaves a line for the log's thread: one is being written, and one is queued. */
TEST(a_child_gets_neither_the_lock_nor_the_lines_of_the_log, .ranks = {1},
     .flags = TEST_CPU | TEST_UNSANITIZED | TEST_FRESH)
{
    static char bytes[3];
    ferry_comm_t *parts[2];
    ferry_set_log_callback(block_the_log, NULL);
    for (int i = 0; i < COUNT(parts); i++) {
        OK(ferry_comm_split(job.comm, 0, 0, &parts[i]));
        OK(ferry_isend(parts[i], bytes, 1, 0, TAG, NO_STREAM, NULL));
        ferry_enqueue_recv(parts[i], bytes + 1, 2, 0, TAG, job.stream);
        stream_sync(job.stream);
        STATUS(ferry_comm_status(parts[i]), FERRY_ERR_SIZE);
    }
    while (!log_is_blocked)
        test_sleep_ms(1);
    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_SECONDS);
        ferry_set_log_callback(NULL, NULL);
        _exit(0);
    }
    log_may_go_on = true;
    expect_success_of(child);
    ferry_set_log_callback(NULL, NULL);
    for (int i = 0; i < COUNT(parts); i++)
        OK(ferry_comm_destroy(parts[i]));
}

static void await_event(void *event)
{
    ferry_event_wait(*(ferry_event_t *)event, FERRY_FOREVER);
}

/* Has a new stream's thread sleep in a wait for a new event. */
static bool start_sleeper(ferry_stream_t *stream, ferry_event_t *event)
{
    bool started = ferry_stream_create(job.device, stream) == FERRY_OK &&
                   ferry_event_create(job.device, FERRY_EVENT_BLOCKING, event) == FERRY_OK &&
                   ferry_event_record(*event, NO_STREAM) == FERRY_OK &&
                   ferry_stream_call(*stream, await_event, event) == FERRY_OK;
    test_sleep_ms(10);
    return started;
}

static bool end_sleeper(ferry_stream_t stream, ferry_event_t event)
{
    return ferry_event_finish(event, FERRY_OK) == FERRY_OK &&
           ferry_stream_destroy(stream) == FERRY_OK && ferry_event_destroy(event) == FERRY_OK;
}

TEST(a_childs_events_know_nothing_of_its_parents_sleepers_and_errors, .ranks = {1},
     .flags = TEST_CPU | TEST_UNSANITIZED | TEST_FRESH)
{
    ferry_stream_t stream;
    ferry_event_t event;
    CHECK(start_sleeper(&stream, &event));
    OK(ferry_device_fail(job.device, FERRY_ERR_DEVICE, "the parent's"));
    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_SECONDS);
        for (int round = 0; round < 3; round++)
            CHILD_CHECK(start_sleeper(&stream, &event) && end_sleeper(stream, event));
        _exit(0);
    }
    expect_success_of(child);
    STATUS(ferry_stream_synchronize(job.stream), FERRY_ERR_DEVICE);
    CHECK(end_sleeper(stream, event));
}

static bool make_a_reduction(void)
{
    static const float half = 0.5F;
    ferry_reduction_t reduction;
    return ferry_reduction_create_premul_sum(&half, FERRY_FLOAT32, FERRY_SCALAR_NOW, &reduction) ==
               FERRY_OK &&
           ferry_reduction_destroy(reduction) == FERRY_OK;
}

static void *make_reductions(void *stop)
{
    while (!*(atomic_bool *)stop && make_a_reduction())
        continue;
    return NULL;
}

TEST(a_child_can_make_reductions_whatever_its_parent_was_doing, .ranks = {1},
     .flags = TEST_CPU | TEST_UNSANITIZED)
{
    atomic_bool stop = false;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, make_reductions, &stop) == 0);
    for (int round = 0; round < 20; round++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(CHILD_SECONDS);
            CHILD_CHECK(make_a_reduction());
            _exit(0);
        }
        expect_success_of(child);
    }
    stop = true;
    pthread_join(thread, NULL);
}
