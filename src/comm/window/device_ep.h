/* A device endpoint: what one device's kernels have of one peer. Its pad tells them when the pair
 * or the communicator has failed, and tells the host when one of them has. It lasts as long as the
 * communicator, since nobody sees the program's kernels end. */
#ifndef FERRY_COMM_WINDOW_DEVICE_EP_H
#define FERRY_COMM_WINDOW_DEVICE_EP_H

#include "comm/core/work.h"
#include "comm/route/ipc_cache.h"
#include "comm/window/state.h"
#include "device/reclaim.h"

typedef struct {
    fy_list_t node;
    ferry_comm_t *comm;
    int peer;
    fy_device_t *device;
    fy_pad_t *pad;
    struct {
        uint64_t allocation;
        fy_import_t *import;
        fy_host_pad_t *on_host;
    } peer_pool; /* the peer's, once it is mapped; under the setup lock */
    struct {
        fy_memory_t memory; /* a ferry_impl_queue_t; see queue.h */
        fy_work_t work;
        bool posting;
        uint64_t posted, freed;
        uint64_t ops[FERRY_IMPL_ENTRIES];
    } queue;
    fy_deferred_free_t end;
} fy_device_ep_t;

/* Makes it if need be, which may allocate. */
ferry_status_t fy_device_ep_get_unlocked(ferry_comm_t *comm, int peer, fy_device_t *device,
                                         fy_device_ep_t **ep);

/* It needs no lock. */
void fy_device_ep_add_to_view(const fy_device_ep_t *ep, ferry_view_t *view);

/* Passes failures on, both ways. */
void fy_device_ep_review(fy_device_ep_t *ep);

/* The status for a kernel's outcome. A deadline fails the pair. */
ferry_status_t fy_outcome_judge(ferry_comm_t *comm, int peer, unsigned outcome, const char **why);

void fy_device_ep_free(fy_device_ep_t *ep);

#endif
