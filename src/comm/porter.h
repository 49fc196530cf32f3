/* Threads that carry the pieces of long messages over TCP, each with a UCX worker of its own.
 *
 * One thread cannot fill a fast link, since the kernel copies every byte within its call. Only a
 * porter calls its worker, and never with the engine locked. */
#ifndef FERRY_COMM_PORTER_H
#define FERRY_COMM_PORTER_H

#include "base/list.h"
#include "base/settings.h"
#include "comm/types.h"
#include "ucx/worker.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    _Alignas(64) atomic_bool called; /* there is something in `due`, or it is to stop */
    bool asleep, stop;
    fy_list_t due; /* trails with work for it */
    fy_engine_t *engine;
    fy_worker_t *worker;
    pthread_t thread;
    int doorbell;
} fy_porter_t;

typedef struct {
    unsigned count, running;
    unsigned senders, receivers; /* the peers that they serve */
    fy_porter_t each[FY_TCP_THREADS_MAX];
} fy_porters_t;

/* With nothing locked, once the cards are read. Failing to start one costs only speed. */
void fy_porters_start(fy_engine_t *engine, const char *net_devices);

/* With nothing locked: ends the threads, and after that fails what they were sending. */
void fy_porters_stop(fy_engine_t *engine);
void fy_porters_free(fy_engine_t *engine);

void fy_porter_call(fy_porter_t *porter);

/* Unlocks the engine, having seen to whatever the porter's news allows. */
void fy_porter_unlock(fy_engine_t *engine);

#endif
