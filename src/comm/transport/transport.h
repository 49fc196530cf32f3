/* Sets the transport up and takes it down. */
#ifndef FERRY_COMM_TRANSPORT_TRANSPORT_H
#define FERRY_COMM_TRANSPORT_TRANSPORT_H

#include "comm/transport/link.h"

/* On zeroed memory. False without memory; fy_transport_free may follow either way. */
bool fy_transport_init(fy_transport_t *transport, fy_core_t *core, const fy_link_events_t *events);

/* What all of this transport's workers have in common. */
fy_worker_options_t fy_transport_options(fy_transport_t *transport);

/* Makes the control block and the worker, and fills `mine`. Set `paths` first. */
ferry_status_t fy_transport_open_unlocked(fy_transport_t *transport, bool gpu_direct,
                                          fy_rank_info_t *mine);

/* Tells a link about its peer, from what that has sent. `blob` must outlive the transport. */
ferry_status_t fy_link_introduce(fy_link_t *link, char *blob, size_t bytes,
                                 const fy_rank_info_t *mine, fy_rank_info_t *theirs);

/* Connects to every peer at once, if the job is small. */
ferry_status_t fy_transport_connect(fy_transport_t *transport);

/* Closes every link, and fails what is in flight. */
void fy_transport_disconnect(fy_transport_t *transport);
void fy_transport_free(fy_transport_t *transport);

#endif
