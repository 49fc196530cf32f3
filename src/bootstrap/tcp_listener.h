/* Rank 0 listens until every other rank has joined. */
#ifndef FERRY_BOOTSTRAP_TCP_LISTENER_H
#define FERRY_BOOTSTRAP_TCP_LISTENER_H

#include "bootstrap/client.h"

/* `members` has a socket for each rank, all -1 at first; the caller closes what is in it
 * afterwards. The deadline is lowered to the earliest of any rank, so that each hears the outcome
 * in time. The port is free again on return, so no rank can join the same start twice. */
ferry_status_t fy_tcp_accept_all(fy_bootstrap_t *bootstrap, const fy_launcher_t *launcher,
                                 int *members);

/* Sends ferry_last_error to each member, without waiting, and closes its socket. */
void fy_tcp_refuse_all(int *members, int size);

#endif
