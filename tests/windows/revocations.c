/* Nothing lands under a key whose revocation has succeeded. */
#include "support.h"

#include <signal.h>

enum {
    BEGUN,
    REVOKED,
    RESUMED
};

static const char *const directions[] = {"put", "get", NULL};

/* The access is posted while the key is good, and its stream gets there when it no longer is. */
TEST(a_late_access_is_refused, .ranks = {2}, .variants = directions,
     .flags = TEST_ASYNC | TEST_OWN_QUEUES)
{
    site_t site = site_new(MEMORY_DEVICE, 300 * KIB);
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 300 * KIB);
    buffer_t target = job.variant ? buffer : site.memory;
    fill(job.variant ? site.memory : buffer, payload(0, 0), NO_STREAM);
    poison(target, NO_STREAM);
    for (size_t bytes = 300; bytes <= buffer.bytes; bytes *= KIB) {
        ferry_block_t block = {buffer.data, 0, bytes};
        ferry_request_t request;
        site_grant(&site, NULL, 0, ALL_RIGHTS);
        OK(put_as(BY_THREAD, site.theirs, NULL, 0, 0));
        flag_t hold = stream_hold(job.stream);
        OK((job.variant ? ferry_iget : ferry_iput)(job.comm, site.theirs, &block, 1, 1, job.stream,
                                                   &request));
        meet();
        revoke_now(site.own);
        meet();
        stream_release(hold);
        STATUS(ferry_wait(job.comm, request, job.patience_ms, NULL), FERRY_ERR_ACCESS);
        ERROR_SAYS("revoked");
        STATUS(put_as(BY_THREAD, site.theirs, &block, 1, 0), FERRY_ERR_ACCESS);
        STATUS(ferry_revoke(job.comm, site.own, NULL), FERRY_ERR_ACCESS);
        STATUS(wait_as(BY_THREAD, site.own, 1), FERRY_ERR_ACCESS);
        meet();
        expect(target, 0, 0, NO_STREAM);
    }
    OK(ferry_flush(job.comm));
}

TEST(a_stream_that_waits_for_a_refused_put_fails, .ranks = {2},
     .flags = TEST_ASYNC | TEST_OWN_QUEUES)
{
    site_t site = site_new(MEMORY_DEVICE, KIB);
    site_t other = site_new(MEMORY_DEVICE, KIB);
    buffer_t out = buffer_new(MEMORY_DEVICE, KIB);
    ferry_block_t block = block_of(out);
    fill(out, payload(0, 0), NO_STREAM);
    if (job.rank == 0) {
        OK(put_as(BY_THREAD, other.theirs, NULL, 0, 0));
        flag_t hold = stream_hold(job.stream);
        OK(put_as(BY_STREAM, site.theirs, &block, 1, 1));
        OK(put_as(BY_STREAM, other.theirs, &block, 1, 1));
        test_signal(BEGUN);
        test_await(REVOKED, 1);
        stream_release(hold);
        stream_sync(job.stream);
        STATUS(ferry_comm_status(job.comm), FERRY_ERR_ACCESS);
        ERROR_SAYS("the put to rank 1 (1024 bytes) failed");
    } else {
        test_await(BEGUN, 1);
        revoke_now(site.own);
        test_signal(REVOKED);
        STATUS(wait_as(BY_THREAD, other.own, 1), FERRY_ERR_PEER);
    }
    meet();
    expect(site.memory, 0, 0, NO_STREAM);
    expect(other.memory, 0, 0, NO_STREAM);
}

static const char *const hammers[] = {"stream", "kernel", NULL};

TEST(nothing_lands_after_a_revocation_under_fire, .ranks = {2}, .variants = hammers,
     .flags = TEST_SCALES)
{
    site_t site = site_new(MEMORY_DEVICE, 96 * KIB);
    buffer_t out = buffer_new(MEMORY_DEVICE, 96 * KIB);
    ferry_block_t block = block_of(out);
    kernel_t hammer = kernel_new(KERNEL_HAMMER, &site);
    hammer.buffer = out.data, hammer.bytes = out.bytes, hammer.groups = 3, hammer.count = 20;
    fill(out, payload(0, 0), NO_STREAM);
    for (int round = 0; round < (job.full ? 2000 : 8); round++) {
        site_grant(&site, NULL, 0, ALL_RIGHTS);
        if (job.rank == 1) {
            OK(wait_as(BY_THREAD, site.own, 1 + round % 5));
            revoke_now(site.own);
            poison(site.memory, NO_STREAM);
        } else if (job.variant) {
            OK(ferry_key_view(job.comm, site.theirs, job.stream, &hammer.out));
            ferry_status_t status;
            do {
                kernel_launch(&hammer);
                status = kernel_result(&hammer) ? ferry_flush(job.comm) : FERRY_ERR_ACCESS;
            } while (status == FERRY_OK);
            STATUS(status, FERRY_ERR_ACCESS);
        } else {
            ferry_status_t status;
            while ((status = put_as(BY_THREAD, site.theirs, &block, 1, 1)) == FERRY_OK)
                continue;
            STATUS(status, FERRY_ERR_ACCESS);
        }
        meet();
        expect(site.memory, 0, 0, NO_STREAM);
    }
}

