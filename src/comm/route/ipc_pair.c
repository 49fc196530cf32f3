#include "comm/route/ipc_pair.h"

#include "comm/route/ipc_cache.h"
#include "device/access.h"
#include "runtime/backends.h"

static const char *obstacle_on_host(const fy_pair_t *pair)
{
    const fy_rank_info_t *mine = pair->mine;
    if (mine->route != FERRY_ROUTE_AUTO && mine->route != FERRY_ROUTE_IPC)
        return "FERRY_ROUTE chooses it";
    if (!pair->locality.same_host)
        return "the peer is on another host";
    if (mine->ipc == FY_IPC_OFF || pair->theirs->ipc == FY_IPC_OFF)
        return "FERRY_IPC is off";
    if (!pair->locality.same_zone)
        return "the peer has another IPC namespace or user";
    if (!mine->control.cookie || !pair->theirs->control.cookie)
        return "no System V shared memory is left (see kernel.shmmni)";
    return NULL;
}

/* ---- Samples ---- */

/* The mailboxes' scratch memory is there already, and is never freed. */
static void take_sample_unlocked(fy_device_t *gpu, fy_sample_t *sample)
{
    fy_memory_t memory;
    fy_slot_t *slot = fy_slot_try(gpu, FY_SLOT_MAILBOX);
    if (!slot)
        return;
    if (fy_memory_lookup(slot->scratch, &memory) && gpu->ops->export(&memory, &sample->handle)) {
        sample->device = (uintptr_t)gpu;
        sample->kind = gpu->kind;
        sample->uuid = gpu->uuid;
        sample->pci = fy_gpus_pci_id(gpu->index);
        sample->base = (uintptr_t)memory.base;
        sample->bytes = memory.bytes;
    }
    fy_slot_give(slot);
}

void fy_ipc_introduce_unlocked(void *state, fy_device_t *gpu, fy_rank_info_t *mine)
{
    fy_ipc_cache_t *cache = state;
    const fy_core_t *core = cache->requests->core;
    if ((core->size == 1 && !core->expects_dynamic_peers) || mine->ipc == FY_IPC_OFF)
        return;
    if (gpu)
        take_sample_unlocked(gpu, &mine->sample);
    if (mine->gpu_count || fy_device_cpu()->ops->pieces)
        fy_ipc_socket_open(&cache->ipc_socket);
    mine->ipc_socket = cache->ipc_socket.name;
}

/* A read that crosses between the sockets is slower than two copies through the host. */
static bool are_far_apart_unlocked(const fy_sample_t *mine, const fy_sample_t *theirs)
{
    fy_pci_t one;
    fy_pci_t other;
    return fy_pci_find(mine->pci, &one) && fy_pci_find(theirs->pci, &other) &&
           fy_pci_distance(&one, &other) == FY_PCI_FAR;
}

static bool map_sample_unlocked(const fy_pair_t *pair, const fy_sample_t *theirs,
                                fy_ipc_peer_t *peer)
{
    fy_device_t *device = (fy_device_t *)(uintptr_t)pair->mine->sample.device;
    ferry_status_t status;
    if (pair->mine->ipc == FY_IPC_NO_MAP)
        return false;
    if (pair->locality.same_process)
        return fy_access_enable(device, (fy_device_t *)(uintptr_t)theirs->device);
    do {
        status = fy_view_open(device, &theirs->handle, theirs->base, theirs->bytes, &peer->sample);
    } while (status == FERRY_PENDING);
    if (status != FERRY_OK) {
        fy_log(FERRY_LOG_INFO, "GPU %s cannot be mapped: %s", theirs->pci.text, ferry_last_error());
        return false;
    }
    peer->proven = device;
    peer->proven_uuid = theirs->uuid;
    return true;
}

