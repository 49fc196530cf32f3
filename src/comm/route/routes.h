/* The list of routes, and the choice among them. request/route.h says what one provides. */
#ifndef FERRY_COMM_ROUTE_ROUTES_H
#define FERRY_COMM_ROUTE_ROUTES_H

#include "comm/request/route.h"

/* NULL for FERRY_ROUTE_AUTO, or for no route. It needs no lock. */
const fy_route_t *fy_route_find(unsigned id);

/* Whether a frame that names a route is what that route would send. It needs no lock. */
bool fy_route_frame_is_well_formed(const fy_frame_t *frame, size_t payload_bytes);

/* False without memory; fy_routes_destroy may follow either way. */
bool fy_routes_create(fy_requests_t *requests);
void fy_routes_destroy(fy_requests_t *requests);
void fy_routes_tick(fy_requests_t *requests);
void fy_routes_close_link(fy_requests_t *requests, fy_link_t *link);

/* Sets the link's route for each kind of memory. */
void fy_routes_choose(fy_link_t *link, const fy_rank_info_t *mine, const fy_rank_info_t *theirs);

/* Gives a located plan its route, and what that needs. After any outcome the plan goes to an
 * operation or its buffer to fy_buffer_release. */
ferry_status_t fy_route_reserve_unlocked(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on,
                                         bool fused);

#endif
