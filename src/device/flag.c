#include "device/flag.h"

#include "base/thread.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int sleepers;

void fy_flag_raise(uint32_t *flag, uint32_t value)
{
    fy_flag_write(flag, value);
    if (atomic_load(&sleepers))
        syscall(SYS_futex, flag, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void fy_flag_raise_remote(uint32_t *flag, uint32_t from, uint32_t to, bool wake)
{
    if (__atomic_compare_exchange_n(flag, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) &&
        wake)
        syscall(SYS_futex, flag, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void fy_flag_await(uint32_t *flag, uint32_t value, int64_t spin)
{
    int64_t start = fy_now();
    for (int64_t now = start; now - start < spin; now = fy_now()) {
        if (fy_flag_reached(flag, value))
            return;
        fy_relax(now, now - start);
    }
    sleepers++;
    for (uint32_t seen; (int32_t)((seen = fy_flag_read(flag)) - value) < 0;)
        syscall(SYS_futex, flag, FUTEX_WAIT, seen, NULL, NULL, 0);
    sleepers--;
}

void fy_flag_sleep(uint32_t *flag, uint32_t seen, int64_t limit)
{
    struct timespec span = fy_timespec(limit);
    sleepers++;
    syscall(SYS_futex, flag, FUTEX_WAIT, seen, &span, NULL, 0);
    sleepers--;
}
