#include "comm/engine/lifecycle.h"

#include "base/descriptors.h"
#include "comm/engine/close.h"
#include "comm/engine/dispatch.h"
#include "comm/engine/dump.h"
#include "comm/engine/exit.h"
#include "comm/engine/progress.h"
#include "comm/memory/device_ctx.h"
#include "comm/memory/layout.h"
#include "comm/request/op_pool.h"
#include "comm/route/routes.h"
#include "comm/transport/gpu_sharing.h"
#include "comm/transport/placement.h"
#include "comm/transport/tcp_thread.h"
#include "comm/transport/transport.h"
#include "device/reclaim.h"
#include "runtime/backends.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Nobody else knows the engine while it is being made, or once it is being destroyed. */

static fy_engine_t *allocate(const fy_settings_t *settings, int rank, int size,
                             bool expects_dynamic_peers)
{
    fy_engine_t *engine = aligned_alloc(_Alignof(fy_engine_t), sizeof *engine);
    if (!engine)
        return NULL;
    memset(engine, 0, sizeof *engine);
    engine->dump_socket = -1;
    fy_list_init(&engine->graphs);
    fy_list_init(&engine->windows.polled);
    fy_core_init(&engine->core, settings, rank, size, fy_queue_handlers);
    engine->core.expects_dynamic_peers = expects_dynamic_peers;
    pthread_mutex_init(&engine->agreement_lock, NULL);
    fy_buffers_init(&engine->buffers, &engine->core, fy_exit_watch_gpus);
    bool has_links = fy_transport_init(&engine->transport, &engine->core, &fy_link_events);
    fy_requests_init(&engine->requests, &engine->transport, &engine->buffers);
    if (has_links && fy_routes_create(&engine->requests))
        return engine;
    fy_engine_destroy_unlocked(engine);
    return NULL;
}

/* Everything that can fail on one rank alone happens here, so that the exchange can report it. */
static ferry_status_t equip(fy_engine_t *engine, fy_rank_info_t *mine, ferry_comm_t **world)
{
    ferry_status_t status =
        fy_transport_open_unlocked(&engine->transport, fy_is_gpu_direct(&engine->requests), mine);
    if (status == FERRY_OK)
        status = fy_comm_add(&engine->requests, engine->core.size, world);
    if (status == FERRY_OK)
        status = fy_progress_start_unlocked(engine);

    /* Loading the kernels waits for the GPU, which is better done now than in the first post. */
    fy_device_t *gpu = fy_gpus_current();
    fy_device_ctx_t *ctx;
    if (status == FERRY_OK && gpu)
        status = fy_device_ctx_get_unlocked(&engine->buffers, gpu, &ctx);
    if (status == FERRY_OK)
        fy_routes_introduce_unlocked(&engine->requests, gpu, mine);
    return status;
}

static ferry_status_t exchange_infos(fy_engine_t *engine, fy_bootstrap_t *bootstrap,
                                     ferry_status_t status, const fy_rank_info_t *mine)
{
    size_t bytes = 0;
    char *blob = NULL;
    if (status == FERRY_OK) {
        size_t address_bytes;
        const void *address = fy_worker_address(engine->transport.worker, &address_bytes);
        bytes = fy_rank_info_bytes(mine) + address_bytes;
        blob = malloc(bytes);
        if (blob) {
            memcpy(blob, mine, fy_rank_info_bytes(mine));
            memcpy(blob + fy_rank_info_bytes(mine), address, address_bytes);
        } else {
            status = fy_fail_memory("this rank's address");
        }
    }
    status = fy_bootstrap_exchange(bootstrap, status, blob, blob ? bytes : 0, &engine->rank_infos);
    free(blob);
    return status;
}

/* Finds the GPUs that ranks share, and refuses a start whose ranks have set UCX so differently that
 * a pair could not work. Unless all have the same terms, a further exchange tells every rank what
 * the others found in their own pairs. */
static ferry_status_t compare_ranks(fy_engine_t *engine, fy_bootstrap_t *bootstrap,
                                    const fy_rank_info_t *mine)
{
    const fy_gathered_t *infos = &engine->rank_infos;
    int rank = engine->core.rank;
    bool alike = true;
    ferry_status_t status = FERRY_OK;
    fy_gpu_users_t users;
    fy_gpu_users_init(&users, mine);
    for (int peer = 0; peer < engine->core.size; peer++) {
        fy_rank_info_t theirs;
        if (!fy_rank_info_read(infos->data + infos->offsets[peer],
                               infos->offsets[peer + 1] - infos->offsets[peer], &theirs))
            return FERRY_OK; /* fy_link_introduce names it, and fails the start */
        if (mine->gpu_count)
            fy_gpu_users_add(&users, &theirs);
        alike &= memcmp(&mine->terms, &theirs.terms, sizeof theirs.terms) == 0;
        if (status == FERRY_OK && peer != rank)
            status = fy_ucx_terms_check(&mine->terms, rank, &theirs.terms, peer,
                                        fy_ranks_share_ipc(mine, &theirs));
    }
    status = alike ? FERRY_OK : fy_bootstrap_exchange(bootstrap, status, NULL, 0, NULL);
    if (status != FERRY_OK)
        return status;
    engine->transport.gpus.in_use = mine->gpus_in_use;
    engine->transport.gpus.taking_turns = fy_gpu_users_shared(&users) & fy_gpus_taking_turns();
    return FERRY_OK;
}

