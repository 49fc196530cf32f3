#include "comm/transport/gpu_sharing.h"

#include <string.h>

void fy_gpu_users_init(fy_gpu_users_t *users, const fy_rank_info_t *mine)
{
    memset(users, 0, sizeof *users);
    users->process = mine->process;
    users->own_gpus = users->gpus = mine->gpu_count;
    for (unsigned i = 0; i < mine->gpu_count; i++)
        users->uuids[i] = mine->gpus[i].uuid;
}

static unsigned find(const fy_gpu_users_t *users, const fy_uuid_t *uuid)
{
    unsigned at = 0;
    while (at < users->gpus && memcmp(&users->uuids[at], uuid, sizeof *uuid) != 0)
        at++;
    return at;
}

/* The UUIDs decide, not the host's name, which differs between the containers of one host. */
static bool may_use_ours(const fy_gpu_users_t *users, const fy_rank_info_t *theirs)
{
    for (unsigned i = 0; i < theirs->gpu_count; i++) {
        if (theirs->gpus_in_use >> i & 1 && find(users, &theirs->gpus[i].uuid) < users->own_gpus)
            return true;
    }
    return false;
}

static uint64_t enter_gpus(fy_gpu_users_t *users, const fy_rank_info_t *theirs)
{
    uint64_t gpus = 0;
    for (unsigned i = 0; i < theirs->gpu_count; i++) {
        unsigned at = find(users, &theirs->gpus[i].uuid);
        if (!(theirs->gpus_in_use >> i & 1) || at == FY_HOST_GPUS_MAX)
            continue;
        if (at == users->gpus)
            users->uuids[users->gpus++] = theirs->gpus[i].uuid;
        gpus |= UINT64_C(1) << at;
    }
    return gpus;
}

void fy_gpu_users_add(fy_gpu_users_t *users, const fy_rank_info_t *theirs)
{
    if (theirs->process == users->process || !may_use_ours(users, theirs))
        return;
    uint64_t gpus = enter_gpus(users, theirs);
    for (unsigned i = 0; i < users->count; i++) {
        if (users->others[i].process == theirs->process && users->others[i].gpus == gpus)
            return;
    }
    if (users->count == FY_GPU_USERS_MAX) {
        users->overflowed = true;
        return;
    }
    users->others[users->count].process = theirs->process;
    users->others[users->count++].gpus = gpus;
}

/* Whether the processes that have only `gpus` to choose from leave none of them free. */
static bool are_taken(const fy_gpu_users_t *users, uint64_t gpus)
{
    int confined = 0;
    for (unsigned i = 0; i < users->count; i++)
        confined += !(users->others[i].gpus & ~gpus);
    return confined >= __builtin_popcountll(gpus);
}

uint32_t fy_gpu_users_shared(const fy_gpu_users_t *users)
{
    uint64_t own = (UINT64_C(1) << users->own_gpus) - 1;
    uint64_t shared = users->overflowed ? own : 0;
    for (unsigned i = 0; i < users->count; i++) {
        if (are_taken(users, users->others[i].gpus))
            shared |= users->others[i].gpus;
    }
    return (uint32_t)(shared & own);
}
