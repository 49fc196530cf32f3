#include "comm/route/routes.h"

#include "comm/memory/staging.h"
#include "comm/route/slots.h"

extern const fy_route_t fy_route_direct, fy_route_host, fy_route_ipc, fy_route_rdma,
    fy_route_staged;

/* A pair of ranks takes the first that reaches from one to the other. */
static const fy_route_t *const routes[] = {
    &fy_route_direct, &fy_route_host, &fy_route_slots,
    &fy_route_rdma,   &fy_route_ipc,  &fy_route_staged,
};

static const fy_route_t *find(unsigned id)
{
    for (size_t i = 0; i < FY_COUNT(routes); i++) {
        if (routes[i]->id == id)
            return routes[i];
    }
    return NULL;
}

bool fy_route_can_be_chosen(unsigned id)
{
    const fy_route_t *route = find(id);
    return route && !route->part_of;
}

bool fy_route_frame_is_well_formed(const fy_frame_t *frame, size_t payload_bytes)
{
    const fy_route_t *route = find(frame->route);
    switch (frame->type) {
    case FY_FRAME_EAGER:
        return route && !route->part_of;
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
        if (requests->route_states[id] && requests->routes[id]->tick)
            requests->routes[id]->tick(requests->route_states[id]);
    }
}

void fy_routes_close_link(fy_requests_t *requests, fy_link_t *link)
{
    for (size_t id = 0; id < FY_ROUTES_MAX; id++) {
        if (requests->route_states[id] && requests->routes[id]->close_link)
            requests->routes[id]->close_link(requests->route_states[id], link);
    }
}

bool fy_routes_forget_link(fy_requests_t *requests, fy_link_t *link)
{
    bool done = true;
    for (size_t id = 0; id < FY_ROUTES_MAX; id++) {
        if (requests->route_states[id] && requests->routes[id]->forget_link)
            done &= requests->routes[id]->forget_link(requests->route_states[id], link);
    }
    return done;
}

bool fy_routes_poll(fy_requests_t *requests)
{
    bool events = false;
    for (size_t i = 0; i < FY_COUNT(routes); i++)
        events |= routes[i]->poll && routes[i]->poll(requests->route_states[routes[i]->id]);
    return events;
}

void fy_routes_open_unlocked(fy_requests_t *requests, const fy_rank_info_t *mine)
{
    for (size_t i = 0; i < FY_COUNT(routes); i++) {
        if (routes[i]->open_unlocked)
            routes[i]->open_unlocked(requests->route_states[routes[i]->id], mine);
    }
}

void fy_routes_connect(fy_requests_t *requests, fy_link_t *link)
{
    for (size_t i = 0; i < FY_COUNT(routes); i++) {
        if (routes[i]->connect)
            routes[i]->connect(requests->route_states[routes[i]->id], link);
    }
}

ferry_route_t fy_route_in_use(const fy_requests_t *requests, const fy_link_t *link, int kind,
                              const char **reason)
{
    const fy_route_t *route = requests->routes[link->routes[kind]];
    const char *obstacle =
        route->obstacle ? route->obstacle(requests->route_states[route->id], link) : NULL;
    *reason = obstacle ? obstacle : link->route_reasons[kind];
    return obstacle ? route->fallback->id : route->id;
}

void fy_routes_introduce_unlocked(fy_requests_t *requests, fy_device_t *gpu, fy_rank_info_t *mine)
{
    for (size_t id = 0; id < FY_ROUTES_MAX; id++) {
        if (requests->route_states[id] && requests->routes[id]->introduce_unlocked)
            requests->routes[id]->introduce_unlocked(requests->route_states[id], gpu, mine);
    }
}

void fy_routes_meet_may_unlock(fy_requests_t *requests, fy_link_t *link, const fy_rank_info_t *mine,
                               const fy_rank_info_t *theirs)
{
    fy_pair_t pair = {mine, theirs, link->locality, FY_PATH_UNTRIED};
    for (size_t id = 0; id < FY_ROUTES_MAX; id++) {
        if (requests->route_states[id] && requests->routes[id]->meet_may_unlock)
            requests->routes[id]->meet_may_unlock(requests->route_states[id], link, &pair);
    }
}

