/* What each rank tells the others at start-up. Both ranks of a pair derive their routes from the
 * same two of these, and so agree. Nothing here needs the lock. */
#ifndef FERRY_COMM_TRANSPORT_RANK_INFO_H
#define FERRY_COMM_TRANSPORT_RANK_INFO_H

#include "base/pci.h"
#include "base/settings.h"
#include "comm/transport/control.h"
#include "device/device.h"
#include "ucx/terms.h"

/* An allocation on the rank's current GPU, which its neighbours try to map. */
typedef struct {
    uint64_t device; /* its address in that process; zero if there is no sample */
    uint64_t kind;
    fy_uuid_t uuid;
    fy_pci_id_t pci;
    uint64_t base, bytes;
    fy_handle_t handle;
} fy_sample_t;

/* What start-up has found between the current GPUs of two ranks. */
typedef enum {
    FY_PATH_UNTRIED,
    FY_PATH_REFUSED,
    FY_PATH_FAR,
    FY_PATH_OPEN,
    FY_PATH_NVLINK
} fy_gpu_path_t;

/* On the wire it ends after the GPUs that there are, and the worker's address follows. */
typedef struct {
    char host[64];
    uint64_t boot;     /* the kernel's boot id */
    uint64_t ipc_zone; /* the IPC namespace and the user */
    uint64_t namer;    /* the namespace that gives it `host` */
    uint64_t process;
    uint64_t identity; /* the engine's, as in its address */
    uint64_t credit;   /* for each sender's eager payload */
    fy_control_name_t control;
    uint64_t ipc_socket; /* for the IPC route's descriptors; zero if it has none */
    fy_sample_t sample;
    fy_ucx_terms_t terms; /* of the worker, once that exists */
    int32_t pid, job_size;
    int32_t route, ipc;
    uint32_t gpus_in_use, gpu_count;
    struct {
        fy_uuid_t uuid;
        uint32_t reaches;
    } gpus[FY_GPUS_MAX];
} fy_rank_info_t;

typedef struct {
    bool same_host, same_zone, same_process, same_gpu;
} fy_locality_t;

void fy_rank_info_write(fy_rank_info_t *info, const fy_settings_t *settings, int ranks,
                        fy_control_name_t control);
size_t fy_rank_info_bytes(const fy_rank_info_t *info);

/* False if the blob is too short to hold one and an address. */
bool fy_rank_info_read(const char *blob, size_t bytes, fy_rank_info_t *info);

fy_locality_t fy_rank_locality(const fy_rank_info_t *mine, const fy_rank_info_t *theirs);

/* Whether UCX takes their memory for shared, whatever their host names and users. */
bool fy_ranks_share_ipc(const fy_rank_info_t *mine, const fy_rank_info_t *theirs);

/* Whether each GPU that one uses is known to have peer access to each of the other's. */
bool fy_ranks_have_peer_access(const fy_rank_info_t *mine, const fy_rank_info_t *theirs);

#endif
