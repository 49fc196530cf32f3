/* Whether a communicator's streams park or poll. Nothing here needs the lock. */
#ifndef FERRY_COMM_REQUEST_WAIT_MODE_H
#define FERRY_COMM_REQUEST_WAIT_MODE_H

#include "comm/request/comm.h"

static inline bool fy_comm_polls(const ferry_comm_t *comm, const fy_device_t *device)
{
    (void)device;
    return comm->polls;
}

#endif
