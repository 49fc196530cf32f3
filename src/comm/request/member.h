/* What follows when a rank of a communicator leaves it or is lost. */
#ifndef FERRY_COMM_REQUEST_MEMBER_H
#define FERRY_COMM_REQUEST_MEMBER_H

#include "comm/request/comm.h"

/* Fails the operations that need the member. `why` must outlive the communicator. */
void fy_member_lose(ferry_comm_t *comm, int peer, ferry_status_t status, const char *why);

/* FY_FRAME_HELLO and FY_FRAME_BYE. */
void fy_members_take_frame(fy_requests_t *requests, fy_link_t *link, const fy_frame_t *frame);

/* Whether the member is another rank, which may be listening. */
bool fy_member_listens(const ferry_comm_t *comm, int peer);

/* Says goodbye to those. */
void fy_members_tell(ferry_comm_t *comm);

#endif
