/* An engine: one of each layer, under one lock, with the threads that move them on.
 * ferry_comm_create or ferry_comm_open makes one, and all that descend from that communicator share
 * it. */
#ifndef FERRY_COMM_ENGINE_ENGINE_H
#define FERRY_COMM_ENGINE_ENGINE_H

#include "bootstrap/bootstrap.h"
#include "bootstrap/listener.h"
#include "comm/core/work.h"
#include "comm/request/comm.h"

typedef struct {
    fy_core_t core;
    fy_transport_t transport;
    fy_buffers_t buffers;
    fy_requests_t requests;
    fy_list_t graphs;
    size_t replays_posting;
    struct {
        fy_list_t polled;
        size_t eps; /* through which kernels may wait unseen */
    } windows;
    struct {
        pthread_t thread;
        unsigned cores; /* that Ferry's threads may use */
        bool running, alive, started, stop;
        bool called; /* a caller has polled since the thread last looked */
    } progress;
    struct {
        _Alignas(64) _Atomic int64_t until; /* the thread leaves the polling to the callers */
        _Alignas(64) int64_t last_call;
        unsigned calls;
    } burst;
    unsigned ticks;
    fy_work_t checkup; /* asks the devices whether they have failed */
    bool in_checkup;
    int dump_socket;
    fy_gathered_t rank_infos;
    _Atomic(fy_listener_t *) listener; /* NULL until its address is asked for */
    pthread_mutex_t agreement_lock; /* to open that, or to introduce a peer; before the engine's */
    fy_list_t node;                 /* among the engines of the process */
} fy_engine_t;

static inline fy_engine_t *fy_engine_of(const ferry_comm_t *comm)
{
    return FY_OWNER(comm->core, fy_engine_t, core);
}

#endif
