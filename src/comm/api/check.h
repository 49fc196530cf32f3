/* Checks of arguments that several public calls share. */
#ifndef FERRY_COMM_API_CHECK_H
#define FERRY_COMM_API_CHECK_H

#include "comm/request/comm.h"

/* These three check the communicator too, as fy_check_comm does. */
ferry_status_t fy_check_rank(const ferry_comm_t *comm, const char *name, int rank);
ferry_status_t fy_check_address(const ferry_comm_t *comm, int peer, int64_t tag, bool wildcards);
ferry_status_t fy_check_timeout(const ferry_comm_t *comm, int64_t timeout_ms);

int64_t fy_deadline_in(int64_t timeout_ms);

/* A caller built against a later header is served as long as it uses nothing new. */
bool fy_sets_unknown_field(const void *structure, size_t known_bytes, size_t bytes);

#endif
