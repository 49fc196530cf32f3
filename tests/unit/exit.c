/* A process that exits with a live communicator, while another thread is at the list of engines. */
#include "comm/engine/exit.h"
#include "comm/engine/progress.h"
#include "harness.h"
#include "lock_check.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STOPPED = 10,
    STILL_RUNNING
};

static atomic_bool list_is_locked, exiting, stopped;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
__typeof__(fy_progress_stop_unlocked) __real_fy_progress_stop_unlocked,
    __wrap_fy_progress_stop_unlocked;

void __wrap_fy_progress_stop_unlocked(fy_engine_t *engine)
{
    __real_fy_progress_stop_unlocked(engine);
    stopped = true;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* It runs after the library's destructors, as UCX's do. */
__attribute__((destructor(101))) static void report(void)
{
    if (exiting)
        _exit(stopped ? STOPPED : STILL_RUNNING);
}

static void linger(void)
{
    list_is_locked = true;
    test_sleep_ms(200);
}

static void *hold_the_list(void *unused)
{
    static fy_engine_t unlisted;
    after_next_lock = linger;
    fy_exit_unregister(&unlisted);
    return unused;
}

static _Noreturn void exit_beside_it(void)
{
    ferry_comm_t *comm;
    pthread_t thread;
    if (ferry_comm_create(NULL, &comm) || pthread_create(&thread, NULL, hold_the_list, NULL))
        _exit(1);
    while (!list_is_locked)
        test_sleep_ms(1);
    exiting = true;
    exit(0);
}

TEST(the_threads_are_stopped_all_the_same, .ranks = {1}, .flags = TEST_COLD | TEST_CPU,
     .env = "FERRY_BOOTSTRAP=none")
{
    int how = 0;
    pid_t child = fork();
    if (child == 0)
        exit_beside_it();
    EQUAL(waitpid(child, &how, 0), child);
    CHECK(WIFEXITED(how));
    EQUAL(WEXITSTATUS(how), STOPPED);
}
