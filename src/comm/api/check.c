#include "comm/api/check.h"

#include <inttypes.h>

static ferry_status_t refuse_rank(const ferry_comm_t *comm, const char *name, int rank)
{
    return fy_fail(FERRY_ERR_INVALID, "%s %d is out of range: the ranks are 0 to %d", name, rank,
                   comm->size - 1);
}

ferry_status_t fy_check_rank(const ferry_comm_t *comm, const char *name, int rank)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    return rank < 0 || rank >= comm->size ? refuse_rank(comm, name, rank) : FERRY_OK;
}

ferry_status_t fy_check_address(const ferry_comm_t *comm, int peer, int64_t tag, bool wildcards)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (!wildcards && peer == FERRY_ANY_PEER)
        return fy_fail(FERRY_ERR_INVALID, "peer is FERRY_ANY_PEER, which only a receive can take");
    if (!wildcards && tag == FERRY_ANY_TAG)
        return fy_fail(FERRY_ERR_INVALID, "tag is FERRY_ANY_TAG, which only a receive can take");
    if (peer < FERRY_NO_PEER || peer >= comm->size)
        return refuse_rank(comm, "peer", peer);
    if (tag < FERRY_ANY_TAG)
        return fy_fail(FERRY_ERR_INVALID, "tag %" PRId64 " is negative", tag);
    return FERRY_OK;
}

ferry_status_t fy_check_timeout(const ferry_comm_t *comm, int64_t timeout_ms)
{
    if (comm && timeout_ms < FERRY_FOREVER)
        return fy_fail(FERRY_ERR_INVALID, "timeout_ms %" PRId64 " is negative", timeout_ms);
    return fy_check_comm(comm);
}

int64_t fy_deadline_in(int64_t timeout_ms)
{
    if (timeout_ms <= 0)
        return timeout_ms ? FY_NEVER : 0;
    return fy_after(fy_now(), fy_from_ms(timeout_ms));
}

bool fy_sets_unknown_field(const void *structure, size_t known_bytes, size_t bytes)
{
    for (size_t at = known_bytes; at < bytes; at++) {
        if (((const char *)structure)[at])
            return true;
    }
    return false;
}
