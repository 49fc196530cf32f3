/* launch-rank ACTION [NUMBER]: one rank for the launcher tests, on the public API alone.
 *
 * It prints "ok rank=0 size=2 ..." and exits with 0, or "failed (status): message" and 3. */
#include "check.h"

#include <ferry/device.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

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

static void finish(void)
{
    destroy();
    printf("ok rank=%d size=%d\n", rank, size);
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
    ferry_peer_info_t next = {.struct_size = sizeof next};
    must(ferry_peer_info(comm, (rank + 1) % size, &next));
    for (int peer = 0; peer < size; peer++) {
        ferry_peer_info_t info = {.struct_size = sizeof info};
        must(ferry_peer_info(comm, peer, &info));
        connected += peer != rank && info.connected;
    }
    int local_rank = ferry_local_rank(comm);
    int local_size = ferry_local_size(comm);
    destroy();
    printf("ok rank=%d size=%d local_rank=%d local_size=%d host=%s device=%s connected=%d "
           "transports=%s\n",
           rank, size, local_rank, local_size, host, device, connected, next.transports);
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
    finish();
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

/* Says that it has come this far, and waits until the test has made the file of that name. */
static void rest_until(const char *name)
{
    char path[512];
    snprintf(path, sizeof path, "%s/%s", getenv("TMPDIR"), name);
    printf("awaiting %s\n", name);
    while (access(path, F_OK) != 0)
        pause_ms(5);
}

static void set_limit(int resource, long value)
{
    struct rlimit limit;
    CHECK(getrlimit(resource, &limit) == 0);
    limit.rlim_cur = (rlim_t)value;
    CHECK(setrlimit(resource, &limit) == 0);
}

static void leave_address_space(long kibibytes)
{
    char pages[64];
    FILE *file = fopen("/proc/self/statm", "re");
    CHECK(file && fgets(pages, sizeof pages, file) && fclose(file) == 0);
    set_limit(RLIMIT_AS, strtol(pages, NULL, 10) * sysconf(_SC_PAGESIZE) + kibibytes * 1024);
}

/* Takes nothing from the heap, unlike pass_ring. */
static void swap_static(long round)
{
    static uint64_t out[MIB / sizeof(uint64_t)], in[COUNT(out)];
    int previous = (rank + size - 1) % size;
    for (size_t i = 0; i < COUNT(out); i++)
        out[i] = word_of(rank, round, i);
    must(ferry_irecv(comm, in, sizeof in, previous, round, ferry_no_stream(), NULL));
    must(ferry_isend(comm, out, sizeof out, (rank + 1) % size, round, ferry_no_stream(), NULL));
    must(ferry_flush(comm));
    for (size_t i = 0; i < COUNT(in); i++)
        CHECK(in[i] == word_of(previous, round, i));
}

static void cramped(long kibibytes)
{
    leave_address_space(kibibytes);
    create();
    swap_static(0);
    finish();
}

static void cramped_later(long kibibytes)
{
    create();
    leave_address_space(kibibytes);
    rest_until("first");
    swap_static(0);
    finish();
}

/* The limit counts all of a user's threads, and does not bind root. */
static void crowded(long threads)
{
    CHECK(setuid(2000000 + (uid_t)getpid()) == 0);
    set_limit(RLIMIT_NPROC, 1 + threads);
    create();
    finish();
}

static void leave_descriptors(long spare)
{
    int last = 0;
    set_limit(RLIMIT_NOFILE, 200);
    for (int fd; (fd = dup(STDOUT_FILENO)) >= 0;)
        last = fd;
    for (int i = 0; i < spare; i++)
        close(last - i);
}

static void spent(long spare)
{
    create();
    leave_descriptors(spare);
    rest_until("first");
    swap_static(0);
    finish();
}

static void spent_later(long spare)
{
    create();
    pass_ring(FERRY_MEMORY_HOST, 8, 0);
    leave_descriptors(spare);
    rest_until("first");
    for (long round = 1; round < 8; round++)
        swap_static(round);
    finish();
}

/* The peer of those. With `rounds` it connects before it rests. */
static void waiting(long rounds)
{
    create();
    if (rounds)
        pass_ring(FERRY_MEMORY_HOST, 8, 0);
    rest_until("second");
    for (long round = rounds > 0; round <= rounds; round++)
        swap_static(round);
    finish();
}

/* The report goes to a copy of stdout. The stream that UCX logs to stays as it is. */
static void close_standard(int first, int last)
{
    stdout = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 100), "w");
    CHECK(stdout && setvbuf(stdout, NULL, _IOLBF, 0) == 0);
    for (int fd = first; fd <= last; fd++)
        CHECK(close(fd) == 0);
}

static void daemonic(long unused)
{
    (void)unused;
    close_standard(STDIN_FILENO, STDERR_FILENO);
    create();
    swap_static(0);
    for (int fd = 0; fd < 3; fd++)
        CHECK(write(fd, "any text", 8) < 0 && errno == EBADF);
    finish();
}

static void make_ferry_log(void)
{
    ferry_comm_t *talker;
    CHECK(setenv("FERRY_BOOTSTRAP", "none", 1) == 0 && setenv("FERRY_LOG", "info", 1) == 0);
    must(ferry_comm_create(NULL, &talker));
    must(ferry_comm_destroy(talker));
}

/* The peer's connection takes the closed descriptor. UCX logs to stdout, and Ferry to stderr. */
static void daemonic_later(long fd)
{
    struct stat taker;
    create();
    close_standard((int)fd, (int)fd);
    puts("closed");
    while (fstat((int)fd, &taker) != 0)
        pause_ms(1);
    if (fd == STDERR_FILENO)
        make_ferry_log();
    swap_static(0);
    finish();
}

static void describe(long unused)
{
    char text[8192];
    (void)unused;
    ferry_describe(text, sizeof text);
    puts(text);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(long number);
    } actions[] = {
        {"ring", ring},
        {"cycles", cycles},
        {"doomed", doomed},
        {"flow", flow},
        {"busy", busy},
        {"ticking", ticking},
        {"cramped", cramped},
        {"cramped_later", cramped_later},
        {"crowded", crowded},
        {"spent", spent},
        {"spent_later", spent_later},
        {"waiting", waiting},
        {"daemonic", daemonic},
        {"describe", describe},
        {"daemonic_later", daemonic_later},
    };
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
