/* The ranks of the run, and the untimed messages with which they keep in step. */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include "util.h"

typedef struct {
    int rank, size;
    ferry_comm_t *comm;
    bool over_mpi;
    bool on_gpu; /* every rank has a GPU open */
    int hosts;
    char gpu[256];      /* this rank's model, or empty */
    bool shared_gpu;    /* some two ranks use one GPU */
    int mps;            /* 1 on, 0 off, -1 unknown */
    void (*idle)(void); /* called while waiting for another rank */
} job_t;

extern job_t job;

/* Opens this rank's GPU if `want_gpu` and there is one, and joins the other ranks. */
void job_start(bool want_gpu);
void job_stop(void);

/* Another communicator of all ranks, with connections of its own. */
ferry_comm_t *job_new_comm(void);

/* Every rank calls these. */
void job_allgather(const void *mine, void *all, size_t bytes);
void job_broadcast(void *data, size_t bytes, int root);
double job_max(double mine);
void job_barrier(void);

/* This rank and `peer` call it. Returns the larger of their values. */
double job_pair_max(int peer, double mine);

/* Control messages go over MPI when there is one, so that they do not wake Ferry's progress thread
 * just before another library is timed. One message is in flight at a time. */
typedef struct {
    void (*start)(bool send, void *data, size_t bytes, int peer);
    bool (*finished)(void);
} control_t;

/* Starts MPI, sets job.rank and job.size, and returns its control channel. */
const control_t *job_start_mpi(bool on_gpu);
void job_stop_mpi(void);

#endif
