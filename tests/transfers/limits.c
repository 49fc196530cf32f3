/* Ferry's own caps, and the limits of the process. */
#include "pass.h"
#include "process.h"

#include <pthread.h>
#include <sys/resource.h>

#define FLOOD_TAG 1
#define AWAITED_TAG 2

enum {
    FLOOD_SENT,
    FLOOD_STALLED
};

static void *send_the_awaited_message(void *unused)
{
    test_await(FLOOD_STALLED, 1);
    send_number(job.comm, job.rank, 0, AWAITED_TAG);
    return unused;
}

static void flood(buffer_t buffer, int count)
{
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, send_the_awaited_message, NULL), 0);
    for (int i = 0; i < count; i++) {
        fill(buffer, payload(job.rank, i), NO_STREAM);
        OK(ferry_send(job.comm, buffer.data, buffer.bytes, 0, FLOOD_TAG, NO_STREAM));
        test_signal(FLOOD_SENT);
    }
    EQUAL(pthread_join(thread, NULL), 0);
}

TEST(a_flood_stalls_at_the_cap_and_loses_nothing, .ranks = {4},
     .flags = TEST_CPU | TEST_SCALES | TEST_NO_COMM)
{
    const size_t cap = job.full ? 64 * MIB : 2 * MIB;
    const int count = job.full ? 1000000 : 3000;
    buffer_t buffer = buffer_new(MEMORY_HOST, KIB);
    ferry_config_t config = test_config();
    config.unexpected_limit = job.full ? 0 : cap;
    OK(ferry_comm_create(&config, &job.comm));
    size_t resident = process_resident_bytes();
    test_barrier();
    if (job.rank > 0) {
        flood(buffer, count);
        return;
    }
    for (int sent = 0; sent == 0 || sent != test_signals(FLOOD_SENT); test_sleep_ms(100))
        sent = test_signals(FLOOD_SENT);
    AT_MOST(test_signals(FLOOD_SENT), cap / KIB);
    if (!SANITIZED)
        AT_MOST(process_resident_bytes(), resident + cap + 16 * MIB);
    test_signal(FLOOD_STALLED);
    for (int peer = 1; peer < job.size; peer++)
        EQUAL(recv_number(job.comm, peer, AWAITED_TAG), peer);

    int seen[TEST_MAX_RANKS] = {0};
    for (int i = 0; i < count * (job.size - 1); i++) {
        ferry_message_t got = {0};
        poison(buffer, NO_STREAM);
        OK(ferry_recv(job.comm, buffer.data, KIB, FERRY_ANY_PEER, FLOOD_TAG, NO_STREAM, &got));
        expect(buffer, KIB, payload(got.peer, seen[got.peer]++), NO_STREAM);
    }
}

/* Far more than the cap is buffered in all, so the credits must come back. */
TEST(buffering_goes_on_while_messages_are_received, .ranks = {2}, .flags = TEST_CPU,
     .env = "FERRY_UNEXPECTED_LIMIT=256K")
{
    buffer_t buffer = buffer_new(MEMORY_HOST, 4000);
    poison(buffer, NO_STREAM);
    for (int round = 0; round < 400; round++) {
        test_note("round %d", round);
        OK(ferry_send(job.comm, buffer.data, buffer.bytes, job.next, 0, NO_STREAM));
        OK(ferry_recv(job.comm, buffer.data, buffer.bytes, job.next, 0, NO_STREAM, NULL));
    }
}

TEST(a_post_beyond_the_staging_limit_is_refused, .ranks = {2},
     .env = "FERRY_ROUTE=staged FERRY_STAGING_LIMIT=8M")
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 32 * MIB);
    transfer_t transfer = receiving(FORM_WAIT, buffer, job.next, 0);
    transfer.sending = job.rank == 0;
    transfer_post(&transfer);
    STATUS(transfer.status, FERRY_ERR_NOMEM);
    CONTAINS(transfer.error, "FERRY_STAGING_LIMIT");
    OK(ferry_comm_status(job.comm));
    pass_some(0, 1);
}

TEST(the_host_route_refuses_gpu_buffers, .ranks = {1}, .flags = TEST_CUDA,
     .env = "FERRY_ROUTE=host")
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 1000);
    STATUS(ferry_send(job.comm, buffer.data, buffer.bytes, 0, 0, job.stream),
           FERRY_ERR_UNSUPPORTED);
    ERROR_SAYS("FERRY_ROUTE");
}

static struct rlimit lower_limit(int resource, size_t value)
{
    struct rlimit old;
    EQUAL(getrlimit(resource, &old), 0);
    EQUAL(setrlimit(resource, &(struct rlimit){value, old.rlim_max}), 0);
    return old;
}

TEST(exhausted_memory_fails_the_post_and_nothing_else, .ranks = {2},
     .flags = TEST_CPU | TEST_UNSANITIZED, .env = "FERRY_ROUTE=staged")
{
    transfer_t transfer = receiving(FORM_WAIT, buffer_new(MEMORY_DEVICE, 256 * MIB), job.next, 0);
    transfer.sending = job.rank == 0;
    pass_some(0, 1);
    /* malloc may take 64 MiB for a new arena meanwhile, and UCX's hooks still need a little. */
    struct rlimit old = lower_limit(RLIMIT_AS, process_virtual_bytes() + 96 * MIB);
    transfer_post(&transfer);
    EQUAL(setrlimit(RLIMIT_AS, &old), 0);
    STATUS(transfer.status, FERRY_ERR_NOMEM);
    CONTAINS(transfer.error, "bytes");
    pass_some(0, 1);
}

/* One rank gets one descriptor more each time, until the start succeeds. */
TEST(too_few_descriptors_is_an_error_that_names_the_limit, .ranks = {2},
     .flags = TEST_CPU | TEST_FRESH | TEST_UNSANITIZED, .seconds = 40)
{
    OK(test_comm_destroy());
    int open = process_descriptors(), spare = 0;
    for (bool started = false; !started; spare++) {
        ferry_config_t config = test_config();
        test_note("%d descriptors to spare", spare);
        struct rlimit old = lower_limit(RLIMIT_NOFILE, open + (job.rank ? spare : 200));
        ferry_status_t status = ferry_comm_create(&config, &job.comm);
        if (status != FERRY_OK && job.rank == 0) {
            ERROR_SAYS("rank 1");
        } else if (status != FERRY_OK) {
            STATUS(status, FERRY_ERR_NOMEM);
            ERROR_SAYS("ulimit -n");
        }
        EQUAL(setrlimit(RLIMIT_NOFILE, &old), 0);
        started = test_on_all_ranks(status == FERRY_OK);
        if (!started) {
            test_comm_destroy();
            EQUAL(process_descriptors(), open);
        }
        AT_MOST(spare, 200);
    }
    CHECK(spare > 1);
}

TEST(no_locked_memory_is_needed, .ranks = {2}, .flags = TEST_CPU | TEST_COLD)
{
    lower_limit(RLIMIT_MEMLOCK, 0);
    CHECK(test_open_device());
    job.comm = test_comm_create();
    pass_some(0, 1);
}
