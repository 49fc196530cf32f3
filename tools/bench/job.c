#include "job.h"

#include "device.h"
#include "environment.h"
#include "library.h"
#include "options.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A rank spins this long for a control message, so that a barrier releases all at one moment. */
#define SPIN_SECONDS 1e-3
#define NAP_SECONDS 1e-4

job_t job;
static const control_t *control;
static ferry_request_t control_request;

static void start_over_ferry(bool send, void *data, size_t bytes, int peer)
{
    ferry_stream_t none = ferry_no_stream();
    must(send ? ferry_isend(job.comm, data, bytes, peer, FERRY_TAG_MAX, none, &control_request)
              : ferry_irecv(job.comm, data, bytes, peer, FERRY_TAG_MAX, none, &control_request));
}

static bool finished_over_ferry(void)
{
    ferry_status_t status = ferry_test(job.comm, control_request, NULL);
    if (status == FERRY_PENDING)
        return false;
    must(status);
    return true;
}

static const control_t ferry_control = {.start = start_over_ferry, .finished = finished_over_ferry};

static void pass(bool send, void *data, size_t bytes, int peer)
{
    control->start(send, data, bytes, peer);
    for (double start = now(); !control->finished();) {
        if (job.idle)
            job.idle();
        if (now() - start > SPIN_SECONDS)
            sleep_for(job.size > 8 ? 20 * NAP_SECONDS : NAP_SECONDS);
        else if (job.size > 2)
            sched_yield();
    }
}

/* A star around rank 0, so that the other ranks connect only to those that a workload names. */
void job_allgather(const void *mine, void *all, size_t bytes)
{
    char *own = memcpy((char *)all + (size_t)job.rank * bytes, mine, bytes);
    if (job.rank != 0) {
        pass(true, own, bytes, 0);
        pass(false, all, (size_t)job.size * bytes, 0);
        return;
    }
    for (int peer = 1; peer < job.size; peer++)
        pass(false, (char *)all + (size_t)peer * bytes, bytes, peer);
    for (int peer = 1; peer < job.size; peer++)
        pass(true, all, (size_t)job.size * bytes, peer);
}

void job_broadcast(void *data, size_t bytes, int root)
{
    if (job.rank != root) {
        pass(false, data, bytes, root);
        return;
    }
    for (int peer = 0; peer < job.size; peer++)
        if (peer != root)
            pass(true, data, bytes, peer);
}

double job_max(double mine)
{
    double *all = allocate((size_t)job.size, sizeof *all);
    job_allgather(&mine, all, sizeof mine);
    double largest = percentile(all, (size_t)job.size, 1);
    free(all);
    return largest;
}

void job_barrier(void)
{
    job_max(0);
}

double job_pair_max(int peer, double mine)
{
    double theirs;
    bool first = job.rank > peer;
    pass(first, first ? &mine : &theirs, sizeof mine, peer);
    pass(!first, first ? &theirs : &mine, sizeof mine, peer);
    return fmax(mine, theirs);
}

static int allgather_for_ferry(void *context, const void *mine, void *all, size_t bytes)
{
    (void)context;
    job_allgather(mine, all, bytes);
    return 0;
}

/* Until there is a control channel, Ferry finds the other ranks by itself. */
ferry_comm_t *job_new_comm(void)
{
    ferry_config_t config = FERRY_CONFIG_INIT;
    if (control) {
        config.allgather = allgather_for_ferry;
        config.rank = job.rank;
        config.size = job.size;
    }
    /* Between two real hosts Ferry makes this choice unasked. */
    if (options.tcp && !getenv("FERRY_ROUTE"))
        config.route = FERRY_ROUTE_STAGED;
    ferry_comm_t *comm;
    must(ferry_comm_create(&config, &comm));
    return comm;
}

static bool wants_mpi(void)
{
    if (options.bootstrap != BOOTSTRAP_AUTO)
        return options.bootstrap == BOOTSTRAP_MPI;
    bool nested = getenv("FERRY_RANK") || getenv("TORCHELASTIC_RUN_ID");
    return BENCH_MPI && !nested && getenv("OMPI_COMM_WORLD_SIZE");
}

typedef struct {
    char host[64];
    gpu_t gpu;
} place_t;

static void survey(const gpu_t *gpu)
{
    place_t mine = {.gpu = *gpu}, *all = allocate((size_t)job.size, sizeof *all);
    gethostname(mine.host, sizeof mine.host - 1);
    job_allgather(&mine, all, sizeof mine);
    job.on_gpu = true;
    for (int i = 0; i < job.size; i++) {
        bool new_host = true;
        job.on_gpu &= all[i].gpu.open;
        for (int j = 0; j < i; j++) {
            new_host &= strcmp(all[i].host, all[j].host) != 0;
            job.shared_gpu |= memcmp(all[i].gpu.uuid, all[j].gpu.uuid, sizeof gpu->uuid) == 0;
        }
        job.hosts += new_host;
    }
    job.shared_gpu &= job.on_gpu;
    job.mps = all[0].gpu.mps;
    if (job.on_gpu)
        memcpy(job.gpu, gpu->name, sizeof job.gpu);
    free(all);
}

void job_start(bool want_gpu)
{
    gpu_t gpu = {.mps = -1};
#if BENCH_CUDA
    if (want_gpu) /* MPI and UCX want it chosen before they start */
        cuda_open(&gpu);
#else
    (void)want_gpu;
#endif
    if (options.tcp) {
        environment_default("UCX_NET_DEVICES", "lo");
        environment_default("UCX_TLS", gpu.open && ucx_has_cuda() ? "tcp,cuda_copy" : "tcp");
    }
    job.over_mpi = wants_mpi();
#if BENCH_MPI
    if (job.over_mpi)
        control = job_start_mpi(gpu.open);
#else
    if (job.over_mpi)
        die("--bootstrap mpi: this build has no MPI");
#endif
    job.comm = job_new_comm();
    job.rank = ferry_rank(job.comm);
    job.size = ferry_size(job.comm);
    if (!control)
        control = &ferry_control;
    survey(&gpu);
}

void job_stop(void)
{
    job_barrier();
    must(ferry_comm_destroy(job.comm));
#if BENCH_MPI
    if (job.over_mpi)
        job_stop_mpi();
#endif
}