/* A stale view must not pass for that of a later grant on the same refcount. */
TEST(a_stale_view_stays_refused, .ranks = {1}, .flags = TEST_FRESH)
{
    site_t site = site_new(MEMORY_DEVICE, 64);
    kernel_t stale = kernel_new(KERNEL_PUT, &site);
    stale.buffer = buffer_new(MEMORY_DEVICE, 64).data, stale.bytes = 64, stale.count = 1;
    const struct ferry_impl_status *pad = stale.in.grant;
    ferry_view_t view;
    int grants = 0;
    do {
        OK(put_as(BY_THREAD, site.theirs, NULL, 0, 1));
        revoke_now(site.own);
        site_grant(&site, NULL, 0, ALL_RIGHTS);
        OK(ferry_key_view(job.comm, site.own, job.stream, &view));
        AT_MOST(++grants, 200);
    } while (view.grant != pad);
    ferry_request_t request;
    OK(ferry_iwait_signal(job.comm, site.own, 1, &request));
    kernel_launch(&stale);
    EQUAL(kernel_result(&stale), !windows_are_mapped());
    STATUS(ferry_flush(job.comm), windows_are_mapped() ? FERRY_OK : FERRY_ERR_ACCESS);
    expect(site.memory, 0, 0, NO_STREAM);
    STATUS(ferry_test(job.comm, request, NULL), FERRY_PENDING);
    OK(put_as(BY_THREAD, site.theirs, NULL, 0, 1));
    OK(ferry_wait(job.comm, request, job.patience_ms, NULL));
    stale.kind = KERNEL_WAIT;
    kernel_launch(&stale);
    CHECK(!kernel_result(&stale));
    stale.in = view;
    kernel_launch(&stale);
    CHECK(kernel_result(&stale));
}

static ferry_request_t revoke_in_vain(ferry_key_t key)
{
    ferry_request_t request;
    char dump[1024];
    OK(ferry_revoke(job.comm, key, &request));
    STATUS(ferry_wait(job.comm, request, 100, NULL), FERRY_PENDING);
    ferry_comm_dump(job.comm, dump, sizeof dump);
    CONTAINS(dump, "the revocation of a grant to rank %d", key.peer);
    CONTAINS(dump, "may be stopped");
    return request;
}

static const char *const endings[] = {"resumed", "killed", NULL};

TEST(a_writer_in_mid_copy_keeps_it_pending, .ranks = {2}, .variants = endings,
     .flags = TEST_NO_COMM)
{
    if (!windows_are_mapped()) {
        test_skip("no window is mapped under these settings");
        return;
    }
    ferry_config_t config = test_config();
    config.timeout_ms = 250 + 100 * job.slowdown;
    OK(ferry_comm_create(&config, &job.comm));
    site_t site = site_new(MEMORY_DEVICE, 64);
    kernel_t kernel = kernel_new(KERNEL_ENTER, &site);
    if (job.rank == 1) {
        kernel_launch(&kernel);
        CHECK(kernel_result(&kernel));
        test_signal(BEGUN);
        if (job.variant)
            test_linger();
        test_await(RESUMED, 1);
        kernel.kind = KERNEL_LEAVE;
        kernel_launch(&kernel);
        CHECK(kernel_result(&kernel));
        return;
    }
    test_await(BEGUN, 1);
    ferry_request_t request = revoke_in_vain(site.own);
    STATUS(ferry_window_destroy(site.window), FERRY_ERR_TIMEOUT);
    ERROR_SAYS("a grant to rank 1 is not revoked");
    if (job.variant)
        test_kill(1, SIGKILL);
    test_signal(RESUMED);
    OK(ferry_wait(job.comm, request, job.patience_ms, NULL));
    OK(ferry_window_destroy(site.window));
}

/* Rank 1 owns, rank 0 puts, and rank 2 stops each in turn, so that the request has come and the
 * data has not. */
TEST(a_stopped_sender_keeps_it_pending, .ranks = {3}, .variants = endings, .flags = TEST_CPU)
{
    site_t site = site_new(MEMORY_HOST, 2 * MIB);
    buffer_t out = buffer_new(MEMORY_HOST, 2 * MIB);
    ferry_block_t block = block_of(out);
    ferry_request_t request;
    fill(out, payload(0, 0), NO_STREAM);
    OK(put_as(BY_THREAD, site.theirs, NULL, 0, 0));
    meet();
    if (job.rank == 0) {
        test_kill(1, SIGSTOP);
        OK(ferry_iput(job.comm, site.theirs, &block, 1, 0, NO_STREAM, &request));
        test_signal(BEGUN);
        OK(ferry_wait(job.comm, request, job.patience_ms, NULL));
    } else if (job.rank == 2) {
        test_await(BEGUN, 1);
        test_kill(0, SIGSTOP);
        test_kill(1, SIGCONT);
        test_signal(RESUMED);
    } else {
        char dump[1024] = "";
        test_await(RESUMED, 1);
        for (; !strstr(dump, "a window's data"); test_sleep_ms(1))
            ferry_comm_dump(job.comm, dump, sizeof dump);
        request = revoke_in_vain(site.own);
        test_kill(0, job.variant ? SIGKILL : SIGCONT);
        OK(ferry_wait(job.comm, request, job.patience_ms, NULL));
        if (!job.variant)
            expect(site.memory, out.bytes, payload(0, 0), NO_STREAM);
    }
}
