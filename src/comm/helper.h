/* Device calls that no stream of the user's makes for us. They may block, so they run without the
 * lock and never on the progress thread: on a waiting caller's thread, or on the helper thread. */
#ifndef FERRY_COMM_HELPER_H
#define FERRY_COMM_HELPER_H

#include "comm/siding.h"
#include "comm/types.h"
#include "runtime/backends.h"

typedef struct fy_errand {
    fy_list_t node;
    /* Called with the engine locked. It unlocks around the device call. */
    void (*run)(struct fy_errand *errand);
} fy_errand_t;

/* An engine's use of a device. */
typedef struct fy_port {
    struct fy_port *next;
    fy_engine_t *engine;
    fy_device_t *device;
    void *stream; /* for copies that belong to no stream of the user's; it never parks */
    fy_sidings_t sidings;
    fy_errand_t checkup;
    bool in_checkup;
} fy_port_t;

typedef struct {
    pthread_mutex_t ports_lock;
    _Atomic(fy_port_t *) ports;
    fy_list_t errands;
    pthread_cond_t called;
    pthread_t thread;
    bool running, stop;
} fy_helper_t;

void fy_helper_init(fy_helper_t *helper);

/* With the engine unlocked. The first port starts the helper thread. */
ferry_status_t fy_port_get(fy_engine_t *engine, fy_device_t *device, fy_port_t **port);

/* Needs no lock. NULL unless the engine uses exactly one GPU. */
fy_device_t *fy_ports_only_gpu(const fy_engine_t *engine);

/* With the engine unlocked: finishes the errands, and closes the ports. */
void fy_helper_stop(fy_engine_t *engine);

void fy_errand_add(fy_engine_t *engine, fy_errand_t *errand);

/* Gets waiting errands going. A `caller` runs them itself unless a park could hold it up. */
void fy_errands_dispatch(fy_engine_t *engine, bool caller);

/* Has each device asked whether it has failed, since its flags would then never come. */
void fy_ports_check(fy_engine_t *engine);

/* Frees what has been unused for `idle` in the devices' pools, beyond `keep` bytes in each. */
void fy_ports_trim(fy_engine_t *engine, int64_t idle, size_t keep);

#endif
