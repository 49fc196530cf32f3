/* Puts, gets and counters, from threads and streams. */
#include "support.h"

#include <ferry/membership.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

static void put_and_get(const site_t *site, buffer_t out, buffer_t in, int sequence)
{
    ferry_block_t from = block_of(out);
    ferry_block_t to = block_of(in);
    poison(site->memory, NO_STREAM);
    poison(in, NO_STREAM);
    meet();
    fill(out, payload(job.rank, sequence), job.stream);
    OK(put_as(job.variant, site->theirs, &from, 1, 1));
    if (in.data == out.data)
        poison(in, job.stream);
    OK(get_as(job.variant, site->theirs, &to, 1, 2));
    OK(wait_as(job.variant, site->own, 1));
    expect(site->memory, out.bytes, payload(job.previous, sequence), job.stream);
    expect(in, in.bytes, payload(job.rank, sequence), job.stream);
    OK(wait_as(job.variant, site->own, 2));
    settle();
}

TEST(any_memory_reaches_any_window, .ranks = {2}, .variants = way_names)
{
    static const size_t sizes[] = {1, 16, 32 * KIB, 32 * KIB + 1, 300 * KIB + 7};
    static const memory_t kinds[] = {MEMORY_DEVICE, MEMORY_HOST};
    for (int i = 0; i < 4; i++) {
        site_t site = site_new(kinds[i / 2], 301 * KIB);
        buffer_t out = buffer_new(kinds[i % 2], 301 * KIB);
        buffer_t in = buffer_new(kinds[i % 2], 301 * KIB);
        for (int size = 0; size < COUNT(sizes); size++) {
            test_note("%zu bytes of %s memory, and a window of %s memory", sizes[size],
                      memory_name(out.kind), memory_name(site.memory.kind));
            put_and_get(&site, buffer_view(out, size == 4 ? 3 : 0, sizes[size]),
                        buffer_view(in, 0, sizes[size]), 10 * i + size);
        }
        OK(ferry_flush(job.comm));
        meet();
        OK(ferry_window_destroy(site.window));
    }
}

TEST(every_kind_of_gpu_memory_works, .ranks = {2}, .flags = TEST_CUDA)
{
    for (int kind = MEMORY_PINNED; kind < memory_kinds(); kind++) {
        site_t site = site_new(kind, 100 * KIB);
        site_t plain = site_new(MEMORY_DEVICE, 100 * KIB);
        buffer_t out = buffer_new(kind, 100 * KIB);
        buffer_t in = buffer_new(kind, 100 * KIB);
        test_note("%s memory", memory_name(kind));
        put_and_get(&site, out, in, kind);
        put_and_get(&plain, out, in, kind);
    }
    meet();
}

TEST(a_long_access_is_whole, .ranks = {2}, .flags = TEST_SCALES)
{
    size_t bytes = job.full ? 4 * GIB + 5 : job.cuda ? 40 * MIB + 5 : 3 * MIB + 5;
    site_t site = site_new(MEMORY_DEVICE, bytes);
    buffer_t out = buffer_new(MEMORY_DEVICE, bytes);
    /* At full size, a third buffer would bring the job to 24 GiB. */
    put_and_get(&site, out, job.full ? out : buffer_new(MEMORY_DEVICE, bytes), 0);
    meet();
}

TEST(an_access_reports_its_route, .ranks = {2})
{
    site_t site = site_new(MEMORY_DEVICE, 128 * KIB);
    ferry_block_t block = block_of(buffer_new(MEMORY_DEVICE, 128 * KIB));
    OK(ferry_connect(job.comm, &job.next, 1));
    for (int puts = 0; puts < 2; puts++) {
        ferry_request_t request;
        ferry_message_t got;
        OK((puts ? ferry_iput : ferry_iget)(job.comm, site.theirs, &block, 1, 0, job.stream,
                                            &request));
        OK(ferry_wait(job.comm, request, job.patience_ms, &got));
        EQUAL(got.peer, job.next);
        EQUAL(got.bytes, block.bytes);
        if (getenv("FERRY_ROUTE"))
            CONTAINS(getenv("FERRY_ROUTE"), "%s", ferry_route_string(got.route));
        else if (windows_are_mapped())
            EQUAL(got.route, FERRY_ROUTE_IPC);
        meet();
    }
}

