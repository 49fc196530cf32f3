#include "comm/route/ipc_cache.h"

#include "base/sparse.h"
#include "comm/route/ipc_export.h"
#include "comm/transport/channel.h"
#include "comm/transport/health.h"
#include "device/opening.h"
#include "device/span.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_REFUSALS = 2
};

/* An import as one device has mapped it. */
typedef struct view {
    struct view *next;
    fy_device_t *device;
    fy_opening_t *opening; /* if set, it has the view */
    fy_view_t opened;
    ferry_status_t refusal; /* that another try would meet too */
} view_t;

struct fy_import {
    fy_entry_t entry;
    fy_list_t node;
    unsigned users; /* the table counts as one */
    fy_export_t export;
    size_t bytes;
    bool is_span;
    _Atomic(view_t *) views; /* added to under `open_lock` */
    fy_work_t preopen;
    fy_ipc_cache_t *cache;
    fy_link_t *link;
};

/* ---- Crowding ---- */

static void warn(fy_ipc_cache_t *cache, fy_link_t *link, bool crowded)
{
    fy_ipc_peer_t *peer = &cache->peers[link->rank];
    if (peer->warned == crowded)
        return;
    peer->warned = crowded;
    cache->warned_peers += crowded ? 1 : -1;
    fy_frame_t frame = fy_ipc_frame(FY_IPC_CROWDED, crowded);
    fy_link_send(link, &frame, NULL, 0, 0);
}

static void note_crowded(fy_ipc_peer_t *peer, bool crowded)
{
    fy_crowded_peers += crowded - peer->crowded;
    peer->crowded = crowded;
}

/* ---- Pairs that cannot map ---- */

/* What is under way goes on as it was planned. A forced route stays. */
static void reroute(fy_ipc_cache_t *cache, fy_link_t *link, uint64_t kind)
{
    fy_requests_t *requests = cache->requests;
    if (kind == FY_HOST_MEMORY || kind >= FY_MEMORY_KINDS ||
        link->routes[kind] != FERRY_ROUTE_IPC || requests->core->settings.route != FERRY_ROUTE_AUTO)
        return;
    FY_EACH (node, &requests->comms) {
        ferry_comm_t *comm = FY_OWNER(node, ferry_comm_t, node);
        if (comm->routes[kind] >> FERRY_ROUTE_IPC & 1)
            comm->routes[kind] |= 1U << FERRY_ROUTE_STAGED;
    }
    link->route_reasons[kind] = "the driver has refused one of the two ranks the other's memory";
    link->routes[kind] = FERRY_ROUTE_STAGED;
}

static void tell_unmappable(fy_link_t *link, uint64_t kind)
{
    fy_frame_t frame = fy_ipc_frame(FY_IPC_UNMAPPABLE, kind);
    fy_link_send(link, &frame, NULL, 0, 0);
}

void fy_import_note_failure(fy_import_t *import, ferry_status_t status)
{
    fy_link_t *link = import->link;
    if (import->is_span) {
        fy_frame_t frame = fy_ipc_frame(FY_IPC_DECLINE, import->entry.minor);
        fy_link_send(link, &frame, NULL, 0, 0);
    } else if (status == FERRY_ERR_DEVICE &&
               ++import->cache->peers[link->rank].refusals >= MOST_REFUSALS) {
        reroute(import->cache, link, import->export.device_kind);
        tell_unmappable(link, import->export.device_kind);
    }
}

/* The peer has most likely found the same, so no link is opened for this. */
static void give_notices(fy_ipc_cache_t *cache)
{
    for (int rank = 0; cache->notices_owed && rank < cache->requests->transport->places; rank++) {
        fy_link_t *link = &cache->requests->transport->links[rank];
        if (!cache->peers[rank].owed_notice || !link->opened)
            continue;
        cache->peers[rank].owed_notice = false;
        cache->notices_owed--;
        tell_unmappable(link, cache->sample_kind);
    }
}

/* ---- Imports ---- */

void fy_import_release(fy_import_t **held)
{
    fy_import_t *import = *held;
    *held = NULL;
    if (!import || --import->users)
        return;
    for (view_t *view = import->views, *next; view; view = next) {
        next = view->next;
        if (view->opening)
            fy_opening_drop(view->opening);
        else if (view->refusal == FERRY_OK)
            fy_view_close(&view->opened);
        free(view);
    }
    free(import);
}

static fy_import_t *look_up(const fy_ipc_cache_t *cache, const fy_link_t *link, uint64_t allocation)
{
    fy_entry_t *entry = fy_table_find(&cache->imports, (uint64_t)link->rank, allocation);
    return entry ? FY_OWNER(entry, fy_import_t, entry) : NULL;
}

ferry_status_t fy_import_find(fy_ipc_cache_t *cache, const fy_link_t *link, fy_ipc_address_t at,
                              size_t bytes, const fy_device_t *device, fy_import_t **import)
{
    fy_import_t *found = look_up(cache, link, at.allocation);
    uint64_t offset = found ? at.address - found->export.base : 0;
    if (!found || offset > found->bytes || bytes > found->bytes - offset)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "it could not be exported");
    if (found->export.device_kind != device->kind)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "it is on another kind of device");
    found->users++;
    *import = found;
    return FERRY_OK;
}

