/* What a worker is made for. */
#ifndef FERRY_UCX_OPTIONS_H
#define FERRY_UCX_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

struct fy_arrival;

typedef struct {
    const char *net_devices; /* empty: all */
    bool ipv6;               /* goes before IPv4 */
    int ranks;               /* of the job; zero if unknown */
    int64_t patience;        /* with a silent peer, which no transport may cut short */
    bool gpu_pointers;       /* UCX will be given some */
    bool system_v;           /* System V shared memory works here */
    bool half_shared;        /* but UCX cannot wake or find some peer that it reaches that way */
    bool tcp_only;
    bool lasting_keys; /* the worker sets this itself; see fy_endpoint_keys_last */
    void (*on_arrival)(void *context, const struct fy_arrival *arrival);
    void *context;
} fy_worker_options_t;

/* Without a callback, the context is only there to be described. */
static inline bool fy_options_move_gpu_memory(const fy_worker_options_t *options)
{
    return options->gpu_pointers && options->on_arrival;
}

/* That takes a network to use instead, and a user who has left the transports to Ferry. */
static inline bool fy_options_avoid_shared_memory(const fy_worker_options_t *options)
{
    return options->half_shared && options->net_devices[0] && !getenv("UCX_TLS");
}

#endif