void fy_routes_choose(fy_link_t *link, const fy_rank_info_t *mine, const fy_rank_info_t *theirs)
{
    fy_pair_t pair = {mine, theirs, link->locality, link->gpu_path};
    for (int kind = 0; kind < FY_MEMORY_KINDS; kind++) {
        link->route_reasons[kind] = "FERRY_ROUTE chooses it";
        for (size_t i = 0; i < FY_COUNT(routes) && !link->routes[kind]; i++) {
            if (routes[i]->reaches(&pair, kind, &link->route_reasons[kind]))
                link->routes[kind] = routes[i]->id;
        }
        /* Such a route finds out at start-up whether it works, and for whom. */
        const fy_route_t *route = find(link->routes[kind]);
        if (route && route->open_unlocked && fy_link_is_dynamic(link)) {
            link->routes[kind] = route->fallback->id;
            link->route_reasons[kind] = "no RDMA: the peer was met by its address";
        }
    }
}

bool fy_routes_suffice(const ferry_comm_t *comm, fy_plan_t *plans, size_t count)
{
    for (fy_plan_t *plan = plans; plan < plans + count; plan++) {
        if (plan->route || plan->buffer.memory.device || plan->buffer.shape || plan->buffered ||
            plan->peer < 0 ||
            comm->members[plan->peer].link->routes[FY_HOST_MEMORY] != FERRY_ROUTE_HOST)
            return false;
        plan->route = &fy_route_host;
    }
    return true;
}

static ferry_status_t refuse_to_buffer(void)
{
    return fy_fail(
        FERRY_ERR_UNSUPPORTED,
        "FERRY_OP_BUFFERED takes device memory, a stream of its device that is not being "
        "captured, no FERRY_SYNC_SENDS, and neither the direct nor the host route");
}

/* A captured send gets its slot at each replay, and does without where it gets none. */
static ferry_status_t reserve_named(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on,
                                    int kind, unsigned how)
{
    bool needs_copy = plan->buffered && plan->buffer.bytes;
    if (plan->buffered && (on->capture || comm->core->settings.sync_sends))
        return refuse_to_buffer();
    if (needs_copy && (!on->device || on->device != plan->buffer.memory.device))
        return refuse_to_buffer();
    plan->route = comm->requests->routes[comm->members[plan->peer].link->routes[kind]];
    if (!plan->sends || (how & (FY_MAY_PUT | FY_MAY_SIGNAL)))
        plan->slot_use = fy_slots_prepare_unlocked(comm, plan, on, how & FY_MAY_SIGNAL);
    if (plan->sends && plan->slot_use == FY_SLOT_FOR_DATA && !(how & FY_MAY_PUT))
        plan->slot_use = FY_NO_SLOT;
    plan->may_put = plan->sends && plan->slot_use && (on->capture || fy_slots_take(comm, plan));
    ferry_status_t status = plan->route->reserve_unlocked(comm, plan, on, how & FY_IS_FUSED);
    if (plan->buffer.preload) {
        plan->may_put = false;
        fy_plan_give_slot(plan);
    }
    if (status == FERRY_OK && needs_copy && !plan->buffer.preload && !fy_plan_is_put(plan))
        return refuse_to_buffer();
    return status;
}

/* A receive from any peer prepares for every route that leads to one, and for rdma last,
 * since that registers whatever the IPC route has chosen to expose. */
ferry_status_t fy_route_reserve_unlocked(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on,
                                         unsigned how)
{
    const fy_device_t *device = plan->buffer.memory.device;
    int kind = device ? (int)device->kind : FY_HOST_MEMORY;
    if (plan->route && plan->route->name)
        return FERRY_OK;
    if (plan->peer >= 0)
        return reserve_named(comm, plan, on, kind, how);
    ferry_status_t status = FERRY_OK;
    for (size_t i = FY_COUNT(routes); plan->peer == FERRY_ANY_PEER && i-- > 0;) {
        if (status == FERRY_OK && comm->routes[kind] >> routes[i]->id & 1) {
            plan->route = routes[i];
            status = routes[i]->reserve_unlocked(comm, plan, on, how & FY_IS_FUSED);
        }
    }
    return status;
}

void fy_route_unreserve(ferry_comm_t *comm, fy_plan_t *plan)
{
    fy_plan_give_slot(plan);
    fy_buffer_release(comm->requests->buffers, &plan->buffer);
}

void fy_route_replay(fy_op_t *op)
{
    if (op->plan.may_put && fy_slots_take(op->comm, &op->plan))
        op->route = op->plan.route;
}
