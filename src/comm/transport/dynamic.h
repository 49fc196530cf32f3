/* The places for links to dynamic peers, the ranks that were met by address.
 *
 * A place is used again once its link has been wound down and nothing holds it. Each use has a new
 * number, which the peer puts in its frames, so what an earlier one has sent finds no link. */
#ifndef FERRY_COMM_TRANSPORT_DYNAMIC_H
#define FERRY_COMM_TRANSPORT_DYNAMIC_H

#include "comm/transport/link.h"

/* The good link to that rank, be it of the job or a dynamic peer; else a failed one, or NULL. */
fy_link_t *fy_link_find(fy_transport_t *transport, uint64_t identity);

/* A new link, yet to be introduced. `near`: the peer may be able to share memory. */
ferry_status_t fy_dynamic_link_add(fy_transport_t *transport, uint64_t identity, bool near,
                                   fy_link_t **link);

/* Once it has been introduced: starts to take its frames, and connects. */
void fy_dynamic_link_open(fy_link_t *link, uint32_t alias, fy_control_name_t pair_block);

static inline bool fy_dynamic_link_has_left(const fy_link_t *link)
{
    return link->identity && link->closed && !fy_list_linked(&link->opened_node) && !link->holds;
}

/* For one that has left. */
void fy_dynamic_link_remove(fy_link_t *link);

#endif
