/* The calls of ferry/window_kernel.h. */
#include "support.h"

static const char *const groups[] = {"thread", "warp", "block", NULL};

/* The longest is more than the queue holds. */
TEST(groups_put_and_wait, .ranks = {2}, .variants = groups)
{
    static const size_t sizes[] = {5, 5 * 16, 5 * 4100, 70 * KIB + 1, 1200 * KIB};
    site_t site = site_new(MEMORY_DEVICE, 1200 * KIB);
    buffer_t out = buffer_new(MEMORY_DEVICE, 1200 * KIB);
    buffer_t seen = buffer_new(MEMORY_DEVICE, 1200 * KIB);
    kernel_t put = kernel_new(KERNEL_PUT, &site);
    kernel_t wait = kernel_new(KERNEL_WAIT, &site);
    put.scope = wait.scope = job.variant;
    put.groups = wait.groups = 5;
    put.buffer = out.data, wait.buffer = seen.data;
    for (int i = 0; i < COUNT(sizes); i++) {
        test_note("%zu bytes", sizes[i]);
        put.bytes = wait.bytes = sizes[i];
        wait.count += put.groups;
        poison(site.memory, NO_STREAM);
        poison(seen, NO_STREAM);
        meet();
        fill(out, payload(job.rank, i), job.stream);
        kernel_launch(&put);
        kernel_launch(&wait);
        CHECK(kernel_result(&put) && kernel_result(&wait));
        expect(seen, sizes[i], payload(job.previous, i), NO_STREAM);
        expect(site.memory, sizes[i], payload(job.previous, i), NO_STREAM);
        OK(wait_as(BY_THREAD, site.own, put.groups));
    }
    OK(ferry_flush(job.comm));
    meet();
}

TEST(resident_kernels_rally, .ranks = {2}, .variants = groups, .flags = TEST_SCALES)
{
    site_t site = site_new(MEMORY_DEVICE, 8);
    kernel_t rally = kernel_new(KERNEL_RALLY, &site);
    rally.scope = job.variant;
    rally.buffer = buffer_new(MEMORY_DEVICE, 8).data;
    rally.count = job.full ? 5000 : 70;
    rally.serves = job.rank == 0;
    meet();
    kernel_launch(&rally);
    CHECK(kernel_result(&rally));
    OK(ferry_flush(job.comm));
    meet();
}

TEST(a_kernel_sees_a_signal_from_a_host, .ranks = {2})
{
    site_t site = site_new(MEMORY_DEVICE, KIB);
    buffer_t out = buffer_new(MEMORY_HOST, KIB);
    buffer_t seen = buffer_new(MEMORY_DEVICE, KIB);
    ferry_block_t block = block_of(out);
    kernel_t wait = kernel_new(KERNEL_WAIT, &site);
    wait.buffer = seen.data, wait.bytes = KIB, wait.count = 2;
    fill(out, payload(job.rank, 0), NO_STREAM);
    poison(seen, NO_STREAM);
    OK(put_as(BY_THREAD, site.theirs, NULL, 0, 1));
    meet();
    kernel_launch(&wait);
    OK(ferry_put(job.comm, site.theirs, &block, 1, 1, NO_STREAM));
    CHECK(kernel_result(&wait));
    expect(seen, KIB, payload(job.previous, 0), NO_STREAM);
    meet();
}

TEST(a_destroy_delivers_what_kernels_have_put, .ranks = {2})
{
    site_t site = site_new(MEMORY_DEVICE, 100 * KIB);
    buffer_t out = buffer_new(MEMORY_DEVICE, 100 * KIB);
    kernel_t put = kernel_new(KERNEL_PUT, &site);
    put.buffer = out.data, put.bytes = out.bytes;
    meet();
    if (job.rank == 0) {
        fill(out, payload(0, 0), job.stream);
        test_sleep_ms(10); /* so that the progress thread naps */
        kernel_launch(&put);
        CHECK(kernel_result(&put));
        OK(test_comm_destroy());
    } else {
        OK(wait_as(BY_THREAD, site.own, 1));
        expect(site.memory, out.bytes, payload(0, 0), NO_STREAM);
    }
}

TEST(a_bad_put_is_false, .ranks = {2})
{
    site_t site = site_new(MEMORY_DEVICE, KIB);
    buffer_t out = buffer_new(MEMORY_DEVICE, KIB);
    fill(out, payload(0, 0), NO_STREAM);
    site_grant(&site, &(ferry_range_t){100, 100}, 1, FERRY_MAY_PUT);
    kernel_t kernel = kernel_new(KERNEL_PUT, &site);
    kernel.buffer = out.data, kernel.bytes = 8;
    for (int i = 0; i < 4; i++) {
        kernel.offset = i == 0 ? 93 : i == 1 ? SIZE_MAX - 3 : 0;
        if (i == 2)
            kernel.out = kernel.in;
        if (i == 3) {
            site_grant(&site, NULL, 0, FERRY_MAY_GET);
            OK(ferry_key_view(job.comm, site.theirs, job.stream, &kernel.out));
        }
        kernel_launch(&kernel);
        CHECK(!kernel_result(&kernel));
    }
    kernel.kind = KERNEL_WAIT, kernel.in = kernel.out;
    kernel_launch(&kernel);
    CHECK(!kernel_result(&kernel));
    OK(ferry_flush(job.comm));
    meet();
    expect(site.memory, 0, 0, NO_STREAM);
}
