/* A UCX worker with its links and threads. ferry_comm_create makes one, and the communicators that
 * are split from that one share it. One lock guards all of it. */
#ifndef FERRY_COMM_ENGINE_H
#define FERRY_COMM_ENGINE_H

#include "base/table.h"
#include "bootstrap/bootstrap.h"
#include "comm/channel.h"
#include "comm/helper.h"
#include "comm/op.h"
#include "comm/porter.h"
#include "comm/progress.h"
#include "comm/regions.h"
#include "comm/turn.h"
#include "comm/watch.h"

struct fy_engine {
    _Alignas(64) pthread_mutex_t lock;
    _Alignas(64) atomic_int contenders; /* threads that wait for the lock */
    atomic_int enqueuing;               /* calls that have flags watched and yet to be enqueued */

    _Alignas(64) fy_worker_t *worker;
    fy_link_t *links; /* one for each rank of the job */
    int rank, size;
    fy_progress_t progress;
    fy_device_t *direct_gpu; /* whose pointers UCX has been given */

    /* What fy_progress_settle has to do */
    fy_list_t failed_comms, doomed, poked_ops, poked_stations;

    fy_list_t congested; /* links whose ring is full */
    fy_list_t graphs;
    size_t links_on_ucx;
    unsigned polls;

    fy_op_store_t ops;
    fy_list_t deadlines; /* of operations, earliest first */
    fy_table_t messages; /* those with an id, by sender and id */
    uint64_t changes;    /* counts fy_progress_notify */
    size_t parcels;      /* of all links */
    size_t stations;
    size_t wildcards; /* receives and probes from any peer */
    size_t staged;    /* bytes of staging and stand-ins that operations hold */
    bool unarmed;     /* UCX has work that began after the thread went to sleep */
    bool gpus_left;   /* the process is exiting, and CUDA may be gone */
    unsigned ticks;

    fy_settings_t settings;
    fy_list_t node; /* among the engines of the process */
    int pid;
    fy_list_t opened;      /* links */
    fy_list_t written_off; /* parcels */
    fy_list_t comms;
    uint32_t last_context;
    ferry_comm_t *contexts[FY_CONTEXTS];
    fy_table_t imports, exports;
    fy_list_t exports_by_age;
    fy_board_t *board;
    fy_gathered_t cards;
    int dump_socket;
    fy_helper_t helper;
    fy_porters_t porters;
    fy_watches_t watches;
    fy_turns_t turns;
    fy_regions_t regions;
    fy_ring_end_t readers[FY_RINGS];
};

/* With nothing locked. `config` is complete. The engine is silent until fy_progress_go. If `mine`
 * is an error, the other ranks are told of it and it is returned. */
ferry_status_t fy_engine_create(const ferry_config_t *config, const fy_settings_t *settings,
                                ferry_status_t mine, fy_engine_t **engine, ferry_comm_t **world);

/* With nothing locked, once its last communicator is gone. */
void fy_engine_destroy(fy_engine_t *engine);

/* CUDA's own exit handler may unmap the flags, so one of ours must run before it. */
void fy_engines_leave_gpus_at_exit(void);

void fy_lock_contended(fy_engine_t *engine);

static inline void fy_lock(fy_engine_t *engine)
{
    if (pthread_mutex_trylock(&engine->lock))
        fy_lock_contended(engine);
}

static inline void fy_unlock(fy_engine_t *engine)
{
    pthread_mutex_unlock(&engine->lock);
}

#endif
