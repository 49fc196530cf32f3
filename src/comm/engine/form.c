#include "comm/engine/form.h"

#include "bootstrap/reach.h"
#include "comm/engine/close.h"
#include "comm/route/routes.h"
#include "comm/transport/dynamic.h"
#include "comm/transport/gpu_sharing.h"
#include "comm/transport/health.h"
#include "comm/transport/transport.h"
#include "runtime/backends.h"

#include <stdlib.h>
#include <string.h>

/* The sender's rank info and UCX address follow, as at start-up. */
typedef struct {
    uint32_t number, alias; /* of its link to the recipient */
    uint32_t context;
    uint32_t reserved;
    uint64_t credit;
    fy_control_name_t pair_block;
} link_info_t;

typedef struct {
    fy_link_t *link; /* held */
    link_info_t sent;
    uint32_t context;
} peer_t;

typedef struct {
    fy_engine_t *engine;
    const fy_agreement_t *agreement;
    ferry_comm_t *base, *made;
    unsigned aborts;
    peer_t *peers;
    const char *info; /* this rank's, as at start-up */
    size_t info_bytes;
    fy_rank_info_t mine;
} form_t;

static fy_link_t *own_link(fy_engine_t *engine)
{
    return &engine->transport.links[engine->core.rank];
}

ferry_status_t fy_form_address_unlocked(fy_engine_t *engine, fy_address_t *address)
{
    fy_link_t *self = own_link(engine);
    fy_listener_t *listener;
    ferry_status_t status = FERRY_OK;
    pthread_mutex_lock(&engine->agreement_lock);
    if (!engine->listener) {
        status = fy_address_make(&engine->transport.paths, engine->core.settings.job,
                                 self->identity, &self->contact);
        if (status == FERRY_OK)
            status = fy_listener_open(&self->contact, &listener);
        if (status == FERRY_OK)
            engine->listener = listener;
    }
    *address = self->contact;
    pthread_mutex_unlock(&engine->agreement_lock);
    return status;
}

/* ---- Link info ---- */

static void release_link(peer_t *remote)
{
    fy_link_t *link = remote->link;
    remote->link = NULL;
    if (link && --link->holds == 0 && link->alias == FY_NO_NUMBER)
        fy_link_fail(link, FERRY_ERR_PEER, "it has not come to form a communicator");
}

static ferry_status_t take_link(form_t *form, int peer)
{
    const fy_address_t *address = &form->agreement->addresses[peer];
    fy_transport_t *transport = &form->engine->transport;
    peer_t *remote = &form->peers[peer];
    release_link(remote);
    fy_link_t *link = fy_link_find(transport, address->identity);
    if (link && link->control)
        fy_link_check(link, 0);
    if (!link || !fy_link_is_good(link)) {
        bool near = address->kernel == form->agreement->addresses[form->agreement->own].kernel;
        ferry_status_t status = fy_dynamic_link_add(transport, address->identity, near, &link);
        if (status != FERRY_OK)
            return status;
    }
    link->holds++;
    link->contact = *address;
    remote->link = link;
    remote->sent = (link_info_t){.number = link->number,
                                 .alias = link->alias,
                                 .context = form->made->context,
                                 .credit = link->share,
                                 .pair_block = link->dynamic.own_name};
    return FERRY_OK;
}

static ferry_status_t write_link_info(void *context, int peer, char **link_info, size_t *bytes)
{
    form_t *form = context;
    fy_lock(&form->engine->core);
    ferry_status_t status = take_link(form, peer);
    fy_core_leave(&form->engine->core);
    if (status != FERRY_OK)
        return status;
    *bytes = sizeof(link_info_t) + form->info_bytes;
    if (!(*link_info = malloc(*bytes)))
        return fy_fail_memory("this rank's link info");
    memcpy(*link_info, &form->peers[peer].sent, sizeof(link_info_t));
    memcpy(*link_info + sizeof(link_info_t), form->info, form->info_bytes);
    return FERRY_OK;
}

static ferry_status_t check_terms(const form_t *form, int peer, const fy_rank_info_t *theirs)
{
    const fy_rank_info_t *mine = &form->mine;
    if (theirs->route != mine->route)
        return fy_fail(FERRY_ERR_BOOTSTRAP, "address %d has FERRY_ROUTE=%s, and this rank %s", peer,
                       ferry_route_string((ferry_route_t)theirs->route),
                       ferry_route_string((ferry_route_t)mine->route));
    return fy_ucx_terms_check(&mine->terms, form->agreement->own, &theirs->terms, peer,
                              fy_ranks_share_ipc(mine, theirs));
}

static void note_shared_gpus_unlocked(form_t *form, const fy_rank_info_t *theirs)
{
    fy_gpu_users_t users;
    if (!form->mine.gpu_count)
        return;
    fy_gpu_users_init(&users, &form->mine);
    fy_gpu_users_add(&users, theirs);
    uint32_t shared = fy_gpu_users_shared(&users);
    if (shared)
        form->engine->transport.gpus.taking_turns |= shared & fy_gpus_taking_turns();
}

