/* What a communicator keeps for windows, its own and its peers'. */
#ifndef FERRY_COMM_WINDOW_STATE_H
#define FERRY_COMM_WINDOW_STATE_H

#include "comm/engine/engine.h"
#include "comm/window/signal_pad.h"

typedef struct fy_windows {
    ferry_comm_t *comm;
    fy_list_t node; /* among those that the engine polls */
    fy_list_t own;  /* windows */
    fy_list_t due;  /* grants that the next poll looks at */
    fy_list_t eps, rkeys;
    fy_table_t grants_by_key, rkeys_by_key;
    size_t queues;
    bool closing;
    int lost;          /* members, at the last review */
    uint64_t verified; /* no receive up to this one in the order of posts can still go bad */
    _Atomic uint64_t tags;
    pthread_mutex_t
        setup_lock; /* for device endpoints and mappings; never taken under the engine's */
    struct {
        char *record; /* that has begun to arrive */
        size_t record_bytes;
        uint64_t latest; /* key that it has granted to this rank */
    } peers[];
} fy_windows_t;

/* Makes `comm->windows` if need be. */
ferry_status_t fy_windows_open(ferry_comm_t *comm);

/* Call it when `due` or `queues` has changed. */
void fy_windows_update_polling(fy_windows_t *windows);

#endif
