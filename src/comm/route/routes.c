#include "comm/route/routes.h"

extern const fy_route_t fy_route_direct, fy_route_host, fy_route_ipc, fy_route_staged;

/* A pair of ranks takes the first that reaches from one to the other. */
static const fy_route_t *const routes[] = {
    &fy_route_direct,
    &fy_route_host,
    &fy_route_ipc,
    &fy_route_staged,
};

const fy_route_t *fy_route_find(unsigned id)
{
    for (size_t i = 0; i < FY_COUNT(routes); i++) {
        if (routes[i]->id == id)
            return routes[i];
    }
    return NULL;
}

bool fy_route_frame_is_well_formed(const fy_frame_t *frame, size_t payload_bytes)
{
    const fy_route_t *route = fy_route_find(frame->route);
    switch (frame->type) {
    case FY_FRAME_EAGER:
        return route;
    case FY_FRAME_ENVELOPE:
        return route && (route->is_well_formed ? route->is_well_formed(frame, payload_bytes)
                                               : !payload_bytes);
    case FY_FRAME_TO_RECEIVER:
    case FY_FRAME_TO_SENDER:
    case FY_FRAME_TO_ROUTE:
        return route && route->is_well_formed && route->is_well_formed(frame, payload_bytes);
    default:
        return route || frame->route == FERRY_ROUTE_AUTO;
    }
}

bool fy_routes_create(fy_requests_t *requests)
{
    for (size_t i = 0; i < FY_COUNT(routes); i++) {
        const fy_route_t *route = routes[i];
        requests->routes[route->id] = route;
        if (route->create && !(requests->route_states[route->id] = route->create(requests)))
            return false;
    }
    return true;
}

void fy_routes_destroy(fy_requests_t *requests)
{
    for (size_t id = 0; id < FY_ROUTES_MAX; id++) {
        if (requests->route_states[id])
            requests->routes[id]->destroy(requests->route_states[id]);
    }
}

void fy_routes_tick(fy_requests_t *requests)
{
    for (size_t id = 0; id < FY_ROUTES_MAX; id++) {
        if (requests->route_states[id])
            requests->routes[id]->tick(requests->route_states[id]);
    }
}

void fy_routes_close_link(fy_requests_t *requests, fy_link_t *link)
{
    for (size_t id = 0; id < FY_ROUTES_MAX; id++) {
        if (requests->route_states[id])
            requests->routes[id]->close_link(requests->route_states[id], link);
    }
}

void fy_routes_choose(fy_link_t *link, const fy_rank_info_t *mine, const fy_rank_info_t *theirs)
{
    fy_pair_t pair = {mine, theirs, link->locality};
    for (int kind = 0; kind < FY_MEMORY_KINDS; kind++) {
        link->route_reasons[kind] = "FERRY_ROUTE chooses it";
        for (size_t i = 0; i < FY_COUNT(routes) && !link->routes[kind]; i++) {
            if (routes[i]->reaches(&pair, kind, &link->route_reasons[kind]))
                link->routes[kind] = routes[i]->id;
        }
    }
}

/* A receive from any peer prepares for every route that leads to one, and for the best last. */
ferry_status_t fy_route_reserve_unlocked(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on,
                                         bool fused)
{
    const fy_device_t *device = plan->buffer.memory.device;
    int kind = device ? (int)device->kind : FY_HOST_MEMORY;
    if (plan->peer >= 0) {
        plan->route = comm->requests->routes[comm->members[plan->peer].link->routes[kind]];
        return plan->route->reserve_unlocked(comm, plan, on, fused);
    }
    ferry_status_t status = FERRY_OK;
    for (size_t i = FY_COUNT(routes); plan->peer == FERRY_ANY_PEER && i-- > 0;) {
        if (status == FERRY_OK && comm->routes[kind] >> routes[i]->id & 1) {
            plan->route = routes[i];
            status = routes[i]->reserve_unlocked(comm, plan, on, fused);
        }
    }
    return status;
}
