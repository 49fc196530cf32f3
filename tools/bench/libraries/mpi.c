/* MPI's default error handler ends the job, so no call here is checked. */
#include "job.h"
#include "library.h"

#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif
#include <stdio.h>
#include <string.h>

enum {
    TAG = 0
};

static MPI_Request requests[TRANSFER_LIMIT];
static MPI_Datatype column_type;
static columns_t column_shape; /* of column_type, or all zero */

/* Open MPI claims CUDA support even when the UCX beneath it would crash on a GPU pointer. */
static bool is_cuda_aware(void)
{
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
    return job.on_gpu && MPIX_Query_cuda_support() && ucx_has_cuda();
#else
    return false;
#endif
}

static void open_mpi(library_state_t *state)
{
    if (!job.over_mpi) {
        library_refuse(state, "the ranks were not started through MPI");
        return;
    }
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    snprintf(state->text, sizeof state->text, "%.*s", (int)strcspn(version, ",\n"), version);
    state->takes_gpu_pointers = is_cuda_aware();
}

static void post(const group_t *group)
{
    for (size_t i = 0; i < group->count; i++) {
        const transfer_t *t = &group->transfers[i];
        if (t->send)
            MPI_Isend(t->buffer, (int)t->bytes, MPI_BYTE, t->peer, TAG, MPI_COMM_WORLD,
                      &requests[i]);
        else
            MPI_Irecv(t->buffer, (int)t->bytes, MPI_BYTE, t->peer, TAG, MPI_COMM_WORLD,
                      &requests[i]);
    }
}

static void wait_posted(const group_t *group)
{
    MPI_Waitall((int)group->count, requests, MPI_STATUSES_IGNORE);
}

static bool exchange(const group_t *group)
{
    const transfer_t *t = group->transfers;
    if (group->count != 1)
        return false;
    if (t->send)
        MPI_Send(t->buffer, (int)t->bytes, MPI_BYTE, t->peer, TAG, MPI_COMM_WORLD);
    else
        MPI_Recv(t->buffer, (int)t->bytes, MPI_BYTE, t->peer, TAG, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    return true;
}

static void free_column_type(void)
{
    if (column_shape.rows)
        MPI_Type_free(&column_type);
    column_shape = (columns_t){0};
}

/* The datatype is made once for each shape, in the warm-up. */
static void swap_columns(const columns_t *columns, ferry_stream_t stream)
{
    (void)stream;
    if (columns->rows != column_shape.rows || columns->item_bytes != column_shape.item_bytes ||
        columns->pitch != column_shape.pitch) {
        free_column_type();
        MPI_Type_vector((int)columns->rows, (int)columns->item_bytes, (int)columns->pitch, MPI_BYTE,
                        &column_type);
        MPI_Type_commit(&column_type);
        column_shape = *columns;
    }
    MPI_Irecv(columns->recv, 1, column_type, columns->peer, TAG, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(columns->send, 1, column_type, columns->peer, TAG, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void all_reduce(const void *send, void *recv, size_t bytes, ferry_stream_t stream)
{
    (void)stream;
    MPI_Allreduce(send, recv, (int)(bytes / sizeof(uint32_t)), MPI_UINT32_T, MPI_SUM,
                  MPI_COMM_WORLD);
}

static void all_gather(const void *send, void *recv, size_t bytes, ferry_stream_t stream)
{
    (void)stream;
    MPI_Allgather(send, (int)bytes, MPI_BYTE, recv, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static void reduce_scatter(const void *send, void *recv, size_t bytes, ferry_stream_t stream)
{
    (void)stream;
    MPI_Reduce_scatter_block(send, recv, (int)(bytes / sizeof(uint32_t)), MPI_UINT32_T, MPI_SUM,
                             MPI_COMM_WORLD);
}

static void all_to_all(const void *send, void *recv, size_t bytes, ferry_stream_t stream)
{
    (void)stream;
    MPI_Alltoall(send, (int)bytes, MPI_BYTE, recv, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static collective_fn *const collectives[COLLECTIVES] = {
    [ALL_REDUCE] = all_reduce,
    [ALL_GATHER] = all_gather,
    [REDUCE_SCATTER] = reduce_scatter,
    [ALL_TO_ALL] = all_to_all,
};

const library_t mpi_library = {.name = "mpi",
                               .summary = "MPI, after a stream synchronisation",
                               .open = open_mpi,
                               .post = post,
                               .wait = wait_posted,
                               .close = free_column_type,
                               .exchange = exchange,
                               .swap_columns = swap_columns,
                               .collectives = collectives};
