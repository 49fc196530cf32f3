/* What Ferry tells about its peers, its pending transfers and its choices. */
#include "pass.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static ferry_peer_info_t info_of(int peer)
{
    ferry_peer_info_t info = {.struct_size = sizeof info};
    OK(ferry_peer_info(job.comm, peer, &info));
    return info;
}

TEST(peer_info_describes_a_neighbour, .ranks = {2})
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    pass_some(0, 1);
    ferry_peer_info_t info = info_of(job.next);
    OK(ferry_peer_status(job.comm, job.next));
    OK(ferry_peer_status(job.comm, job.rank));
    OK(info.status);
    CHECK(info.same_host && info.connected && info.reason[0]);
    CHECK(info.same_gpu || !job.cuda);
    CHECK(info.host[0] && strncmp(info.host, host, strlen(info.host)) == 0);
    EQUAL(info.route, expected_route(MEMORY_DEVICE, MEMORY_DEVICE));
    if (test_env_is("UCX_TLS", "tcp"))
        CONTAINS(info.transports, "tcp");
    else
        CHECK(strstr(info.transports, "sysv") || strstr(info.transports, "posix"));
}

TEST(peer_info_accepts_a_later_versions_struct, .ranks = {1}, .flags = TEST_CPU)
{
    struct {
        ferry_peer_info_t info;
        uint64_t added_later;
    } later = {.info.struct_size = sizeof later};
    OK(ferry_peer_info(job.comm, 0, &later.info));
    CHECK(later.info.same_host);
    EQUAL(later.added_later, 0);
}

TEST(only_peers_in_use_are_connected, .ranks = {4}, .flags = TEST_CPU, .env = "FERRY_CONNECT=lazy")
{
    CHECK(!info_of(job.rank ^ 1).connected);
    test_barrier();
    send_number(job.comm, 0, job.rank ^ 1, 0);
    recv_number(job.comm, job.rank ^ 1, 0);
    CHECK(info_of(job.rank ^ 1).connected);
    CHECK(!info_of(job.rank ^ 2).connected);
    EQUAL(info_of(job.rank ^ 2).transports[0], 0);
}

TEST(counters_count_what_succeeded, .ranks = {3})
{
    ferry_comm_t *part = NULL;
    int64_t number = 0;
    OK(ferry_comm_split(job.comm, 0, 0, &part));
    send_number(part, 0, job.next, 0);
    recv_number(part, job.previous, 0);
    OK(ferry_comm_destroy(part));
    pass((pass_t){.to = 1, .bytes = 70000, .from_memory = MEMORY_DEVICE});
    pass((pass_t){.to = 1, .bytes = 5, .send_form = FORM_NO_STREAM});
    pass((pass_t){.to = 1, .bytes = 0});
    if (job.rank == 2)
        send_number(job.comm, 0, 1, 0);
    if (job.rank == 1)
        STATUS(ferry_recv(job.comm, &number, 4, 2, 0, NO_STREAM, NULL), FERRY_ERR_SIZE);

    for (int peer = 0; peer < 2; peer++) {
        ferry_peer_info_t info = info_of(job.rank == 2 ? 0 : job.rank == 0 ? peer + 1 : 2 * peer);
        bool sent = job.rank == 0 && peer == 0, received = job.rank == 1 && peer == 0;
        EQUAL(info.messages_sent, sent ? 3 : 0);
        EQUAL(info.bytes_sent, sent ? 70005 : 0);
        EQUAL(info.messages_received, received ? 3 : 0);
        EQUAL(info.bytes_received, received ? 70005 : 0);
    }
}

TEST(the_dump_lists_waits_and_unmatched_messages, .ranks = {3}, .flags = TEST_CPU)
{
    char text[4096], start[12];
    buffer_t buffer = buffer_new(MEMORY_HOST, 54321);
    if (job.rank == 2)
        send_number(job.comm, 0, 0, 8);
    if (job.rank == 1) {
        test_await(0, 1);
        wait_ok(post_recv(buffer, 0, 9));
    }
    if (job.rank != 0)
        return;

    int64_t number = 0;
    ferry_request_t receive = {0};
    OK(ferry_irecv(job.comm, &number, 8, 2, 7, NO_STREAM, &receive));
    ferry_request_t send = post_send(buffer, 1, 9);
    await_message(2, 8);
    size_t length = ferry_comm_dump(job.comm, text, sizeof text);
    EQUAL(strlen(text), length);
    CONTAINS(text, "waiting for tag 7 from rank 2");
    CONTAINS(text, "rank 2 has sent tag 8");
    CONTAINS(text, "tag 9");
    CONTAINS(text, "54321 bytes");
    memset(start, '#', sizeof start);
    CHECK(ferry_comm_dump(job.comm, start, 10) > 10 && ferry_comm_dump(job.comm, NULL, 0) > 10);
    CHECK(start[9] == '\0' && start[10] == '#');

    test_signal(0);
    wait_ok(send);
    recv_number(job.comm, 2, 8);
    OK(ferry_cancel(job.comm, receive));
    ferry_comm_dump(job.comm, text, sizeof text);
    CHECK(!strstr(text, "tag 7") && !strstr(text, "tag 8") && !strstr(text, "tag 9"));
}