static view_t *record_for(const fy_import_t *import, const fy_device_t *device)
{
    view_t *view = import->views;
    while (view && view->device != device)
        view = view->next;
    return view;
}

static const fy_view_t *view_for(const fy_import_t *import, const fy_device_t *device)
{
    const view_t *view = record_for(import, device);
    if (!view || view->refusal != FERRY_OK)
        return NULL;
    return view->opening ? fy_opening_view(view->opening) : &view->opened;
}

bool fy_import_is_local(const fy_import_t *import, const fy_device_t *device)
{
    return fy_uuids_are_equal(&import->export.uuid, &device->uuid) &&
           !fy_uuids_are_equal(&device->uuid, &(fy_uuid_t){0});
}

char *fy_import_view(const fy_import_t *import, const fy_device_t *device, uint64_t address)
{
    const fy_view_t *view = view_for(import, device);
    return view ? view->base + (address - import->export.base) : NULL;
}

bool fy_import_is_borrowed(const fy_import_t *import, const fy_device_t *device)
{
    const fy_view_t *view = import ? view_for(import, device) : NULL;
    return view && view->borrowed;
}

/* The first mapping from another GPU also enables peer access, for which the driver may wait. It
 * must not hold a thread that keeps the deadlines. */
static ferry_status_t add_view_unlocked(fy_import_t *import, fy_device_t *device)
{
    const fy_export_t *export = &import->export;
    const fy_ipc_peer_t *peer = &import->cache->peers[import->link->rank];
    view_t *view = malloc(sizeof *view);
    if (!view)
        return fy_fail_memory("a mapping");
    *view = (view_t){.next = import->views, .device = device};
    if (!fy_uuids_are_equal(&export->uuid, &device->uuid) &&
        (peer->proven != device || !fy_uuids_are_equal(&peer->proven_uuid, &export->uuid)))
        view->opening = fy_opening_of_handle(device, &export->handle, export->base, import->bytes);
    ferry_status_t status = view->opening ? FERRY_PENDING
                                          : fy_view_open(device, &export->handle, export->base,
                                                         import->bytes, &view->opened);
    view->refusal = status == FERRY_ERR_DEVICE ? status : FERRY_OK;
    if (view->opening || status == FERRY_OK || status == FERRY_ERR_DEVICE)
        import->views = view;
    else
        free(view);
    return status;
}

static ferry_status_t open_unlocked(fy_import_t *import, fy_device_t *device)
{
    const view_t *view = record_for(import, device);
    if (!view && import->is_span)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "it was mapped for another device");
    if (!view)
        return add_view_unlocked(import, device);
    if (view->refusal != FERRY_OK)
        return fy_fail(view->refusal, "the driver has refused it before");
    ferry_status_t status = view->opening ? fy_opening_status(view->opening) : FERRY_OK;
    if (status == FERRY_PENDING)
        fy_sleep(50 * FY_US);
    return status;
}

ferry_status_t fy_import_open_may_unlock(fy_ipc_cache_t *cache, fy_import_t *import,
                                         fy_device_t *device)
{
    fy_core_t *core = cache->requests->core;
    if (core->exiting)
        return fy_fail(FERRY_ERR_ABORTED, "the process is exiting");
    import->users++;
    fy_unlock(core);
    pthread_mutex_lock(&cache->open_lock);
    ferry_status_t status = open_unlocked(import, device);
    if (status == FERRY_OK && !import->is_span && !fy_import_is_local(import, device)) {
        cache->peers[import->link->rank].proven = device;
        cache->peers[import->link->rank].proven_uuid = import->export.uuid;
    }
    pthread_mutex_unlock(&cache->open_lock);
    fy_lock(core);
    fy_import_release(&import);
    return status;
}

/* Only the devices that this rank uses already are sure to be wanted. */
static void preopen_may_unlock(fy_work_t *work)
{
    fy_import_t *import = FY_OWNER(work, fy_import_t, preopen);
    fy_ipc_cache_t *cache = import->cache;
    for (fy_device_ctx_t *ctx = cache->requests->buffers->devices; ctx; ctx = ctx->next) {
        if (ctx->device->kind == import->export.device_kind)
            fy_import_open_may_unlock(cache, import, ctx->device);
    }
    fy_link_hold_pong(import->link, -1);
    fy_import_release(&import);
}

/* A message may go to any device, and one without a view would have to be staged late. */
static ferry_status_t choose_device(const fy_import_t *span, fy_device_t **device)
{
    const fy_requests_t *requests = span->cache->requests;
    *device = NULL;
    if (requests->core->settings.ipc != FY_IPC_ON || requests->core->exiting)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "FERRY_IPC forbids it, or its process is exiting");
    for (const fy_device_ctx_t *ctx = requests->buffers->devices; ctx; ctx = ctx->next) {
        if (ctx->device->kind != span->export.device_kind || !ctx->device->ops->pieces)
            continue;
        if (*device)
            return fy_fail(FERRY_ERR_UNSUPPORTED, "it uses several GPUs");
        *device = ctx->device;
    }
    return *device ? FERRY_OK : fy_fail(FERRY_ERR_NOMEM, "it uses no such device yet");
}

