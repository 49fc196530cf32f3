#include "comm/card.h"

#include "base/thread.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static uint64_t boot_id(void)
{
    char text[64] = "";
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, sizeof text);
    if (file >= 0)
        close(file);
    uint64_t hash = 0;
    for (ssize_t i = 0; i < length; i++)
        hash = hash * 1099511628211U + (unsigned char)text[i];
    return hash;
}

/* Process ids repeat across PID namespaces, and a fork inherits everything else. */
static uint64_t process_id(void)
{
    static atomic_uint_fast64_t salt;
    uint_fast64_t unset = 0;
    atomic_compare_exchange_strong(&salt, &unset, fy_nonce());
    return salt + (uint64_t)getpid();
}

void fy_card_write(fy_card_t *card, const fy_settings_t *settings, int ranks, fy_board_name_t board)
{
    struct stat zone = {0};
    fy_gpus_t gpus;
    stat("/proc/self/ns/ipc", &zone);
    fy_gpus_survey(&gpus);

    memset(card, 0, sizeof *card);
    gethostname(card->host, sizeof card->host - 1);
    card->boot = boot_id();
    card->ipc_zone = (uint64_t)zone.st_ino << 32 | geteuid();
    card->process = process_id();
    card->credit = settings->unexpected_limit / (size_t)ranks;
    card->board = board;
    card->pid = getpid();
    card->route = settings->route;
    card->ipc = settings->ipc;
    card->gpus_in_use = gpus.in_use;
    card->gpu_count = gpus.count;
    for (uint32_t i = 0; i < gpus.count; i++) {
        card->gpus[i].uuid = gpus.uuids[i];
        card->gpus[i].reaches = gpus.reaches[i];
    }
}

size_t fy_card_bytes(const fy_card_t *card)
{
    return offsetof(fy_card_t, gpus) + card->gpu_count * sizeof *card->gpus;
}

bool fy_card_read(const char *blob, size_t bytes, fy_card_t *card)
{
    memset(card, 0, sizeof *card);
    memcpy(card, blob, FY_MIN(bytes, sizeof *card));
    card->host[sizeof card->host - 1] = '\0';
    return card->gpu_count <= FY_GPUS_MAX && bytes > fy_card_bytes(card);
}

static int find_gpu(const fy_card_t *card, const fy_uuid_t *uuid)
{
    for (uint32_t i = 0; i < card->gpu_count; i++) {
        if (!memcmp(&card->gpus[i].uuid, uuid, sizeof *uuid))
            return (int)i;
    }
    return -1;
}

/* Only a rank that sees both GPUs can tell. */
static bool knows_access(const fy_card_t *witness, const fy_uuid_t *one, const fy_uuid_t *other)
{
    int a = find_gpu(witness, one);
    int b = find_gpu(witness, other);
    return a >= 0 && b >= 0 && (witness->gpus[a].reaches >> b & witness->gpus[b].reaches >> a & 1);
}

static bool all_have_access(const fy_card_t *mine, const fy_card_t *theirs)
{
    for (uint32_t i = 0; i < mine->gpu_count; i++) {
        for (uint32_t j = 0; j < theirs->gpu_count; j++) {
            const fy_uuid_t *a = &mine->gpus[i].uuid;
            const fy_uuid_t *b = &theirs->gpus[j].uuid;
            if ((mine->gpus_in_use >> i & theirs->gpus_in_use >> j & 1) &&
                !knows_access(mine, a, b) && !knows_access(theirs, a, b))
                return false;
        }
    }
    return true;
}

static bool share_gpu(const fy_card_t *mine, const fy_card_t *theirs)
{
    if (__builtin_popcount(mine->gpus_in_use) != 1 || __builtin_popcount(theirs->gpus_in_use) != 1)
        return false;
    const fy_uuid_t *uuid = &mine->gpus[__builtin_ctz(mine->gpus_in_use)].uuid;
    return find_gpu(theirs, uuid) == __builtin_ctz(theirs->gpus_in_use);
}

static fy_verdict_t judge_host(const fy_relation_t *relation, const fy_card_t *mine,
                               const fy_card_t *theirs)
{
    if (mine->route != FERRY_ROUTE_AUTO && mine->route != FERRY_ROUTE_IPC)
        return (fy_verdict_t){false, "FERRY_ROUTE chooses it"};
    if (!relation->same_host)
        return (fy_verdict_t){false, "the peer is on another host"};
    if (mine->ipc == FY_IPC_OFF || theirs->ipc == FY_IPC_OFF)
        return (fy_verdict_t){false, "FERRY_IPC is off"};
    if (!relation->same_zone)
        return (fy_verdict_t){false, "the peer has another IPC namespace or user"};
    if (!mine->board.cookie || !theirs->board.cookie)
        return (fy_verdict_t){false, "no System V shared memory is left (see kernel.shmmni)"};
    return (fy_verdict_t){true, "the peer is on this host"};
}

static fy_verdict_t judge_gpus(const fy_relation_t *relation, const fy_card_t *mine,
                               const fy_card_t *theirs)
{
    if (!relation->cpu.ipc)
        return relation->cpu;
    if (!mine->gpu_count || !theirs->gpu_count)
        return (fy_verdict_t){false, "one of the two ranks sees no GPU"};
    if (relation->same_gpu)
        return (fy_verdict_t){true, "the peer is on this host and shares this GPU"};
    if (all_have_access(mine, theirs))
        return (fy_verdict_t){true, "the peer is on this host and the GPUs have peer access"};
    if (mine->route == FERRY_ROUTE_IPC)
        return (fy_verdict_t){true, "FERRY_ROUTE chooses it"};
    return (fy_verdict_t){false, "the GPUs lack peer access, or neither rank sees both "
                                 "(FERRY_ROUTE=ipc tries anyway)"};
}

fy_relation_t fy_card_relate(const fy_card_t *mine, const fy_card_t *theirs)
{
    fy_relation_t relation = {0};
    relation.same_host = mine->boot == theirs->boot && !strcmp(mine->host, theirs->host);
    relation.same_zone = relation.same_host && mine->ipc_zone == theirs->ipc_zone;
    relation.same_process = relation.same_zone && mine->process == theirs->process;
    relation.same_gpu = share_gpu(mine, theirs);
    relation.cpu = judge_host(&relation, mine, theirs);
    relation.gpu = judge_gpus(&relation, mine, theirs);
    return relation;
}