TEST(a_rank_reaches_itself, .ranks = {1}, .variants = way_names)
{
    site_t site = site_new(MEMORY_DEVICE, 40 * KIB);
    put_and_get(&site, buffer_new(MEMORY_DEVICE, 40 * KIB), buffer_new(MEMORY_DEVICE, 40 * KIB), 0);
}

TEST(ranks_that_met_by_address_have_windows, .ranks = {2}, .flags = TEST_NO_COMM)
{
    ferry_comm_t *base;
    ferry_address_t own, both[2];
    OK(ferry_comm_open(NULL, &base));
    OK(ferry_comm_address(base, 0, &own));
    test_allgather(&own, both, sizeof own);
    OK(ferry_comm_form(base, both, 2, 2, 1, job.patience_ms, &job.comm));
    site_t site = site_new(MEMORY_DEVICE, 40 * KIB);
    put_and_get(&site, buffer_new(MEMORY_DEVICE, 40 * KIB), buffer_new(MEMORY_HOST, 40 * KIB), 0);
    meet();
    OK(ferry_comm_destroy(base));
}

enum {
    THREADS = 4,
    PUTS = 25
};

typedef struct {
    ferry_key_t key;
    ferry_block_t block;
} share_t;

static void *put_share(void *argument)
{
    const share_t *share = argument;
    for (int i = 0; i < PUTS; i++)
        OK(ferry_put(job.comm, share->key, &share->block, 1, 1, NO_STREAM));
    return NULL;
}

/* They also race for the key's first use. */
TEST(threads_share_a_key, .ranks = {2})
{
    site_t site = site_new(MEMORY_DEVICE, THREADS * KIB);
    buffer_t out = buffer_new(MEMORY_DEVICE, THREADS * KIB);
    pthread_t threads[THREADS];
    share_t shares[THREADS];
    fill(out, payload(job.rank, 0), NO_STREAM);
    for (size_t i = 0; i < THREADS; i++) {
        shares[i] = (share_t){site.theirs, {out.data + i * KIB, i * KIB, KIB}};
        EQUAL(pthread_create(&threads[i], NULL, put_share, &shares[i]), 0);
    }
    OK(wait_as(BY_THREAD, site.own, THREADS * PUTS));
    expect(site.memory, out.bytes, payload(job.previous, 0), NO_STREAM);
    for (int i = 0; i < THREADS; i++)
        EQUAL(pthread_join(threads[i], NULL), 0);
    meet();
}

/* The grant has the window's pages backwards, so their blocks put them back in order. Another list
 * cuts across the pages. Both lists take several frames. */
