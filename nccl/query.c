/* NCCL's calls that only ask. */
#include "comm.h"
#include "settings.h"

#include <stdlib.h>
#include <string.h>

/* Whoever finds this symbol beside NCCL's has the layer. */
extern const int ferry_nccl_layer;
const int ferry_nccl_layer = FERRY_VERSION;

ncclResult_t ncclGetVersion(int *version)
{
    const char *wanted = nl_variable("FERRY_NCCL_VERSION");
    char *end = "";
    long number = wanted ? strtol(wanted, &end, 10) : NCCL_VERSION_CODE;
    if (!version)
        return nl_refuse_null(__func__, "version");
    if (end[strspn(end, " \t\"'")] || number < 20900 || number > 29999)
        return nl_refuse(ncclInvalidUsage, __func__,
                         "FERRY_NCCL_VERSION=\"%.40s\" is not valid: expected a whole number from "
                         "20900 to 29999, such as 22809 for 2.28.9",
                         wanted);
    *version = (int)number;
    return ncclSuccess;
}
NCCL_TWIN(ncclGetVersion);

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    ncclResult_t result =
        state ? nl_comm_enter(comm, __func__) : nl_refuse_null(__func__, "asyncError");
    if (result != ncclSuccess)
        return result;
    if (comm->tasks)
        *state = ncclInProgress;
    else
        *state = nl_comm_has_failed(comm) && !comm->revoked ? nl_comm_tell(comm) : ncclSuccess;
    nl_comm_leave(comm);
    return ncclSuccess;
}
NCCL_TWIN(ncclCommGetAsyncError);

static ncclResult_t check(ncclComm_t comm, const void *output, const char *call)
{
    return output ? nl_comm_check_ready(comm, call) : nl_refuse_null(call, "the output");
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size)
{
    ncclResult_t result = check(comm, size, __func__);
    if (result == ncclSuccess)
        *size = comm->size;
    return result;
}
NCCL_TWIN(ncclCommCount);

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    ncclResult_t result = check(comm, rank, __func__);
    if (result == ncclSuccess)
        *rank = comm->rank;
    return result;
}
NCCL_TWIN(ncclCommUserRank);

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    ncclResult_t result = check(comm, device, __func__);
    if (result == ncclSuccess)
        *device = comm->device.index;
    return result;
}
NCCL_TWIN(ncclCommCuDevice);

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties)
{
    const size_t least = offsetof(ncclCommProperties_t, deviceApiSupport);
    ncclResult_t result = check(comm, properties, __func__);
    if (result == ncclSuccess)
        result = nl_check_header(&properties->header, least, __func__);
    if (result != ncclSuccess)
        return result;
    memset((char *)properties + least, 0, properties->header.size - least);
    properties->rank = comm->rank;
    properties->nRanks = comm->size;
    properties->cudaDev = comm->device.index;
    properties->nvmlDev = -1;
    return ncclSuccess;
}
NCCL_TWIN(ncclCommQueryProperties);

/* ---- Teams. No kernel can reach another rank's memory, so each is its own LSA team. ---- */

ncclTeam_t ncclTeamWorld(ncclComm_t comm)
{
    return nl_comm_check_ready(comm, __func__) ? (ncclTeam_t){0}
                                               : (ncclTeam_t){comm->size, comm->rank, 1};
}
NCCL_TWIN(ncclTeamWorld);

ncclTeam_t ncclTeamLsa(ncclComm_t comm)
{
    return nl_comm_check_ready(comm, __func__) ? (ncclTeam_t){0} : (ncclTeam_t){1, 0, 1};
}
NCCL_TWIN(ncclTeamLsa);

ncclTeam_t ncclTeamRail(ncclComm_t comm)
{
    return ncclTeamWorld(comm);
}
NCCL_TWIN(ncclTeamRail);

int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank)
{
    return nl_comm_check_ready(comm, __func__) ? -1 : (rank - team.rank) * team.stride;
}
NCCL_TWIN(ncclTeamRankToLsa);

int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank)
{
    return nl_comm_check_ready(comm, __func__) ? -1 : comm->rank + (rank - team.rank) * team.stride;
}
NCCL_TWIN(ncclTeamRankToWorld);
