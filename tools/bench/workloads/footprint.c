/* What a new communicator costs rank 0 before it has connections, and what each peer adds. */
#include "environment.h"
#include "job.h"
#include "workload.h"

#include <dirent.h>
#include <malloc.h>

typedef struct {
    double seconds, bytes, descriptors;
} usage_t;

static usage_t usage(void)
{
    usage_t used = {now(), resident_bytes(), 0};
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        die("cannot list /proc/self/fd");
    while (readdir(folder))
        used.descriptors++;
    closedir(folder);
    return used;
}

static void greet(batch_t *batch, ferry_comm_t *comm, int peer)
{
    int64_t mine = job.rank, theirs = -1;
    ferry_stream_t none = ferry_no_stream();
    if (batch->leader)
        must(ferry_send(comm, &mine, sizeof mine, peer, 0, none));
    must(ferry_recv(comm, &theirs, sizeof theirs, peer, 0, none, NULL));
    if (!batch->leader)
        must(ferry_send(comm, &mine, sizeof mine, peer, 0, none));
    batch->wrong |= theirs != peer;
}

static void run(batch_t *batch)
{
    int mark = environment_mark();
    environment_default("FERRY_CONNECT", "lazy");
    malloc_trim(0);
    batch_start(batch);
    usage_t before = usage();
    ferry_comm_t *comm = job_new_comm();
    usage_t created = usage();
    environment_restore(mark);

    if (!batch->leader)
        greet(batch, comm, 0);
    for (int peer = 1; batch->leader && peer < job.size; peer++)
        greet(batch, comm, peer);
    usage_t connected = usage();
    job_barrier();
    must(ferry_comm_destroy(comm));

    double peers = job.size - 1;
    figures_t *figures = &batch->figures;
    figures_add(figures, "create_ms", (created.seconds - before.seconds) * 1e3);
    figures_add(figures, "create_kib", (created.bytes - before.bytes) / (double)KIB);
    figures_add(figures, "peer_us", (connected.seconds - created.seconds) * 1e6 / peers);
    figures_add(figures, "peer_kib", (connected.bytes - created.bytes) / (double)KIB / peers);
    figures_add(figures, "peer_descriptors", (connected.descriptors - created.descriptors) / peers);
}

const workload_t footprint_workload = {.name = "footprint",
                                       .summary =
                                           "start-up time and memory, and their cost per peer",
                                       .run = run,
                                       .size = sizeof(int64_t),
                                       .everyone = true,
                                       .ferry_only = true,
                                       .host_only = true,
                                       .once = true};
