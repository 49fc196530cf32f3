/* Makes a Ferry communicator from an MPI one. The adapter is compiled with your program, against
 * your MPI, so libferry itself depends on none. */
#ifndef FERRY_MPI_H
#define FERRY_MPI_H

#include <ferry.h>

#include <limits.h>
#include <mpi.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The ferry_allgather_fn of ferry_comm_create_mpi. `context` points to the MPI_Comm. */
static inline int ferry_mpi_allgather(void *context, const void *mine, void *all, size_t bytes)
{
    if (bytes > (size_t)INT_MAX)
        return -1;
    return MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE,
                         *(MPI_Comm *)context) != MPI_SUCCESS;
}

/** Like ferry_comm_create, with the ranks of `mpi`, all of which call it. Ferry uses `mpi` only
 *  during this call, and only on the calling thread. `config` may be NULL; its `allgather`, `rank`
 *  and `size` are ignored. MPI_COMM_NULL, an intercommunicator, and a call before MPI_Init or
 *  after MPI_Finalize all give FERRY_ERR_INVALID, for a size of 0. */
static inline ferry_status_t ferry_comm_create_mpi(MPI_Comm mpi, const ferry_config_t *config,
                                                   ferry_comm_t **comm)
{
    ferry_config_t adapted = FERRY_CONFIG_INIT;
    int started = 0;
    int finished = 0;
    int inter = 0;

    if (config) {
        /* ferry_comm_create judges a struct_size that is too small. */
        size_t known = config->struct_size < sizeof adapted ? config->struct_size : sizeof adapted;
        memcpy(&adapted, config, known);
        adapted.struct_size = known;
    }
    adapted.allgather = ferry_mpi_allgather;
    adapted.allgather_context = &mpi;
    adapted.rank = 0;
    adapted.size = 0;

    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    if (started && !finished && mpi != MPI_COMM_NULL &&
        MPI_Comm_test_inter(mpi, &inter) == MPI_SUCCESS && !inter) {
        MPI_Comm_rank(mpi, &adapted.rank);
        MPI_Comm_size(mpi, &adapted.size);
    }
    return ferry_comm_create(&adapted, comm);
}

#ifdef __cplusplus
}
#endif

#endif
