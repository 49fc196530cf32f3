/* Long messages over several TCP connections, and connections that fail on their own. */
#include "pass.h"
#include "process.h"
#include "ucx/worker.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>

#define BYTES (4 * MIB + 5)
#define TAG 3
#define OVER_TCP "UCX_TLS=tcp FERRY_ROUTE=staged FERRY_TCP_THREADS=3"

typedef enum {
    NO_CONNECTION,
    NO_ANSWER,
    LOST_FRAGMENT,
    NO_FAULT
} fault_t;

static _Atomic fault_t fault = NO_FAULT;
static atomic_int faults, carriers;
static atomic_size_t carried;

static bool on_tcp_thread(void)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return !strcmp(name, "ferry-tcp");
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
__typeof__(fy_endpoint_open) __real_fy_endpoint_open, __wrap_fy_endpoint_open;
__typeof__(fy_endpoint_send) __real_fy_endpoint_send, __wrap_fy_endpoint_send;

ferry_status_t __wrap_fy_endpoint_open(fy_worker_t *worker, const void *address,
                                       fy_endpoint_t *endpoint)
{
    if (fault != NO_CONNECTION || !on_tcp_thread())
        return __real_fy_endpoint_open(worker, address, endpoint);
    faults++;
    return FERRY_ERR_NOMEM;
}

fy_outcome_t __wrap_fy_endpoint_send(fy_endpoint_t *endpoint, const void *header,
                                     size_t header_bytes, const void *data, size_t bytes,
                                     unsigned flags, fy_completion_t *completion)
{
    static _Thread_local bool has_carried;
    bool on_lane = on_tcp_thread();
    if (on_lane && fault == NO_ANSWER) {
        faults++;
        return FY_FINISHED;
    }
    if (on_lane && bytes && fault == LOST_FRAGMENT && faults++ == 0) {
        endpoint->on_error(endpoint, "reset by the test");
        return FY_FINISHED;
    }
    if (on_lane && bytes) {
        carried += bytes;
        carriers += !has_carried;
        has_carried = true;
    }
    return __real_fy_endpoint_send(endpoint, header, header_bytes, data, bytes, flags, completion);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void begin(fault_t kind)
{
    fault = kind;
    faults = carriers = 0;
    carried = 0;
}

static void pass_long(int from, memory_t memory, size_t bytes)
{
    pass((pass_t){.from = from,
                  .to = 1 - from,
                  .bytes = bytes,
                  .from_memory = memory,
                  .to_memory = memory,
                  .send_form = FORM_ENQUEUE,
                  .recv_form = FORM_ENQUEUE});
}

/* The connections are made in the background, while the first messages do without. */
static void warm_up(int lanes)
{
    for (int64_t end = test_now_ms() + job.patience_ms;
         !test_on_all_ranks(job.rank || carriers == lanes);) {
        AT_MOST(test_now_ms(), end);
        pass_long(0, MEMORY_HOST, BYTES);
    }
}

static const char *const memories[] = {"host", "device", NULL};

TEST(every_lane_carries_a_share, .ranks = {2}, .variants = memories, .env = OVER_TCP)
{
    static const size_t sizes[] = {256 * KIB, 256 * KIB + 1, MIB - 1, 2 * MIB, 21 * MIB + 3};
    memory_t memory = job.variant ? MEMORY_DEVICE : MEMORY_HOST;
    begin(NO_FAULT);
    warm_up(3);
    for (int i = 0; i < COUNT(sizes); i++) {
        carried = 0;
        pass_long(0, memory, sizes[i]);
        EQUAL(carried, job.rank ? 0 : sizes[i]);
    }
    carried = 0;
    pass_long(0, memory, 256 * KIB - 1);
    EQUAL(carried, 0);
}

static const char *const sides[] = {"sender", "receiver", NULL};

TEST(either_side_connects_them_in_advance, .ranks = {2}, .variants = sides, .env = OVER_TCP)
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, BYTES);
    begin(NO_FAULT);
    if (job.rank == job.variant)
        OK(ferry_register(job.comm, buffer.data, buffer.bytes, &job.next, 1));
    pass_long(0, MEMORY_DEVICE, BYTES);
    EQUAL(carried, job.rank ? 0 : BYTES);
}

