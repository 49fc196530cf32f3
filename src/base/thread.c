#include "base/thread.h"

#include "base/list.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define EXIT_TIME (100 * FY_MS)
#define LONGEST_NAP FY_MS

ferry_status_t fy_thread_start(pthread_t *thread, const char *name, void *(*main)(void *),
                               void *argument)
{
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(thread, NULL, main, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return fy_fail(FERRY_ERR_NOMEM,
                       "cannot start the thread %s; raise the process or memory limit "
                       "(ulimit -u, ulimit -v)",
                       name);
    pthread_setname_np(*thread, name);
    return FERRY_OK;
}

typedef struct {
    ferry_status_t (*run)(void *);
    void *argument;
    long id;
    ferry_status_t status;
    char error[FY_ERROR_MAX];
} call_t;

static void *run_call(void *argument)
{
    call_t *call = argument;
    call->id = syscall(SYS_gettid);
    call->status = call->run(call->argument);
    snprintf(call->error, sizeof call->error, "%s", ferry_last_error());
    return NULL;
}

ferry_status_t fy_thread_run(const char *name, ferry_status_t (*run)(void *), void *argument)
{
    pthread_t thread;
    call_t call = {.run = run, .argument = argument};
    ferry_status_t status = fy_thread_start(&thread, name, run_call, &call);
    if (status != FERRY_OK)
        return status;
    pthread_join(thread, NULL);
    /* A joined thread counts against the limits for as long as the kernel knows its id. */
    for (int64_t end = fy_now() + EXIT_TIME;
         syscall(SYS_tgkill, getpid(), call.id, 0) == 0 && fy_now() < end;)
        fy_sleep(10 * FY_US);
    return call.status == FERRY_OK ? FERRY_OK : fy_fail(call.status, "%s", call.error);
}

static ferry_status_t do_nothing(void *argument)
{
    (void)argument;
    return FERRY_OK;
}

ferry_status_t fy_thread_check(const char *name)
{
    return fy_thread_run(name, do_nothing, NULL);
}

static void leave_bound_cores(void)
{
    cpu_set_t bound;
    cpu_set_t others;
    if (sched_getaffinity(0, sizeof bound, &bound) || CPU_COUNT(&bound) > 2)
        return;
    /* The kernel narrows each mask to the cgroup, and refuses one that becomes empty. */
    CPU_ZERO(&others);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        CPU_SET(cpu, &others);
    sched_setaffinity(0, sizeof others, &others);
    if (sched_getaffinity(0, sizeof others, &others) || CPU_COUNT(&others) <= 4)
        return;
    CPU_XOR(&others, &others, &bound);
    sched_setaffinity(0, sizeof others, &others);
}

void fy_thread_tune(bool widen)
{
    prctl(PR_SET_TIMERSLACK, 1000);
    if (widen)
        leave_bound_cores();
}

unsigned fy_thread_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : (unsigned)CPU_COUNT(&allowed);
}

/* Until then, this thread takes it that no core of the host is free. */
static _Thread_local int64_t overloaded_until;

/* Whether the load average of the last minute is above 1.5 for each core. */
static bool host_is_overloaded(void)
{
    static _Atomic uint64_t cores; /* asked once, since that opens a file */
    struct sysinfo host;
    if (!cores)
        cores = (uint64_t)get_nprocs();
    return sysinfo(&host) == 0 && 2 * (uint64_t)host.loads[0] > 3 * cores << SI_LOAD_SHIFT;
}

/* Waking from a nap of 10 us takes about as long again, from the threads that are waited for. */
static int64_t nap_under_overload(int64_t idle)
{
    return FY_MIN(FY_MAX(idle / 4, 100 * FY_US), LONGEST_NAP);
}

/* A yield shows who else wants this core. A quick return means nobody, so yields can be rare. A
 * very slow one means a thread that never yields in turn, such as one in cudaStreamSynchronize;
 * against that only a sleeper gets the core back promptly. */
void fy_relax(int64_t now, int64_t idle)
{
    static _Thread_local bool shared;
    static _Thread_local int64_t hogged_until;
    if (idle < (shared ? FY_US : 30 * FY_US)) {
        fy_pause();
    } else if (now < hogged_until) {
        fy_sleep(now < overloaded_until ? nap_under_overload(idle) : 10 * FY_US);
    } else {
        sched_yield();
        int64_t away = fy_now() - now;
        shared = away > 3 * FY_US;
        if (away > 700 * FY_US) {
            hogged_until = now + 20 * FY_MS;
            overloaded_until = host_is_overloaded() ? now + 200 * FY_MS : 0;
        }
    }
}

int64_t fy_backoff(int64_t idle)
{
    if (fy_now() < overloaded_until)
        return nap_under_overload(idle);
    return FY_MIN(FY_MAX(idle / 64, 20 * FY_US), LONGEST_NAP);
}

void fy_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

void fy_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t until)
{
    struct timespec instant = fy_timespec(until);
    if (until == FY_NEVER)
        pthread_cond_wait(cond, mutex);
    else
        pthread_cond_timedwait(cond, mutex, &instant);
}

uint64_t fy_nonce(void)
{
    static atomic_uint_fast64_t calls;
    uint64_t value;
    if (getrandom(&value, sizeof value, GRND_NONBLOCK) == sizeof value)
        return value;
    return ((uint64_t)fy_now() + calls++) * UINT64_C(0x9e3779b97f4a7c15) ^ (uint64_t)getpid();
}