static ferry_status_t add_members_may_unlock(fy_engine_t *engine, const fy_rank_info_t *mine,
                                             ferry_comm_t *world)
{
    const fy_gathered_t *infos = &engine->rank_infos;
    for (int peer = 0; peer < engine->core.size; peer++) {
        fy_link_t *link = &engine->transport.links[peer];
        fy_rank_info_t theirs;
        ferry_status_t status =
            fy_link_introduce(link, infos->data + infos->offsets[peer],
                              infos->offsets[peer + 1] - infos->offsets[peer], mine, &theirs);
        if (status != FERRY_OK)
            return status;
        fy_routes_meet_may_unlock(&engine->requests, link, mine, &theirs);
        fy_routes_choose(link, mine, &theirs);
    }
    fy_unlock(&engine->core);
    fy_routes_open_unlocked(&engine->requests, mine);
    fy_lock(&engine->core);
    for (int peer = 0; peer < engine->core.size; peer++)
        fy_comm_add_member(world, &engine->transport.links[peer], world->context);
    return FERRY_OK;
}

static ferry_status_t join(fy_engine_t *engine, fy_bootstrap_t *bootstrap, ferry_comm_t **world)
{
    fy_rank_info_t mine;
    ferry_status_t status = equip(engine, &mine, world);
    status = exchange_infos(engine, bootstrap, status, &mine);
    if (status == FERRY_OK)
        status = compare_ranks(engine, bootstrap, &mine);
    if (status != FERRY_OK)
        return status;

    fy_lock(&engine->core);
    (*world)->polls = engine->core.settings.wait == FY_WAIT_CHOICE_POLL;
    status = add_members_may_unlock(engine, &mine, *world);
    if (status == FERRY_OK) {
        fy_dump_listen(engine);
        status = fy_transport_connect(&engine->transport);
    }
    fy_unlock(&engine->core);
    if (status == FERRY_OK)
        fy_tcp_threads_start_unlocked(&engine->transport, engine->progress.cores);
    return status;
}

ferry_status_t fy_engine_create_unlocked(const ferry_config_t *config,
                                         const fy_settings_t *settings, ferry_status_t mine,
                                         bool expects_dynamic_peers,
                                         const fy_window_hooks_t *windows, ferry_comm_t **world)
{
    fy_bootstrap_t *bootstrap;
    fy_stdio_guard();
    ferry_status_t status = fy_bootstrap_open(config, settings, &bootstrap);
    if (status != FERRY_OK)
        return status;

    fy_engine_t *engine = NULL;
    if (mine == FERRY_OK) {
        engine = allocate(settings, fy_bootstrap_rank(bootstrap), fy_bootstrap_size(bootstrap),
                          expects_dynamic_peers);
        mine = engine ? FERRY_OK : fy_fail_memory("a communicator");
    }
    if (engine)
        engine->requests.window_hooks = windows;
    status = fy_placement_choose_unlocked(engine ? &engine->transport : NULL, bootstrap, mine);
    if (engine && status == FERRY_OK)
        status = join(engine, bootstrap, world);
    fy_bootstrap_close(bootstrap);
    if (!engine)
        return mine;
    if (status != FERRY_OK) {
        fy_engine_destroy_unlocked(engine);
        return status;
    }
    fy_exit_register(engine);
    const char *devices = engine->transport.paths.devices;
    fy_log(FERRY_LOG_INFO, "rank %d of %d is up, with the network devices: %s", engine->core.rank,
           engine->core.size, devices[0] ? devices : "all");
    fy_progress_go_unlocked(engine);
    return FERRY_OK;
}

void fy_engine_destroy_unlocked(fy_engine_t *engine)
{
    fy_core_t *core = &engine->core;
    fy_exit_unregister(engine);
    fy_progress_stop_unlocked(engine);
    fy_listener_close(engine->listener);
    fy_tcp_threads_stop_unlocked(&engine->transport);
    fy_tcp_threads_free_unlocked(&engine->transport);
    fy_helper_stop_unlocked(core);
    fy_device_ctxs_close_unlocked(&engine->buffers);

    fy_lock(core);
    FY_EACH (node, &engine->requests.comms)
        fy_comm_remove(FY_OWNER(node, ferry_comm_t, node));
    fy_transport_disconnect(&engine->transport);
    fy_watches_poll(&core->watches, 0);
    fy_watches_abandon(&core->watches, NULL);
    fy_core_drain(core);
    fy_routes_destroy(&engine->requests);
    fy_layout_cache_clear(&engine->buffers);
    fy_unlock(core);

    fy_transport_free(&engine->transport);
    fy_op_pool_free(&engine->requests);
    if (!core->exiting)
        fy_pools_trim_unlocked(&engine->buffers, 0, 0);
    fy_reclaim_wait(10 * FY_SECOND);
    fy_buffers_free(&engine->buffers);
    if (engine->dump_socket >= 0)
        close(engine->dump_socket);
    fy_table_free(&engine->requests.messages);
    fy_gathered_free(&engine->rank_infos);
    pthread_mutex_destroy(&engine->agreement_lock);
    pthread_mutex_destroy(&core->lock);
    free(engine);
}
