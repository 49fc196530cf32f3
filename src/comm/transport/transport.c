#include "comm/transport/transport.h"

#include "base/sparse.h"
#include "comm/transport/channel.h"
#include "comm/transport/health.h"
#include "comm/transport/inflight.h"

#include <stdio.h>
#include <stdlib.h>

#define CLOSING_TIME (200 * FY_MS)

enum {
    EAGER_CONNECT_RANKS = 16
};

bool fy_transport_init(fy_transport_t *transport, fy_core_t *core, const fy_link_events_t *events)
{
    transport->core = core;
    transport->events = events;
    transport->start = fy_now();
    fy_list_init(&transport->congested);
    fy_list_init(&transport->opened);
    fy_list_init(&transport->abandoned);
    fy_list_init(&transport->dynamic_readers);
    transport->links = fy_sparse_alloc(fy_link_places(core) * sizeof *transport->links);
    transport->places = transport->links ? core->size : 0;
    for (int peer = 0; peer < transport->places; peer++) {
        fy_link_t *link = &transport->links[peer];
        fy_link_init(link, transport, peer);
        link->number = (uint32_t)peer;
        link->alias = (uint32_t)core->rank;
        link->share = core->settings.unexpected_limit / (size_t)core->size;
    }
    return transport->links;
}

fy_worker_options_t fy_transport_options(fy_transport_t *transport)
{
    return (fy_worker_options_t){
        .net_devices = transport->paths.devices,
        .ipv6 = transport->paths.ipv6,
        .ranks = transport->core->size,
        .patience = transport->core->settings.peer_timeout,
        .context = transport,
    };
}

/* One port that UCX cannot open fails the whole worker. `options` point to the transport's paths.
 */
static ferry_status_t make_worker(fy_transport_t *transport, const fy_worker_options_t *options)
{
    char cause[FY_ERROR_MAX];
    ferry_status_t status = fy_worker_create(options, &transport->worker);
    if (status == FERRY_OK || getenv("UCX_NET_DEVICES") || !fy_paths_drop_rdma(&transport->paths))
        return status;
    snprintf(cause, sizeof cause, "%s", ferry_last_error());
    if (fy_worker_create(options, &transport->worker) != FERRY_OK)
        return fy_fail(status, "%s", cause);
    fy_warn_once("this rank uses TCP, since it cannot open its RDMA ports: %s. Their queues count "
                 "against ulimit -l, unless the process has the capability IPC_LOCK",
                 cause);
    return FERRY_OK;
}

ferry_status_t fy_transport_open_unlocked(fy_transport_t *transport, bool gpu_direct,
                                          fy_rank_info_t *mine)
{
    fy_core_t *core = transport->core;
    fy_control_name_t name;
    transport->control = fy_control_create(core->size, &name);
    if (transport->control)
        core->wakeup.asleep = &transport->control->asleep;
    fy_rank_info_write(mine, &core->settings, core->size, name);

    fy_worker_options_t options = fy_transport_options(transport);
    options.gpu_pointers = gpu_direct && mine->gpu_count;
    options.system_v = transport->control;
    options.half_shared = transport->paths.half_shared;
    options.on_arrival = fy_channel_receive;
    transport->wakes_by_network = fy_options_avoid_shared_memory(&options);
    ferry_status_t status = make_worker(transport, &options);
    if (status == FERRY_OK)
        fy_worker_terms(transport->worker, &options, &mine->terms);
    return status;
}

ferry_status_t fy_link_introduce(fy_link_t *link, char *blob, size_t bytes,
                                 const fy_rank_info_t *mine, fy_rank_info_t *theirs)
{
    if (!fy_rank_info_read(blob, bytes, theirs))
        return fy_fail(FERRY_ERR_BOOTSTRAP, "rank %d sent a malformed address", link->rank);
    if (theirs->route != mine->route)
        return fy_fail(FERRY_ERR_BOOTSTRAP,
                       "the ranks disagree on FERRY_ROUTE: rank %d has %s and rank %d has %s",
                       link->transport->core->rank, ferry_route_string((ferry_route_t)mine->route),
                       link->rank, ferry_route_string((ferry_route_t)theirs->route));
    blob[offsetof(fy_rank_info_t, host) + sizeof theirs->host - 1] = '\0';
    link->host = blob + offsetof(fy_rank_info_t, host);
    link->address = blob + fy_rank_info_bytes(theirs);
    link->pid = theirs->pid;
    link->credit = theirs->credit;
    link->control_name = theirs->control;
    link->locality = fy_rank_locality(mine, theirs);
    link->has_gpus = theirs->gpu_count;
    link->identity = theirs->identity;
    link->job_size = theirs->job_size;
    if (link->transport->control && !fy_link_is_dynamic(link))
        link->failed_sign = &link->transport->control->link_failed[link->rank];
    link->transports =
        fy_ucx_terms_common(&mine->terms, &theirs->terms, fy_ranks_share_ipc(mine, theirs));
    return FERRY_OK;
}

/* A peer that cannot be reached may simply have finished already, so that fails its link alone. */
ferry_status_t fy_transport_connect(fy_transport_t *transport)
{
    const fy_core_t *core = transport->core;
    int choice = core->settings.connect;
    if (choice == FY_CONNECT_LAZY ||
        (choice == FY_CONNECT_AUTO && core->size > EAGER_CONNECT_RANKS))
        return FERRY_OK;
    for (int peer = 0; peer < core->size; peer++) {
        fy_link_t *link = &transport->links[peer];
        if (peer != core->rank)
            fy_link_open(link);
        if (link->status == FERRY_ERR_NOMEM)
            return fy_fail(link->status, "cannot connect to rank %d: %s", peer, fy_link_why(link));
    }
    return FERRY_OK;
}

/* A peer that this rank had no room to connect to may be connecting from its side, which no frame
 * can show. UCX 1.13 aborts if the worker is destroyed before it has answered. */
static void let_peers_connect(fy_transport_t *transport, int ranks)
{
    bool unsure = false;
    for (int peer = 0; peer < ranks; peer++) {
        const fy_link_t *link = &transport->links[peer];
        unsure |= link->status == FERRY_ERR_NOMEM && !link->frames_taken;
    }
    if (!unsure || !fy_ucx_aborts_in_wireup())
        return;
    for (int64_t end = fy_now() + CLOSING_TIME; fy_now() < end;) {
        if (!fy_worker_progress(transport->worker))
            fy_sleep(100 * FY_US);
    }
}

void fy_transport_disconnect(fy_transport_t *transport)
{
    int ranks = transport->places;
    let_peers_connect(transport, ranks);
    for (int peer = 0; peer < ranks; peer++) {
        fy_link_close(&transport->links[peer]);
        fy_link_disconnect(&transport->links[peer]);
    }
    /* Closing completes what was in flight, some of it only in the calls that follow. */
    int64_t deadline = fy_now() + CLOSING_TIME;
    while (transport->worker && (fy_worker_progress(transport->worker) || transport->inflight) &&
           fy_now() < deadline)
        continue;
    for (int peer = 0; peer < ranks; peer++)
        fy_inflight_abandon(transport, &transport->links[peer].inflight);
}

void fy_transport_free(fy_transport_t *transport)
{
    if (transport->worker)
        fy_worker_destroy(transport->worker);
    for (fy_list_t *node; (node = fy_list_pop(&transport->abandoned));)
        free(FY_OWNER(node, fy_inflight_t, node));
    for (int peer = 0; peer < transport->places; peer++) {
        free(transport->links[peer].why);
        free(transport->links[peer].dynamic.rank_info);
    }
    free(transport->links);
    fy_control_close(transport->control);
}
