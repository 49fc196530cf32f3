/* The time from nothing to a communicator and a usable device, with the device opened before the
 * bootstrap or during it. A process starts CUDA only once, so each rank has a new child do it, and
 * carries that child's allgathers over a socket. */
#include "workloads/startup.h"

#include "job.h"
#include "workload.h"

#include <errno.h>
#include <ferry/device.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    REPEATS = 3
};

typedef struct {
    int rank, size;
    ferry_device_t device;
    int overlap;
} order_t;

/* From the child: a part of an allgather, or with no bytes its result. */
typedef struct {
    size_t bytes;
    double seconds;
} notice_t;

static void put(int fd, const void *data, size_t bytes)
{
    if (send(fd, data, bytes, MSG_NOSIGNAL) != (ssize_t)bytes)
        die("startup: cannot write to the other process");
}

static void get(int fd, void *data, size_t bytes)
{
    if (recv(fd, data, bytes, MSG_WAITALL) != (ssize_t)bytes)
        die("startup: the other process has ended");
}

static int allgather_through_parent(void *order, const void *mine, void *all, size_t bytes)
{
    put(STDIN_FILENO, &(notice_t){.bytes = bytes}, sizeof(notice_t));
    put(STDIN_FILENO, mine, bytes);
    get(STDIN_FILENO, all, bytes * (size_t)((order_t *)order)->size);
    return 0;
}

int startup_main(void)
{
    order_t order;
    get(STDIN_FILENO, &order, sizeof order);
    ferry_config_t config = FERRY_CONFIG_INIT;
    config.allgather = allgather_through_parent;
    config.allgather_context = &order;
    config.rank = order.rank;
    config.size = order.size;
    ferry_comm_t *comm;
    ferry_stream_t stream;

    double start = now();
    must(ferry_device_open(order.device));
    if (!order.overlap)
        must(ferry_stream_current(order.device, &stream));
    must(ferry_comm_create(&config, &comm));
    must(ferry_stream_current(order.device, &stream));
    put(STDIN_FILENO, &(notice_t){.seconds = now() - start}, sizeof(notice_t));

    get(STDIN_FILENO, &order, sizeof order); /* when every child has its result */
    must(ferry_comm_destroy(comm));
    must(ferry_device_close(order.device));
    return 0;
}

static pid_t spawn(int *link)
{
    int ends[2];
    pid_t child;
    posix_spawn_file_actions_t actions;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        die("startup: socketpair: %s", strerror(errno));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    int error = posix_spawn(&child, "/proc/self/exe", &actions, NULL,
                            (char *[]){"ferry-bench", STARTUP_OPTION, NULL}, environ);
    if (error)
        die("startup: cannot start a process: %s", strerror(error));
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    *link = ends[0];
    return child;
}

static void relay_allgather(int link, size_t bytes)
{
    char *all = allocate((size_t)job.size + 1, bytes), *mine = all + (size_t)job.size * bytes;
    get(link, mine, bytes);
    job_allgather(mine, all, bytes);
    put(link, all, (size_t)job.size * bytes);
    free(all);
}

/* Returns the slowest child's seconds. */
static double time_start(order_t order)
{
    int link, outcome;
    notice_t notice;
    pid_t child = spawn(&link);
    job_barrier();
    put(link, &order, sizeof order);
    for (get(link, &notice, sizeof notice); notice.bytes; get(link, &notice, sizeof notice))
        relay_allgather(link, notice.bytes);
    double seconds = job_max(notice.seconds);
    put(link, &order, sizeof order);
    if (waitpid(child, &outcome, 0) != child || outcome != 0)
        die("startup: the child failed");
    close(link);
    return seconds;
}

static void run(batch_t *batch)
{
    ferry_device_t cpu = {FERRY_DEVICE_CPU, 0};
    ferry_device_t device = batch->device->is_gpu ? ferry_device_current() : cpu;
    double seconds[2][REPEATS];
    for (int i = 0; i < 2 * REPEATS; i++)
        seconds[i % 2][i / 2] = time_start((order_t){job.rank, job.size, device, i % 2});
    double serial = percentile(seconds[0], REPEATS, 0.5);
    double overlapped = percentile(seconds[1], REPEATS, 0.5);
    figures_add(&batch->figures, "serial_ms", serial * 1e3);
    figures_add(&batch->figures, "overlapped_ms", overlapped * 1e3);
    figures_add(&batch->figures, "speedup", serial / overlapped);
}

const workload_t startup_workload = {.name = "startup",
                                     .summary = "opening the device before or during the bootstrap",
                                     .run = run,
                                     .size = sizeof(int64_t),
                                     .everyone = true,
                                     .needs_streams = true,
                                     .ferry_only = true,
                                     .once = true};