TEST(a_deadline_error_shows_the_likely_mistake, .ranks = {3}, .flags = TEST_CPU,
     .env = "FERRY_TIMEOUT=100ms")
{
    int64_t number = 0;
    if (job.rank == 2)
        send_number(job.comm, 0, 0, 8);
    if (job.rank == 0) {
        await_message(2, 8);
        STATUS(ferry_recv(job.comm, &number, 8, 2, 7, NO_STREAM, NULL), FERRY_ERR_TIMEOUT);
        ERROR_SAYS("waiting for tag 7 from rank 2");
        ERROR_SAYS("rank 2 has sent tag 8");
    }
}

static void *fail_on_a_tag(void *unused)
{
    EQUAL(ferry_last_error()[0], 0);
    STATUS(ferry_send(job.comm, NULL, 0, 0, -5, NO_STREAM), FERRY_ERR_INVALID);
    ERROR_SAYS("tag");
    return unused;
}

TEST(each_thread_has_its_own_last_error, .ranks = {1}, .flags = TEST_CPU)
{
    pthread_t thread;
    STATUS(ferry_send(job.comm, NULL, 0, 77, 0, NO_STREAM), FERRY_ERR_INVALID);
    EQUAL(pthread_create(&thread, NULL, fail_on_a_tag, NULL), 0);
    EQUAL(pthread_join(thread, NULL), 0);
    ERROR_SAYS("77");
}

typedef struct {
    int lines[FERRY_LOG_DEBUG + 1];
    char warnings[4096];
} log_t;

/* Ferry calls this one line at a time, and not at all once the callback has been replaced. */
static void keep_line(void *context, ferry_log_level_t level, const char *line)
{
    log_t *log = context;
    size_t used = strlen(log->warnings);
    log->lines[level]++;
    if (level <= FERRY_LOG_WARN)
        snprintf(log->warnings + used, sizeof log->warnings - used, "%s\n", line);
}

static log_t log_of_a_job(const char *level)
{
    log_t log = {0};
    test_setenv("FERRY_LOG", level);
    ferry_set_log_callback(keep_line, &log);
    job.comm = test_comm_create();
    pass_some(0, 1);
    pass_some(0, 1);
    test_barrier();
    OK(test_comm_destroy());
    ferry_set_log_callback(NULL, NULL);
    test_note("logged: %.200s", log.warnings);
    return log;
}

TEST(the_log_level_decides_what_the_callback_gets, .ranks = {2}, .flags = TEST_NO_COMM)
{
    log_t log = log_of_a_job("info");
    CHECK(log.lines[FERRY_LOG_INFO] > 0);
    EQUAL(log.lines[FERRY_LOG_DEBUG], 0);
    log = log_of_a_job(NULL);
    for (int level = 0; level <= FERRY_LOG_DEBUG; level++)
        EQUAL(log.lines[level], 0);
}

TEST(a_slower_route_is_warned_of_once, .ranks = {2}, .flags = TEST_NO_COMM | TEST_FRESH,
     .env = "FERRY_IPC=no-map")
{
    log_t log = log_of_a_job("warn");
    AT_MOST(log.lines[FERRY_LOG_WARN], 1);
    CHECK(!test_on_all_ranks(log.lines[FERRY_LOG_WARN] == 0));
    if (log.lines[FERRY_LOG_WARN])
        CONTAINS(log.warnings, "staged");
}

TEST(sync_sends_wait_for_their_receives, .ranks = {2}, .flags = TEST_CPU,
     .env = "FERRY_SYNC_SENDS=on")
{
    int64_t number = 7;
    for (size_t bytes = 0; bytes <= 8; bytes += 8) {
        ferry_request_t request = {0};
        OK(ferry_isend(job.comm, &number, bytes, job.next, 0, NO_STREAM, &request));
        await_message(job.next, 0);
        STATUS(ferry_wait(job.comm, request, 20, NULL), FERRY_PENDING);
        test_barrier();
        int64_t received = 0;
        OK(ferry_recv(job.comm, &received, bytes, job.next, 0, NO_STREAM, NULL));
        EQUAL(received, bytes ? 7 : 0);
        wait_ok(request);
    }
}
