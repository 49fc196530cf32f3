/* Cases with every outcome, on which tests/tools/test_harness.py tries the harness itself. */
#include "internal.h"

#include <stdlib.h>

__typeof__(device_open) __real_device_open, __wrap_device_open;

const char *__wrap_device_open(void)
{
    return getenv("SAMPLE_NO_DEVICE") ? "the device is gone" : __real_device_open();
}

TEST(needs_no_device, .ranks = {1}, .flags = TEST_COLD)
{
}

TEST(passes, .ranks = {1, 2}, .flags = TEST_NO_COMM)
{
}

TEST(skips, .ranks = {1, 2}, .flags = TEST_NO_COMM)
{
    test_skip("the moon is down");
}

TEST(fails, .ranks = {1}, .flags = TEST_NO_COMM)
{
    FAIL("as it should");
}

TEST(loses_the_device, .ranks = {1}, .flags = TEST_NO_COMM, .env = "SAMPLE_NO_DEVICE=1")
{
}

TEST(comes_last, .ranks = {1}, .flags = TEST_NO_COMM)
{
}

TEST(is_long, .ranks = {1}, .flags = TEST_NO_COMM | TEST_FULL_ONLY)
{
}
