/* What each rank tells the others at start-up, and the routes that follow from two such cards.
 * Both ranks of a pair work these out alike, from the same facts. */
#ifndef FERRY_COMM_CARD_H
#define FERRY_COMM_CARD_H

#include "base/settings.h"
#include "comm/board.h"
#include "runtime/backends.h"

/* On the wire it ends after the GPUs that there are, and the worker's address follows. */
typedef struct {
    char host[64];
    uint64_t boot;     /* the kernel's boot id */
    uint64_t ipc_zone; /* the IPC namespace and the user */
    uint64_t process;
    uint64_t credit; /* for each sender's eager payload */
    fy_board_name_t board;
    int32_t pid;
    int32_t route, ipc;
    uint32_t gpus_in_use, gpu_count;
    struct {
        fy_uuid_t uuid;
        uint32_t reaches;
    } gpus[FY_GPUS_MAX];
} fy_card_t;

typedef struct {
    bool ipc;
    const char *reason;
} fy_verdict_t;

typedef struct {
    bool same_host, same_zone, same_process, same_gpu;
    fy_verdict_t cpu, gpu;
} fy_relation_t;

void fy_card_write(fy_card_t *card, const fy_settings_t *settings, int ranks,
                   fy_board_name_t board);
size_t fy_card_bytes(const fy_card_t *card);

/* False if the blob is too short to be a card and an address. */
bool fy_card_read(const char *blob, size_t bytes, fy_card_t *card);

fy_relation_t fy_card_relate(const fy_card_t *mine, const fy_card_t *theirs);

#endif
