/* launch-rank ACTION [NUMBER]: one rank for the launcher tests, on the public API alone.
 *
 * It prints "ok rank=0 size=2 ..." and exits with 0, or "failed (status): message" and 3. */
#include "check.h"

#include <ferry/device.h>

#include <dirent.h>
#include <signal.h>
#include <sys/time.h>
#include <time.h>

#define MIB ((size_t)1 << 20)

static const ferry_device_t cpu = {FERRY_DEVICE_CPU, 0};
static ferry_comm_t *comm;
static int rank, size;

/* libpmix leaks a few bytes of its own for each process. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libpmix";
}

const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}

static void pause_ms(long ms)
{
    struct timespec span = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&span, &span) != 0) {
    }
}

static void must(ferry_status_t status)
{
    if (status == FERRY_OK)
        return;
    printf("failed (%s): %s\n", ferry_status_string(status), ferry_last_error());
    /* A launcher ends the other ranks, before they have spoken, as soon as one exits. */
    if (getenv("FERRY_TEST_LINGER"))
        pause_ms(2000);
    if (comm)
        ferry_comm_abort(comm);
    ferry_comm_destroy(comm);
    exit(3);
}

static void create(void)
{
    must(ferry_comm_create(NULL, &comm));
    rank = ferry_rank(comm);
    size = ferry_size(comm);
}

static void destroy(void)
{
    ferry_comm_t *ending = comm;
    comm = NULL;
    must(ferry_comm_destroy(ending));
}

/* Sends to the next rank and receives from the previous one. Returns the route of the latter. */
static const char *pass_ring(ferry_memory_kind_t kind, size_t bytes, long round)
{
    int previous = (rank + size - 1) % size;
    size_t count = bytes / sizeof(uint64_t);
    void *memory;
    ferry_request_t send;
    ferry_message_t got;
    must(ferry_alloc(cpu, kind, 2 * bytes, &memory));
    uint64_t *out = memory;
    uint64_t *in = out + count;
    for (size_t i = 0; i < count; i++) {
        out[i] = word_of(rank, round, i);
        in[i] = 0;
    }
    must(ferry_isend(comm, out, bytes, (rank + 1) % size, round, ferry_no_stream(), &send));
    must(ferry_recv(comm, in, bytes, previous, round, ferry_no_stream(), &got));
    must(ferry_wait(comm, send, FERRY_FOREVER, NULL));
    CHECK(got.bytes == bytes);
    for (size_t i = 0; i < count; i++)
        CHECK(in[i] == word_of(previous, round, i));
    must(ferry_free(memory));
    return ferry_route_string(got.route);
}

static void ring(long mebibytes)
{
    size_t bytes = mebibytes ? (size_t)mebibytes * MIB : MIB / 4;
    create();
    pass_ring(FERRY_MEMORY_HOST, 8, 0);
    const char *host = pass_ring(FERRY_MEMORY_HOST, bytes, 1);
    const char *device = pass_ring(FERRY_MEMORY_DEVICE, bytes, 2);
    int connected = 0;
    for (int peer = 0; peer < size; peer++) {
        ferry_peer_info_t info = {.struct_size = sizeof info};
        must(ferry_peer_info(comm, peer, &info));
        connected += peer != rank && info.connected;
    }
    int local_rank = ferry_local_rank(comm);
    int local_size = ferry_local_size(comm);
    destroy();
    printf("ok rank=%d size=%d local_rank=%d local_size=%d host=%s device=%s connected=%d\n", rank,
           size, local_rank, local_size, host, device, connected);
}

static int entries_in(const char *path)
{
    int count = 0;
    DIR *folder = opendir(path);
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* The first cycle sets the baseline, since PMIx and UCX keep what they start. */
static void cycles(long count)
{
    int descriptors = 0;
    int threads = 0;
    for (long round = 0; round < count; round++) {
        create();
        pass_ring(FERRY_MEMORY_HOST, 8, round);
        destroy();
        if (round % size == rank)
            pause_ms(20);
        if (round == 0) {
            descriptors = entries_in("/proc/self/fd");
            threads = entries_in("/proc/self/task");
        }
    }
    /* A joined thread stays listed for a moment. */
    for (int tries = 0; tries < 100 && entries_in("/proc/self/task") > threads; tries++)
        pause_ms(10);
    CHECK(entries_in("/proc/self/fd") == descriptors);
    CHECK(entries_in("/proc/self/task") <= threads);
    printf("ok rank=%d size=%d\n", rank, size);
}

/* For a start that must fail, and leave nothing open. */
static void doomed(long unused)
{
    (void)unused;
    int descriptors = entries_in("/proc/self/fd");
    ferry_status_t status = ferry_comm_create(NULL, &comm);
    CHECK(status != FERRY_OK && entries_in("/proc/self/fd") == descriptors);
    must(status);
}

/* Rank 0 sends to rank 1 until that fails. */
static void flow(long on_device)
{
    const size_t bytes = 32 * MIB;
    void *buffer;
    create();
    must(ferry_alloc(cpu, on_device ? FERRY_MEMORY_DEVICE : FERRY_MEMORY_HOST, bytes, &buffer));
    memset(buffer, 1, bytes);
    for (long round = 0;; round++) {
        must(rank == 0 ? ferry_send(comm, buffer, bytes, 1, 7, ferry_no_stream())
                       : ferry_recv(comm, buffer, bytes, 0, 7, ferry_no_stream(), NULL));
        if (round == 0)
            puts("flowing");
    }
}

/* Rank 1 computes, without a call to Ferry, while the others wait for it. */
static void busy(long seconds)
{
    create();
    pass_ring(FERRY_MEMORY_HOST, 8, 0);
    for (time_t end = time(NULL) + seconds + 1; rank == 1 && time(NULL) < end;) {
    }
    pass_ring(FERRY_MEMORY_DEVICE, MIB, 1);
    destroy();
    printf("ok rank=%d size=%d\n", rank, size);
}

static void on_tick(int number)
{
    (void)number;
}

/* Without SA_RESTART, so that every blocking call is interrupted. */
static void ticking(long mebibytes)
{
    const struct sigaction action = {.sa_handler = on_tick};
    const struct itimerval every_ms = {{0, 1000}, {0, 1000}};
    CHECK(sigaction(SIGALRM, &action, NULL) == 0 && setitimer(ITIMER_REAL, &every_ms, NULL) == 0);
    ring(mebibytes);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(long number);
    } actions[] = {{"ring", ring}, {"cycles", cycles}, {"doomed", doomed},
                   {"flow", flow}, {"busy", busy},     {"ticking", ticking}};
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGINT, SIG_DFL); /* a shell ignores it in background jobs */
    for (size_t i = 0; argc > 1 && i < COUNT(actions); i++) {
        if (strcmp(argv[1], actions[i].name) == 0) {
            actions[i].run(argc > 2 ? strtol(argv[2], NULL, 10) : 0);
            return 0;
        }
    }
    fprintf(stderr, "unknown action\n");
    return 2;
}