TEST(blocks_meet_ranges, .ranks = {2}, .variants = way_names)
{
    enum {
        PAGES = 2500,
        PAGE = 72,
        CUTS = 5
    };
    site_t site = site_new(MEMORY_DEVICE, PAGES * PAGE);
    buffer_t out = buffer_new(MEMORY_DEVICE, PAGES * PAGE);
    buffer_t in = buffer_new(MEMORY_DEVICE, PAGES * PAGE);
    buffer_t mirror = buffer_new(MEMORY_DEVICE, PAGES * PAGE);
    static ferry_range_t ranges[PAGES + 1];
    static ferry_block_t blocks[PAGES + 1];
    ferry_block_t cuts[CUTS];
    for (size_t i = 0; i < PAGES; i++) {
        ranges[i + 1] = (ferry_range_t){(PAGES - 1 - i) * PAGE, PAGE};
        blocks[i] = (ferry_block_t){out.data + i * PAGE, (PAGES - 1 - i) * PAGE, PAGE};
    }
    for (size_t i = 0, at = 0; i < CUTS; at += cuts[i++].bytes)
        cuts[i] =
            (ferry_block_t){mirror.data + at, at, i + 1 < CUTS ? 9001 * i : mirror.bytes - at};
    site_grant(&site, ranges, PAGES + 1, ALL_RIGHTS);
    poison(in, NO_STREAM);
    fill(out, payload(job.rank, 0), job.stream);
    OK(put_as(job.variant, site.theirs, blocks, PAGES + 1, 1));
    OK(wait_as(job.variant, site.own, 1));
    expect(site.memory, site.memory.bytes, payload(job.previous, 0), job.stream);
    OK(get_as(job.variant, site.theirs, cuts, CUTS, 0));
    for (size_t i = 0; i < PAGES; i++)
        blocks[i].address = mirror.data + (PAGES - 1 - i) * PAGE, blocks[i].offset = i * PAGE;
    settle();
    meet();

    poison(site.memory, NO_STREAM);
    site_grant(&site, NULL, 0, ALL_RIGHTS);
    OK(put_as(job.variant, site.theirs, blocks, PAGES, 0));
    OK(get_as(job.variant, site.theirs, (ferry_block_t[]){block_of(in)}, 1, 0));
    expect(in, in.bytes, payload(job.rank, 0), job.stream);
    settle();
    meet();
}

TEST(streams_pass_a_message_round_the_ring, .ranks = {2, 3}, .flags = TEST_ASYNC)
{
    site_t site = site_new(MEMORY_DEVICE, 4 * KIB);
    buffer_t out = buffer_new(MEMORY_DEVICE, 4 * KIB);
    ferry_block_t block = block_of(out);
    fill(out, 0, job.stream);
    expect_guards(site.memory, job.stream);
    settle();
    meet();
    for (int round = 0; round < 20; round++) {
        for (int turn = 0; turn < 2; turn++) {
            if (turn == (job.rank != 0)) {
                fill(out, payload(job.rank, round), job.stream);
                OK(put_as(BY_STREAM, site.theirs, &block, 1, 3));
            } else {
                OK(wait_as(BY_STREAM, site.own, 3));
                expect(site.memory, out.bytes, payload(job.previous, round), job.stream);
            }
        }
    }
    OK(ferry_flush(job.comm));
    settle();
    meet();
}

TEST(waits_take_signals_in_order, .ranks = {2})
{
    site_t site = site_new(MEMORY_DEVICE, 16);
    ferry_request_t first, second;
    ferry_message_t got;
    site_grant(&site, NULL, 0, 0);
    OK(ferry_iwait_signal(job.comm, site.own, 5, &first));
    OK(ferry_iwait_signal(job.comm, site.own, 1, &second));
    OK(ferry_put(job.comm, site.theirs, NULL, 0, 3, NO_STREAM));
    OK(ferry_get(job.comm, site.theirs, NULL, 0, 1, job.stream));
    meet();
    OK(ferry_cancel(job.comm, second));
    STATUS(ferry_wait(job.comm, second, 5, NULL), FERRY_PENDING);
    STATUS(ferry_test(job.comm, first, NULL), FERRY_PENDING);
    char dump[512];
    ferry_comm_dump(job.comm, dump, sizeof dump);
    CONTAINS(dump, "the wait for a signal from rank %d: it has not come", job.previous);
    meet();
    OK(ferry_put(job.comm, site.theirs, NULL, 0, 3, job.stream));
    OK(ferry_wait(job.comm, second, job.patience_ms, &got));
    EQUAL(got.peer, job.previous);
    OK(ferry_test(job.comm, first, NULL));
    OK(wait_as(BY_STREAM, site.own, 1));
    stream_sync(job.stream);
    OK(ferry_iwait_signal(job.comm, site.own, 1, &first));
    STATUS(ferry_wait(job.comm, first, 5, NULL), FERRY_PENDING);
    meet();
    revoke_now(site.own);
    STATUS(ferry_test(job.comm, first, NULL), FERRY_ERR_CANCELED);
}

