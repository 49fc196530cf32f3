/* A device's pool of signal pads: the words that kernels share with hosts, one for each grant and
 * each device endpoint. Like slots they are never freed, so a stale view finds a later generation
 * and no other memory. Nothing here needs the lock. */
#ifndef FERRY_COMM_WINDOW_SIGNAL_PAD_H
#define FERRY_COMM_WINDOW_SIGNAL_PAD_H

#include "device/interface.h"

#include <ferry/window_impl.h>

enum {
    FY_PADS = 16384
};

typedef struct {
    _Alignas(
        128) uint64_t refcount; /* which makes all of them a page of a GPU, shared with nothing */
    uint64_t counter;
    fy_tally_t tally;
} fy_device_pad_t;

/* In shared memory. The peer's device writes the first cache line. */
typedef struct {
    _Alignas(64) uint64_t raised;
    _Alignas(64) ferry_impl_status_t status;
    uint64_t taken;
    uint64_t
        owner_failed; /* the owner's communicator has failed, so its streams may write anything */
    uint32_t flag;    /* of a task that has no flag of its own */
} fy_host_pad_t;

#define FY_HOST_PADS_BYTES (FY_PADS * sizeof(fy_host_pad_t))

typedef struct {
    fy_list_t node;
    struct fy_pad_pool *pool;
    fy_device_pad_t *on_device;
    fy_host_pad_t *on_host;
    uint64_t state;      /* of its status while it is good */
    uint32_t generation; /* of its refcount */
} fy_pad_t;

typedef struct fy_pad_pool {
    struct fy_pad_pool *next;
    fy_device_t *device;
    fy_memory_t memory; /* the device's halves */
    fy_handle_t handle;
    fy_host_pad_t *on_host;
    int segment;
    bool is_shared; /* other processes can map both */
    pthread_mutex_t lock;
    fy_list_t free;
    size_t free_count, used;
    fy_pad_t pads[FY_PADS];
} fy_pad_pool_t;

/* The first call for a device allocates, and waits for `stream`. */
ferry_status_t fy_pad_pool_get_unlocked(fy_device_t *device, void *stream, fy_pad_pool_t **pool);

ferry_status_t fy_pad_take(fy_pad_pool_t *pool, fy_pad_t **pad);

/* Shows the kernels that its user has ended. */
void fy_pad_expire(const fy_pad_t *pad);

/* Its refcount must be closed, or never have been offered. */
void fy_pad_give(fy_pad_t *pad);

#endif
