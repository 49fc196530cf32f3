/* Which of this process's GPUs another process of the job may use too, judged by the rank infos.
 * Nothing here needs the lock. */
#ifndef FERRY_COMM_TRANSPORT_GPU_SHARING_H
#define FERRY_COMM_TRANSPORT_GPU_SHARING_H

#include "comm/transport/rank_info.h"

enum {
    FY_HOST_GPUS_MAX = 64,
    FY_GPU_USERS_MAX = 4 * FY_HOST_GPUS_MAX /* with more, every GPU counts as shared */
};

/* The other processes that may use a GPU that this one sees. */
typedef struct {
    uint64_t process; /* this one */
    unsigned own_gpus, gpus, count;
    bool overflowed;
    fy_uuid_t uuids[FY_HOST_GPUS_MAX]; /* this process's come first, in its order */
    struct {
        uint64_t process;
        uint64_t gpus; /* a bit for each of `uuids` that it has chosen, or may yet choose */
    } others[FY_GPU_USERS_MAX];
} fy_gpu_users_t;

void fy_gpu_users_init(fy_gpu_users_t *users, const fy_rank_info_t *mine);

/* Takes any rank of the job, this one included. */
void fy_gpu_users_add(fy_gpu_users_t *users, const fy_rank_info_t *theirs);

/* A bit for each of this process's GPUs that it would share if it used it. Processes that have yet
 * to choose are trusted to take one each, if there are enough. */
uint32_t fy_gpu_users_shared(const fy_gpu_users_t *users);

#endif