TEST(a_signal_outlives_its_sender, .ranks = {2}, .variants = way_names)
{
    site_t site = site_new(MEMORY_DEVICE, KIB);
    buffer_t out = buffer_new(MEMORY_DEVICE, KIB);
    ferry_block_t block = block_of(out);
    if (job.rank == 1) {
        fill(out, payload(1, 0), job.stream);
        OK(ferry_iput(job.comm, site.theirs, &block, 1, 1, job.stream, NULL));
        OK(test_comm_destroy());
        return;
    }
    while (ferry_peer_status(job.comm, 1) == FERRY_OK)
        test_sleep_ms(1);
    OK(wait_as(job.variant, site.own, 1));
    expect(site.memory, KIB, payload(1, 0), job.stream);
    settle();
    STATUS(wait_as(BY_THREAD, site.own, 1), FERRY_ERR_PEER);
    STATUS(put_as(job.variant, site.theirs, &block, 1, 0), FERRY_ERR_PEER);
}

TEST(a_destroy_finishes_gets_and_cancels_waits, .ranks = {2})
{
    site_t site = site_new(MEMORY_DEVICE, 200 * KIB);
    buffer_t in = buffer_new(MEMORY_DEVICE, 200 * KIB);
    ferry_block_t block = block_of(in);
    fill(site.memory, payload(job.rank, 0), NO_STREAM);
    poison(in, NO_STREAM);
    meet();
    if (job.rank == 0) {
        OK(wait_as(BY_THREAD, site.own, 1));
        return;
    }
    OK(ferry_iwait_signal(job.comm, site.own, 1, NULL));
    OK(ferry_iget(job.comm, site.theirs, &block, 1, 1, job.stream, NULL));
    OK(test_comm_destroy());
    expect(in, in.bytes, payload(0, 0), NO_STREAM);
}

TEST(a_mapped_window_needs_nothing_of_its_owner, .ranks = {2}, .flags = TEST_CPU)
{
    if (!windows_are_mapped()) {
        test_skip("the owner serves every access under these settings");
        return;
    }
    site_t site = site_new(MEMORY_DEVICE, KIB);
    buffer_t out = buffer_new(MEMORY_DEVICE, KIB);
    ferry_block_t block = block_of(out);
    if (job.rank == 0) {
        OK(put_as(BY_THREAD, site.theirs, NULL, 0, 0));
        test_kill(1, SIGSTOP);
        fill(out, payload(0, 0), NO_STREAM);
        OK(ferry_put(job.comm, site.theirs, &block, 1, 1, NO_STREAM));
        test_kill(1, SIGCONT);
    } else {
        OK(wait_as(BY_THREAD, site.own, 1));
        expect(site.memory, KIB, payload(0, 0), NO_STREAM);
    }
}

TEST(a_bad_access_touches_nothing, .ranks = {2}, .variants = way_names)
{
    site_t site = site_new(MEMORY_DEVICE, KIB);
    buffer_t out = buffer_new(MEMORY_DEVICE, KIB);
    ferry_block_t blocks[] = {{out.data, 0, 8}, {out.data, 93, 8}};
    way_t way = job.variant;
    fill(out, payload(0, 0), NO_STREAM);
    site_grant(&site, &(ferry_range_t){100, 100}, 1, FERRY_MAY_PUT);
    STATUS(put_as(way, site.theirs, blocks, 2, 1), FERRY_ERR_ACCESS);
    ERROR_SAYS("blocks[1], 8 bytes at 93, reaches beyond the grant's 100");
    blocks[1].offset = SIZE_MAX - 3;
    STATUS(put_as(way, site.theirs, blocks, 2, 1), FERRY_ERR_ACCESS);
    STATUS(get_as(way, site.theirs, blocks, 1, 1), FERRY_ERR_ACCESS);
    ERROR_SAYS("lacks FERRY_MAY_GET");
    STATUS(put_as(way, site.theirs, &(ferry_block_t){NULL, 0, 8}, 1, 1), FERRY_ERR_INVALID);
    STATUS(put_as(way, site.theirs, NULL, 1, 1), FERRY_ERR_INVALID);
    STATUS(put_as(way, site.theirs, blocks, FERRY_BLOCKS_MAX + 1, 1), FERRY_ERR_INVALID);
    STATUS(put_as(way, (ferry_key_t){0}, blocks, 1, 1), FERRY_ERR_INVALID);
    STATUS(put_as(way, site.own, blocks, 1, 1), FERRY_ERR_INVALID);
    ERROR_SAYS("this call is its peer's");
    STATUS(wait_as(way, site.theirs, 1), FERRY_ERR_INVALID);
    ferry_key_t unknown = site.theirs;
    unknown.id += 1000;
    STATUS(put_as(way, unknown, blocks, 1, 1), FERRY_ERR_ACCESS);
    site_grant(&site, NULL, 0, FERRY_MAY_GET);
    STATUS(put_as(way, site.theirs, blocks, 1, 1), FERRY_ERR_ACCESS);
    OK(ferry_flush(job.comm));
    meet();
    expect(site.memory, 0, 0, NO_STREAM);
    expect(out, KIB, payload(0, 0), NO_STREAM);
}

