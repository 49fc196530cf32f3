/* Barriers, gathers and events in shared memory, and requests to the parent. */
#include "internal.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

shared_t *shared;

int64_t test_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void test_sleep_us(int64_t microseconds)
{
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void test_sleep_ms(int64_t milliseconds)
{
    test_sleep_us(milliseconds * 1000);
}

void shared_changed(shared_t *segment)
{
    atomic_fetch_add(&segment->changes, 1);
    syscall(SYS_futex, &segment->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* Sleeps until `counter` reaches `count` or `excused` is set. The parent keeps the deadline. */
static void await_count(atomic_int *counter, int count, atomic_bool *excused)
{
    for (;;) {
        int seen = atomic_load(&shared->changes);
        if (atomic_load(counter) >= count || (excused && atomic_load(excused)))
            return;
        if (atomic_load(&shared->failed)) {
            print_pending_transfers();
            _exit(EXIT_FAILURE);
        }
        syscall(SYS_futex, &shared->changes, FUTEX_WAIT, seen, NULL, NULL, 0);
    }
}

void test_barrier(void)
{
    int arrivals = atomic_fetch_add(&shared->ranks[job.rank].arrivals, 1) + 1;
    shared_changed(shared);
    for (int rank = 0; rank < job.size; rank++)
        await_count(&shared->ranks[rank].arrivals, arrivals, &shared->ranks[rank].absent);
}

void test_allgather(const void *mine, void *all, size_t bytes)
{
    for (size_t done = 0; done < bytes; done += GATHER_CHUNK) {
        size_t part = bytes - done < GATHER_CHUNK ? bytes - done : GATHER_CHUNK;
        memcpy(shared->ranks[job.rank].gather, (const char *)mine + done, part);
        test_barrier();
        for (int rank = 0; rank < job.size; rank++)
            memcpy((char *)all + (size_t)rank * bytes + done, shared->ranks[rank].gather, part);
        test_barrier();
    }
}

bool test_on_all_ranks(bool condition)
{
    bool all[TEST_MAX_RANKS] = {false};
    test_allgather(&condition, all, sizeof condition);
    for (int rank = 0; rank < job.size; rank++)
        condition = condition && all[rank];
    return condition;
}

void test_signal(int event)
{
    atomic_fetch_add(&shared->events[event], 1);
    shared_changed(shared);
}

int test_signals(int event)
{
    return atomic_load(&shared->events[event]);
}

void test_await(int event, int count)
{
    await_count(&shared->events[event], count, NULL);
}

void tell_parent(const report_t *report)
{
    while (send(PARENT_FD, report, sizeof *report, MSG_NOSIGNAL) < 0 && errno == EINTR)
        continue;
}

static bool ask_parent(const report_t *request)
{
    int result = -1;
    tell_parent(request);
    while (recv(PARENT_FD, &result, sizeof result, 0) < 0 && errno == EINTR)
        continue;
    return result == 0;
}

void test_kill(int rank, int signal)
{
    if (!ask_parent(&(report_t){.kind = REPORT_KILL, .rank = rank, .signal = signal}))
        test_fail("signal %d did not have its usual effect on rank %d", signal, rank);
}

void test_reap(int rank)
{
    if (!ask_parent(&(report_t){.kind = REPORT_REAP, .rank = rank}))
        test_fail("rank %d did not exit", rank);
}

pid_t test_pid(int rank)
{
    return atomic_load(&shared->ranks[rank].pid);
}

void test_linger(void)
{
    for (;;)
        pause();
}

void test_leave(void)
{
    atomic_store(&shared->ranks[job.rank].absent, true);
    shared_changed(shared);
    _exit(EXIT_SUCCESS);
}
