/* What follows fy_comm_fail. */
#ifndef FERRY_COMM_ENGINE_FAILURE_H
#define FERRY_COMM_ENGINE_FAILURE_H

#include "comm/request/comm.h"

/* The handler of FY_QUEUE_FAILED_COMMS: ends its operations, and tells the other ranks. */
void fy_comm_wind_up(ferry_comm_t *comm);

/* Releases the streams that a failure holds (stream/hold.h). No later failure holds any. */
void fy_comm_release_streams(ferry_comm_t *comm);

/* For a process or a device that has no future, so it holds no stream. */
void fy_comms_fail_all(fy_requests_t *requests, ferry_status_t status, const char *why);

#endif
