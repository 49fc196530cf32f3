/* The IPC route's state in an engine: the allocations that ranks on one host export to each other.
 * One is described once, mapped on first use, and unmapped when its owner notices it freed.
 * A rank that is *crowded* with mappings that it cannot close yet (device/mapping.h) says so. Its
 * peers then pass new allocations through bounce buffers, which it maps only once. */
#ifndef FERRY_COMM_ROUTE_IPC_CACHE_H
#define FERRY_COMM_ROUTE_IPC_CACHE_H

#include "base/ipc_socket.h"
#include "comm/route/ipc_doorbell.h"
#include "device/mapping.h"

typedef struct fy_import fy_import_t;

typedef struct {
    fy_list_t imports; /* all zero until it has been met */
    fy_doorbell_pages_t doorbells;
    uint64_t ipc_socket;
    fy_view_t sample;          /* see ipc_pair.h */
    const fy_device_t *proven; /* the last to have mapped memory of... */
    fy_uuid_t proven_uuid;     /* ...this other GPU; both under `open_lock` */
    unsigned refusals;         /* messages in a row whose buffers could not be mapped */
    bool owed_notice;          /* that its sample could not */
    bool pulls_early;          /* its last answer came ahead of its stream */
    bool crowded;              /* it has said so */
    bool warned;               /* it has been told that this rank is */
} fy_ipc_peer_t;

/* See ipc_export.h. */
typedef struct {
    fy_table_t by_number, spans;
    fy_list_t by_age;
    fy_work_t review;
    size_t reviews_due;
    uint64_t spans_made;
    unsigned offers;
} fy_exports_t;

typedef struct {
    fy_requests_t *requests;
    fy_table_t imports;
    fy_exports_t exports;
    fy_ipc_socket_t ipc_socket;
    int warned_peers, notices_owed;
    uint64_t sample_kind;
    pthread_mutex_t open_lock; /* held while a handle is opened; never taken under the engine's */
    fy_ipc_peer_t peers[];     /* by the link's place */
} fy_ipc_cache_t;

static inline fy_ipc_cache_t *fy_ipc_cache(const fy_requests_t *requests)
{
    return requests->route_states[FERRY_ROUTE_IPC];
}

/* For the route's table. */
void *fy_ipc_cache_create(fy_requests_t *requests);
void fy_ipc_cache_destroy(void *state);
void fy_ipc_cache_tick(void *state);
void fy_ipc_cache_take_frame(void *state, fy_link_t *link, const fy_frame_t *frame,
                             const void *payload);
void fy_ipc_cache_close_link(void *state, fy_link_t *link);
bool fy_ipc_cache_forget_link(void *state, fy_link_t *link);

/* Finds and retains the import that holds `bytes` at that address, for that device. */
ferry_status_t fy_import_find(fy_ipc_cache_t *cache, const fy_link_t *link, fy_ipc_address_t at,
                              size_t bytes, const fy_device_t *device, fy_import_t **import);
void fy_import_release(fy_import_t **held);

/* Where the device sees the exporter's address. NULL until the import has been opened for it. */
char *fy_import_view(const fy_import_t *import, const fy_device_t *device, uint64_t address);

/* Whether only kernels can use that view. False for a NULL import. */
bool fy_import_is_borrowed(const fy_import_t *import, const fy_device_t *device);

/* Whether the memory lies on that very GPU. Never so for a device without a UUID. */
bool fy_import_is_local(const fy_import_t *import, const fy_device_t *device);

/* A message has had to be staged for this reason. If that keeps happening, both ranks plan their
 * later ones so, since staging that comes late needs calls that a park can hold. */
void fy_import_note_failure(fy_import_t *import, ferry_status_t status);

/* FERRY_PENDING asks for another try. */
ferry_status_t fy_import_open_may_unlock(fy_ipc_cache_t *cache, fy_import_t *import,
                                         fy_device_t *device);

#endif
