/* Whether a communicator's streams park or poll. Nothing here needs the lock. */
#ifndef FERRY_COMM_REQUEST_WAIT_MODE_H
#define FERRY_COMM_REQUEST_WAIT_MODE_H

#include "comm/request/comm.h"

/* Where processes take turns on a GPU, a polling kernel would keep the time slice that its peer
 * needs. `device` is that of the stream. */
static inline bool fy_comm_polls(const ferry_comm_t *comm, const fy_device_t *device)
{
    if (!comm->polls || !device || !device->takes_turns)
        return comm->polls;
    return !(comm->requests->transport->gpus.taking_turns >> device->index % FY_GPUS_MAX & 1);
}

/* One line: the mode that holds and, if another was asked for, why. ferry-info and scripts/run read
 * how it starts. */
void fy_wait_mode_describe(const ferry_comm_t *comm, fy_text_t *text);

#endif