TEST(bad_windows_and_grants_are_refused, .ranks = {1})
{
    site_t site = site_new(MEMORY_DEVICE, KIB);
    ferry_window_t *window;
    ferry_comm_t *other;
    ferry_view_t view;
    ferry_key_t key;
    STATUS(ferry_window_create(job.comm, NULL, 8, &window), FERRY_ERR_INVALID);
    STATUS(ferry_window_create(job.comm, site.memory.data, GIB, &window), FERRY_ERR_INVALID);
    STATUS(ferry_window_create(job.comm, site.memory.data, 8, NULL), FERRY_ERR_INVALID);
    STATUS(ferry_grant(NULL, 0, NULL, 0, 0, &key), FERRY_ERR_INVALID);
    STATUS(ferry_grant(site.window, 1, NULL, 0, 0, &key), FERRY_ERR_INVALID);
    STATUS(ferry_grant(site.window, 0, NULL, 0, 4, &key), FERRY_ERR_INVALID);
    STATUS(ferry_grant(site.window, 0, NULL, 1, 0, &key), FERRY_ERR_INVALID);
    STATUS(ferry_grant(site.window, 0, &(ferry_range_t){1, KIB}, 1, 0, &key), FERRY_ERR_INVALID);
    ERROR_SAYS("ranges[0], 1024 bytes at 1, reaches beyond the window's 1024");
    STATUS(ferry_key_view(job.comm, site.own, NO_STREAM, &view), FERRY_ERR_INVALID);
    OK(ferry_grant(site.window, 0, (ferry_range_t[]){{8, 8}, {0, 8}}, 2, FERRY_MAY_PUT, &key));
    STATUS(ferry_key_view(job.comm, key, job.stream, &view), FERRY_ERR_UNSUPPORTED);
    OK(ferry_comm_split(job.comm, 0, 0, &other));
    STATUS(ferry_put(other, site.theirs, NULL, 0, 1, NO_STREAM), FERRY_ERR_ACCESS);
    STATUS(ferry_revoke(other, site.own, NULL), FERRY_ERR_ACCESS);
    OK(ferry_comm_destroy(other));
    OK(ferry_window_destroy(NULL));
}

TEST(grants_run_out_and_come_back, .ranks = {1}, .flags = TEST_CPU)
{
    ferry_window_t *window;
    ferry_key_t key;
    for (int round = 0; round < 2; round++) {
        int granted = 0;
        OK(ferry_window_create(job.comm, NULL, 0, &window));
        while (granted < 20000 && ferry_grant(window, 0, NULL, 0, 0, &key) == FERRY_OK)
            granted++;
        ERROR_SAYS("16,000 grants");
        AT_MOST(16000, granted);
        OK(ferry_put(job.comm, key, NULL, 0, 1, NO_STREAM));
        OK(ferry_wait_signal(job.comm, key, 1));
        OK(ferry_window_destroy(window));
    }
}