TEST(a_pair_uses_the_smaller_number, .ranks = {2}, .flags = TEST_NO_COMM, .env = OVER_TCP)
{
    for (int more = 0; more < 2; more++) {
        begin(NO_FAULT);
        test_setenv("FERRY_TCP_THREADS", job.rank == more ? "8" : "2");
        job.comm = test_comm_create();
        warm_up(2);
        pass_long(0, MEMORY_HOST, BYTES);
        EQUAL(carriers, job.rank ? 0 : 2);
        OK(test_comm_destroy());
    }
}

static int threads_of_a_communicator(const char *count)
{
    test_setenv("FERRY_TCP_THREADS", count);
    job.comm = test_comm_create();
    int threads = process_threads();
    OK(test_comm_destroy());
    return threads;
}

TEST(they_exist_only_where_tcp_is_used, .ranks = {2}, .flags = TEST_NO_COMM | TEST_CPU)
{
    test_setenv("UCX_TLS", NULL);
    threads_of_a_communicator("0"); /* a sanitizer starts its own with the first */
    int without = threads_of_a_communicator("0");
    EQUAL(threads_of_a_communicator("3"), without);
    test_setenv("UCX_TLS", "tcp");
    EQUAL(threads_of_a_communicator("3"), without + 3);
}

static const char *const refusals[] = {"no_connection", "no_answer", NULL};

TEST(a_connection_that_never_works_costs_only_speed, .ranks = {2}, .variants = refusals,
     .env = OVER_TCP)
{
    begin((fault_t)job.variant);
    for (int64_t end = test_now_ms() + job.patience_ms; !test_on_all_ranks(faults == 3);) {
        AT_MOST(test_now_ms(), end);
        pass_long(0, MEMORY_HOST, BYTES);
        pass_long(1, MEMORY_DEVICE, BYTES);
    }
    pass_some(0, 1);
    EQUAL(carried, 0);
}

TEST(a_fragment_lost_with_its_connection_fails_both_sides, .ranks = {2}, .env = OVER_TCP)
{
    buffer_t buffer = buffer_new(MEMORY_HOST, BYTES);
    begin(NO_FAULT);
    warm_up(3);
    fault = LOST_FRAGMENT;
    fill(buffer, payload(0, 0), job.stream);
    ferry_request_t request = job.rank ? post_recv(buffer, 0, TAG) : post_send(buffer, 1, TAG);
    STATUS(ferry_wait(job.comm, request, job.patience_ms, NULL), FERRY_ERR_PEER);
    ERROR_SAYS("rank %d", job.next);
}

/* The message is longer than the sockets' buffers, so the TCP threads are left holding fragments.
 */
TEST(a_stopped_receiver_does_not_keep_the_buffer, .ranks = {2}, .flags = TEST_NO_COMM | TEST_CPU,
     .env = OVER_TCP)
{
    buffer_t buffer = buffer_new(MEMORY_HOST, 64 * MIB);
    begin(NO_FAULT);
    job.comm = test_comm_create();
    warm_up(3);
    if (job.rank == 1) {
        post_recv(buffer, 0, TAG);
        test_signal(0);
        test_linger();
    }
    flag_t hold = stream_hold(job.stream);
    fill(buffer, payload(0, 0), job.stream);
    ferry_request_t request = post_send(buffer, 1, TAG);
    test_await(0, 1);
    test_sleep_ms(100 * job.slowdown); /* for the receiver's answer */
    test_kill(1, SIGSTOP);
    carried = 0;
    stream_release(hold);
    for (int64_t end = test_now_ms() + job.patience_ms; !carried; test_sleep_ms(1))
        AT_MOST(test_now_ms(), end);
    STATUS(ferry_wait(job.comm, request, 100, NULL), FERRY_PENDING);

    OK(ferry_comm_abort(job.comm));
    test_comm_destroy();
    size_t at_destroy = carried;
    buffer_free(buffer);
    test_kill(1, SIGKILL);
    EQUAL(carried, at_destroy);
    AT_MOST(carried, 64 * MIB - 1);
}

TEST(destroy_may_come_while_they_connect, .ranks = {2},
     .flags = TEST_NO_COMM | TEST_CPU | TEST_SCALES, .env = OVER_TCP, .seconds = 40)
{
    int descriptors = 0;
    begin(NO_FAULT);
    for (int cycle = 0; cycle < (job.full ? 500 : 15); cycle++) {
        job.comm = test_comm_create();
        pass_long(cycle % 2, MEMORY_HOST, 256 * KIB);
        OK(test_comm_destroy());
        descriptors = cycle ? descriptors : process_descriptors();
    }
    EQUAL(process_descriptors(), descriptors);
}