static void open_span(fy_import_t *span)
{
    fy_ticket_t ticket = {span->link->number, span->entry.minor};
    fy_device_t *device;
    int connection = fy_ipc_socket_admit(&span->cache->ipc_socket, ticket);
    if (connection < 0)
        return;
    ferry_status_t status = choose_device(span, &device);
    view_t *view = status == FERRY_OK ? calloc(1, sizeof *view) : NULL;
    if (view && (view->opening = fy_opening_of_span(device, connection, span->bytes))) {
        view->device = device;
        span->views = view;
        return;
    }
    free(view);
    fy_span_reply(connection, status == FERRY_OK ? fy_fail_memory("a mapping") : status);
}

/* Without memory the import is skipped, and its buffers take the staged route. */
static void add_import(fy_ipc_cache_t *cache, fy_link_t *link, const fy_frame_t *frame,
                       const void *payload)
{
    fy_import_t *import = malloc(sizeof *import);
    if (!import)
        return;
    *import = (fy_import_t){.users = 1, .bytes = frame->bytes, .cache = cache, .link = link};
    memcpy(&import->export, payload, sizeof import->export);
    fy_table_add(&cache->imports, &import->entry, (uint64_t)link->rank, frame->id);
    fy_list_append(&cache->peers[link->rank].imports, &import->node);
    import->is_span = frame->flags & FY_FLAG_SPAN;
    if (import->is_span)
        open_span(import);
    if (!(frame->flags & FY_FLAG_MAP))
        return;
    import->users++;
    import->preopen.run_may_unlock = preopen_may_unlock;
    fy_link_hold_pong(link, 1);
    fy_work_add(cache->requests->core, FY_WORK_HOST, &import->preopen);
}

static void forget(fy_ipc_cache_t *cache, fy_import_t *import)
{
    fy_table_remove(&cache->imports, &import->entry);
    fy_list_remove(&import->node);
    fy_import_release(&import);
}

void fy_ipc_cache_take_frame(void *state, fy_link_t *link, const fy_frame_t *frame,
                             const void *payload)
{
    fy_ipc_cache_t *cache = state;
    fy_import_t *import = look_up(cache, link, frame->id);
    if (frame->subtype == FY_IPC_CROWDED)
        note_crowded(&cache->peers[link->rank], frame->id);
    else if (frame->subtype == FY_IPC_EXPORT)
        add_import(cache, link, frame, payload);
    else if (frame->subtype == FY_IPC_DECLINE)
        fy_span_withdraw(cache, link, frame->id);
    else if (frame->subtype == FY_IPC_UNMAPPABLE)
        reroute(cache, link, frame->id);
    else if (import)
        forget(cache, import);
    warn(cache, link, fy_mappings_are_crowded());
}

/* ---- Life cycle ---- */

void fy_ipc_cache_tick(void *state)
{
    fy_ipc_cache_t *cache = state;
    fy_exports_tick(cache);
    give_notices(cache);
    if (!cache->warned_peers || fy_mappings_are_crowded())
        return;
    for (int peer = 0; peer < cache->requests->transport->places; peer++)
        warn(cache, &cache->requests->transport->links[peer], false);
}

void fy_ipc_cache_close_link(void *state, fy_link_t *link)
{
    fy_ipc_cache_t *cache = state;
    fy_ipc_peer_t *peer = &cache->peers[link->rank];
    if (!peer->imports.next)
        return;
    note_crowded(peer, false);
    cache->warned_peers -= peer->warned;
    peer->warned = false;
    FY_EACH (node, &peer->imports)
        forget(cache, FY_OWNER(node, fy_import_t, node));
    fy_doorbell_pages_close(&peer->doorbells);
    if (peer->sample.mapping)
        fy_view_close(&peer->sample);
    peer->sample.mapping = NULL;
}

bool fy_ipc_cache_forget_link(void *state, fy_link_t *link)
{
    fy_ipc_cache_t *cache = state;
    cache->notices_owed -= cache->peers[link->rank].owed_notice;
    cache->peers[link->rank] = (fy_ipc_peer_t){0};
    return true;
}

void *fy_ipc_cache_create(fy_requests_t *requests)
{
    size_t places = fy_link_places(requests->core);
    fy_ipc_cache_t *cache = fy_sparse_alloc(sizeof *cache + places * sizeof *cache->peers);
    if (!cache)
        return NULL;
    cache->requests = requests;
    fy_table_init(&cache->imports);
    fy_exports_init(&cache->exports);
    pthread_mutex_init(&cache->open_lock, NULL);
    return cache;
}

void fy_ipc_cache_destroy(void *state)
{
    fy_ipc_cache_t *cache = state;
    for (int peer = 0; peer < cache->requests->transport->places; peer++)
        fy_ipc_cache_close_link(cache, &cache->requests->transport->links[peer]);
    fy_exports_free(&cache->exports);
    fy_ipc_socket_close(&cache->ipc_socket);
    fy_table_free(&cache->imports);
    free(cache);
}