static fy_gpu_path_t try_path_unlocked(const fy_pair_t *pair, fy_ipc_peer_t *peer)
{
    const fy_sample_t *mine = &pair->mine->sample;
    fy_sample_t theirs = pair->theirs->sample;
    theirs.pci.text[sizeof theirs.pci.text - 1] = '\0';
    fy_gpu_link_t link = fy_uuids_are_equal(&mine->uuid, &theirs.uuid)
                             ? FY_LINK_UNKNOWN
                             : fy_gpus_link(mine->pci, theirs.pci);
    if (link == FY_LINK_PCIE && pair->mine->route == FERRY_ROUTE_AUTO &&
        are_far_apart_unlocked(mine, &theirs))
        return FY_PATH_FAR;
    if (!map_sample_unlocked(pair, &theirs, peer))
        return FY_PATH_REFUSED;
    return link == FY_LINK_NVLINK ? FY_PATH_NVLINK : FY_PATH_OPEN;
}

void fy_ipc_meet_may_unlock(void *state, fy_link_t *link, const fy_pair_t *pair)
{
    fy_ipc_cache_t *cache = state;
    fy_ipc_peer_t *peer = &cache->peers[link->rank];
    const fy_sample_t *mine = &pair->mine->sample;
    const fy_sample_t *theirs = &pair->theirs->sample;
    fy_list_init(&peer->imports);
    peer->ipc_socket = pair->theirs->ipc_socket;
    if (!mine->device || !theirs->device || obstacle_on_host(pair) ||
        (pair->locality.same_process ? mine->device == theirs->device
                                     : fy_uuids_are_equal(&mine->uuid, &theirs->uuid)))
        return;
    fy_unlock(cache->requests->core);
    fy_gpu_path_t path = try_path_unlocked(pair, peer);
    fy_lock(cache->requests->core);
    link->gpu_path = path;
    peer->owed_notice = path == FY_PATH_REFUSED || path == FY_PATH_FAR;
    cache->notices_owed += peer->owed_notice;
    cache->sample_kind = mine->kind;
}

/* ---- The choice ---- */

static bool say(bool reaches, const char *why, const char **reason)
{
    *reason = why;
    return reaches;
}

static bool judge_path(const fy_pair_t *pair, const char **reason)
{
    if (pair->gpu_path == FY_PATH_NVLINK)
        return say(true, "the peer is on this host and NVLink joins the GPUs", reason);
    if (pair->gpu_path == FY_PATH_OPEN)
        return say(true, "the peer is on this host and the GPUs have peer access", reason);
    if (pair->mine->route == FERRY_ROUTE_IPC)
        return say(true, "FERRY_ROUTE chooses it", reason);
    if (pair->gpu_path == FY_PATH_FAR)
        return say(false,
                   "the GPUs are on different sockets, without NVLink (FERRY_ROUTE=ipc maps them)",
                   reason);
    return say(false,
               "the driver refuses to map the peer's GPU (under Slurm, try srun "
               "--gres-flags=allow-task-sharing)",
               reason);
}

bool fy_ipc_reaches(const fy_pair_t *pair, int kind, const char **reason)
{
    if ((*reason = obstacle_on_host(pair)))
        return false;
    if (pair->gpu_path != FY_PATH_UNTRIED && (uint64_t)kind == pair->mine->sample.kind)
        return judge_path(pair, reason);
    if (kind == FERRY_DEVICE_CPU)
        return say(true, "the peer is on this host", reason);
    if (!pair->mine->gpu_count || !pair->theirs->gpu_count)
        return say(false, "one of the two ranks sees no GPU", reason);
    if (pair->locality.same_gpu)
        return say(true, "the peer is on this host and shares this GPU", reason);
    if (fy_ranks_have_peer_access(pair->mine, pair->theirs))
        return say(true, "the peer is on this host and the GPUs have peer access", reason);
    if (pair->mine->route == FERRY_ROUTE_IPC)
        return say(true, "FERRY_ROUTE chooses it", reason);
    return say(false,
               "the GPUs lack peer access, or neither rank sees both (set the device before "
               "ferry_comm_create)",
               reason);
}