/* A link that fails meanwhile is a lost member, and no error here. */
static ferry_status_t introduce_may_unlock(form_t *form, fy_link_t *link,
                                           const link_info_t *link_info, const char *info,
                                           size_t bytes)
{
    fy_requests_t *requests = &form->engine->requests;
    fy_rank_info_t theirs;
    free(link->dynamic.rank_info);
    if (!(link->dynamic.rank_info = malloc(bytes)))
        return fy_fail_memory("another rank's link info");
    memcpy(link->dynamic.rank_info, info, bytes);
    ferry_status_t status =
        fy_link_introduce(link, link->dynamic.rank_info, bytes, &form->mine, &theirs);
    if (status != FERRY_OK)
        return status;
    link->credit = link_info->credit;
    fy_routes_meet_may_unlock(requests, link, &form->mine, &theirs);
    fy_routes_choose(link, &form->mine, &theirs);
    fy_dynamic_link_open(link, link_info->number, link_info->pair_block);
    if (link->closed)
        fy_routes_close_link(requests, link);
    return link->status == FERRY_ERR_NOMEM ? fy_fail(link->status, "%s", fy_link_why(link))
                                           : FERRY_OK;
}

static bool is_outdated(const link_info_t *link_info, const link_info_t *other)
{
    return link_info->alias != FY_NO_NUMBER && link_info->alias != other->number;
}

/* One of the two may have given up their link, and made a new one, before the other has noticed.
 * Both see that from the same link info. */
static ferry_status_t pair_up_may_unlock(form_t *form, peer_t *remote, const link_info_t *link_info,
                                         const char *info, size_t bytes)
{
    fy_link_t *link = remote->link;
    if (link->alias != FY_NO_NUMBER && link->alias != link_info->number)
        fy_link_fail_given_up(link);
    if (is_outdated(&remote->sent, link_info) || is_outdated(link_info, &remote->sent))
        return FERRY_PENDING;
    remote->context = link_info->context;
    return link->alias == FY_NO_NUMBER ? introduce_may_unlock(form, link, link_info, info, bytes)
                                       : FERRY_OK;
}

static ferry_status_t read_link_info(void *context, int peer, const char *data, size_t bytes)
{
    form_t *form = context;
    fy_engine_t *engine = form->engine;
    link_info_t link_info;
    fy_rank_info_t theirs;
    if (bytes < sizeof link_info ||
        !fy_rank_info_read(data + sizeof link_info, bytes - sizeof link_info, &theirs) ||
        theirs.identity != form->agreement->addresses[peer].identity)
        return fy_fail(FERRY_ERR_BOOTSTRAP, "address %d has sent malformed link info", peer);
    memcpy(&link_info, data, sizeof link_info);
    ferry_status_t status = check_terms(form, peer, &theirs);
    if (status != FERRY_OK)
        return status;
    note_shared_gpus_unlocked(form, &theirs);
    pthread_mutex_lock(&engine->agreement_lock);
    fy_lock(&engine->core);
    status = pair_up_may_unlock(form, &form->peers[peer], &link_info, data + sizeof link_info,
                                bytes - sizeof link_info);
    fy_core_leave(&engine->core);
    pthread_mutex_unlock(&engine->agreement_lock);
    return status;
}

/* ---- The rest of the agreement's calls ---- */

static bool has_ended(void *context, int peer)
{
    form_t *form = context;
    fy_lock(&form->engine->core);
    const fy_link_t *link =
        fy_link_find(&form->engine->transport, form->agreement->addresses[peer].identity);
    bool ended = link && link->ended;
    fy_unlock(&form->engine->core);
    return ended;
}

static bool is_aborted(void *context)
{
    form_t *form = context;
    fy_lock(&form->engine->core);
    bool aborted = form->base->aborts != form->aborts || form->base->closing;
    fy_unlock(&form->engine->core);
    return aborted;
}

static void add_member(void *context, int peer)
{
    form_t *form = context;
    const peer_t *remote = &form->peers[peer];
    fy_lock(&form->engine->core);
    if (peer == form->agreement->own)
        fy_comm_add_member(form->made, own_link(form->engine), form->made->context);
    else
        fy_comm_add_member(form->made, remote->link, remote->context);
    fy_unlock(&form->engine->core);
}

static ferry_status_t meet_unlocked(form_t *form, fy_agreement_t *agreement)
{
    static const fy_agreement_calls_t calls = {write_link_info, read_link_info, has_ended,
                                               is_aborted, add_member};
    const fy_engine_t *engine = form->engine;
    const size_t *offsets = &engine->rank_infos.offsets[engine->core.rank];
    form->info = engine->rank_infos.data + offsets[0];
    form->info_bytes = offsets[1] - offsets[0];
    fy_rank_info_read(form->info, form->info_bytes, &form->mine);
    agreement->listener = engine->listener;
    agreement->patience = engine->core.settings.peer_timeout;
    agreement->calls = &calls;
    agreement->context = form;
    return fy_agreement_run(agreement);
}

ferry_status_t fy_form_unlocked(ferry_comm_t *base, fy_agreement_t *agreement, ferry_comm_t **comm)
{
    fy_core_t *core = base->core;
    form_t form = {.engine = fy_engine_of(base), .agreement = agreement, .base = base};
    if (!(form.peers = calloc((size_t)agreement->count, sizeof *form.peers)))
        return fy_fail_memory("a communicator");
    fy_lock(core);
    form.aborts = base->aborts;
    ferry_status_t status = fy_comm_add(base->requests, agreement->count, &form.made);
    if (status == FERRY_OK)
        form.made->polls = base->polls;
    fy_unlock(core);
    if (status == FERRY_OK)
        status = meet_unlocked(&form, agreement);

    fy_lock(core);
    if (status == FERRY_OK) {
        *comm = form.made;
    } else if (form.made) { /* the others may have got theirs */
        fy_comm_fail(form.made, FERRY_ERR_ABORTED, "%s", ferry_last_error());
        fy_core_drain(core);
        fy_comm_remove(form.made);
    }
    for (int peer = 0; peer < agreement->count; peer++)
        release_link(&form.peers[peer]);
    fy_core_leave(core);
    free(form.peers);
    return status;
}
