/* Starts MPI with the settings that its users would choose, and carries control messages on it. */
#include "environment.h"
#include "job.h"
#include "library.h"
#include "options.h"

#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

enum {
    CONTROL_TAG = 32767
};

static MPI_Request request;

static void start(bool send, void *data, size_t bytes, int peer)
{
    if (send)
        MPI_Isend(data, (int)bytes, MPI_BYTE, peer, CONTROL_TAG, MPI_COMM_WORLD, &request);
    else
        MPI_Irecv(data, (int)bytes, MPI_BYTE, peer, CONTROL_TAG, MPI_COMM_WORLD, &request);
}

static bool finished(void)
{
    int done;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done;
}

static const control_t control = {.start = start, .finished = finished};

static void tune(bool on_gpu)
{
    /* Without an RDMA card Open MPI passes over UCX, which has its fastest GPU path. */
    if (on_gpu || options.tcp) {
        environment_default("OMPI_MCA_pml", "ucx,ob1");
        environment_default("OMPI_MCA_pml_ucx_tls", "any");
        environment_default("OMPI_MCA_pml_ucx_devices", "any");
    }
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
    if (on_gpu)
        environment_default("OMPI_MCA_opal_cuda_support", "1");
#endif
    if (options.tcp) {
        environment_default("OMPI_MCA_btl", "tcp,self");
        environment_default("OMPI_MCA_btl_tcp_if_include", "lo");
    }
    ucx_tune();
}

const control_t *job_start_mpi(bool on_gpu)
{
    int mark = environment_mark(), provided;
    tune(on_gpu);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    environment_restore(mark);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    return &control;
}

void job_stop_mpi(void)
{
    MPI_Finalize();
}
