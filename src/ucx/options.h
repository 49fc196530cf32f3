/* What a worker is made for. */
#ifndef FERRY_UCX_OPTIONS_H
#define FERRY_UCX_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

struct fy_arrival;

typedef struct {
    const char *net_devices; /* empty: all */
    bool gpu_pointers;       /* UCX will be given some */
    bool system_v;           /* System V shared memory works here */
    bool tcp_only;
    void (*on_arrival)(void *context, const struct fy_arrival *arrival);
    void *context;
} fy_worker_options_t;

/* Without a callback, the context is only there to be described. */
static inline bool fy_options_move_gpu_memory(const fy_worker_options_t *options)
{
    return options->gpu_pointers && options->on_arrival;
}

#endif
