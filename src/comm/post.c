#include "comm/post.h"

#include "comm/comm.h"
#include "comm/graph.h"
#include "comm/match.h"
#include "comm/probe.h"
#include "comm/report.h"
#include "comm/start.h"
#include "comm/wait.h"

/* Staging this much would hold the stream for about 75 microseconds. */
#define SIDING_FROM ((size_t)4 << 20)

/* Everything is reserved first and started under one lock. The stream gets its work last, because
 * a launch may block until the peer has seen the envelope. */
typedef struct {
    ferry_comm_t *comm;
    fy_plan_t *plans;
    size_t count;
    uint64_t stream; /* its key */
    uint64_t turn;
    fy_stream_t on;
    bool fused;            /* the stream waits too, at `station` */
    bool host_stands_in;   /* the host waits where the stream was to */
    fy_gate_t *shared;     /* for the operations that need no gate of their own */
    fy_gate_t *own, **end; /* the others' gates, in order */
    fy_graph_t *graph;     /* if the stream is being captured */
    fy_station_t *station;
    fy_itinerary_t itinerary;
} post_t;

typedef enum {
    NO_GATE,
    SHARED_GATE,
    OWN_GATE
} gating_t;

static gating_t gating_of(const post_t *post, const fy_plan_t *plan)
{
    if (plan->preload || fy_plan_uploads(plan))
        return post->on.device && !fy_gate_is_chunked(plan) ? SHARED_GATE : OWN_GATE;
    return post->on.device && !post->fused && plan->peer != FERRY_NO_PEER ? SHARED_GATE : NO_GATE;
}

/* Managed memory may be attached to the post's stream alone. */
static bool wants_siding(const post_t *post, const fy_plan_t *plan, fy_form_t form)
{
    return form == FY_POST_ONLY && post->on.device && !post->graph && fy_gate_is_chunked(plan) &&
           plan->bytes >= SIDING_FROM && !plan->memory.managed;
}

static ferry_status_t reserve_gate(post_t *post, const fy_plan_t *plan, fy_form_t form)
{
    fy_engine_t *engine = post->comm->engine;
    gating_t gating = gating_of(post, plan);
    if (gating == SHARED_GATE && !post->shared)
        return fy_gate_create(engine, post->on.device, post->on.handle, post->count, &post->shared);
    if (gating != OWN_GATE)
        return FERRY_OK;
    void *stream = post->on.device ? post->on.handle : plan->port->stream;
    ferry_status_t status = fy_gate_create(engine, plan->memory.device, stream, 1, post->end);
    if (status != FERRY_OK)
        return status;
    if (wants_siding(post, plan, form))
        (*post->end)->siding = fy_siding_take(&plan->port->sidings, &post->on);
    post->end = &(*post->end)->next;
    return FERRY_OK;
}

static ferry_status_t prepare_stream(post_t *post, fy_form_t form)
{
    fy_engine_t *engine = post->comm->engine;
    fy_device_t *device = post->on.device;
    fy_port_t *port;
    if (!device)
        return FERRY_OK;
    ferry_status_t status = fy_port_get(engine, device, &port);
    if (status != FERRY_OK)
        return status;
    if (post->on.capture && form == FY_HOST_WAITS)
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "stream is being captured into a CUDA graph, for which the host cannot "
                       "wait; use ferry_enqueue_send and ferry_enqueue_recv");
    if (post->on.capture &&
        (status = fy_graph_get(post->comm, &post->on, &post->graph)) != FERRY_OK)
        return status;
    if (form == FY_STREAM_WAITS) {
        post->host_stands_in = fy_host_must_wait(engine, device);
        post->fused = !post->host_stands_in && post->plans->peer != FERRY_NO_PEER;
    }
    if (engine->settings.route != FERRY_ROUTE_DIRECT)
        return FERRY_OK;
    post->on.device = NULL;
    return device->ops->synchronize(device, post->on.handle);
}

static ferry_status_t reserve(post_t *post, fy_form_t form)
{
    ferry_status_t status = prepare_stream(post, form);
    for (size_t i = 0; status == FERRY_OK && i < post->count; i++) {
        status = fy_plan_route(post->comm, &post->plans[i], &post->on, post->fused);
        if (status == FERRY_OK)
            status = reserve_gate(post, &post->plans[i], form);
    }
    if (status == FERRY_OK && post->fused)
        status = fy_station_create(post->comm->engine, &post->on, 1, &post->station);
    return status;
}

static void unreserve(post_t *post)
{
    if (post->station)
        fy_station_retire(post->station);
    if (post->shared)
        fy_gate_discard(post->shared);
    for (fy_gate_t *gate; (gate = post->own);) {
        post->own = gate->next;
        fy_gate_discard(gate);
    }
    for (size_t i = 0; i < post->count; i++)
        fy_plan_release(post->comm->engine, &post->plans[i]);
}

/* A lost peer's buffered messages can still be received. */
static ferry_status_t check_peer(ferry_comm_t *comm, const fy_plan_t *plan)
{
    const char *why;
    ferry_status_t status = fy_member_status(comm, plan->peer, &why);
    if (status == FERRY_OK || plan->claim ||
        (!plan->sends && fy_match_peek(comm, plan->peer, plan->tag)))
        return FERRY_OK;
    return fy_report_refusal(plan, status, why);
}

static ferry_status_t admit(post_t *post)
{
    ferry_comm_t *comm = post->comm;
    ferry_status_t status = fy_comm_check(comm);
    if (status == FERRY_OK && comm->closing)
        return fy_fail(FERRY_ERR_ABORTED, "the communicator is being destroyed");
    bool claims = false;
    for (size_t i = 0; status == FERRY_OK && i < post->count; i++) {
        status = check_peer(comm, &post->plans[i]);
        claims |= post->plans[i].claim != 0;
    }
    if (status == FERRY_OK && claims)
        status = post->graph
                     ? fy_fail(FERRY_ERR_INVALID, "a claim cannot be captured into a CUDA graph")
                     : fy_claims_check(comm, post->plans, post->count);
    if (status == FERRY_OK && post->graph)
        status = fy_graph_reserve(post->graph, post->count + 2);
    return status == FERRY_OK ? fy_op_reserve(comm->engine, post->count) : status;
}

static fy_op_t *start(post_t *post, const fy_plan_t *plan, fy_gate_t **own)
{
    ferry_comm_t *comm = post->comm;
    fy_op_t *op = fy_op_create(comm, plan);
    op->stream = post->stream;
    op->posted_in = post->turn;
    if (plan->peer == FERRY_NO_PEER) {
        op->length = 0;
        fy_op_end(op, FERRY_OK, NULL);
        return op;
    }
    if (post->graph)
        fy_graph_add_op(post->graph, op);
    gating_t gating = gating_of(post, plan);
    if (gating != NO_GATE)
        fy_gate_add(gating == SHARED_GATE ? post->shared : *own, op);
    if (gating == OWN_GATE)
        *own = (*own)->next;
    if (!post->on.device && !fy_plan_uploads(plan))
        fy_op_set_ready(op);
    if (plan->route == FERRY_ROUTE_DIRECT && plan->port && plan->memory.device->ops->enter &&
        !comm->engine->direct_gpu)
        comm->engine->direct_gpu = plan->memory.device;
    if (!post->graph && !fy_graphs_defer(op))
        fy_op_start(op);
    return op;
}

/* If nobody will ask about it, and it leaves at once. */
static bool needs_no_op(const fy_plan_t *plan, const fy_stream_t *on)
{
    return plan->sends && !on->device && !plan->memory.device && !plan->shape && !plan->draft &&
           plan->peer >= 0;
}

static void open_gate(post_t *post, fy_gate_t *gate)
{
    if (post->graph)
        fy_graph_add_gate(post->graph, gate);
    else
        fy_gate_open(gate);
}

/* Returns the last operation. It has a handle, unless the flush has it. */
static fy_op_t *commit(post_t *post, fy_form_t form, ferry_request_t *requests)
{
    fy_gate_t *own = post->own;
    fy_op_t *op = NULL;
    for (size_t i = 0; i < post->count; i++) {
        if (!requests && form == FY_POST_ONLY && needs_no_op(&post->plans[i], &post->on) &&
            fy_send_at_once(post->comm, &post->plans[i]))
            continue;
        op = start(post, &post->plans[i], &own);
        if (requests)
            requests[i].id = op->id;
        else if (form == FY_POST_ONLY)
            fy_op_detach(op);
    }
    if (post->shared)
        open_gate(post, post->shared);
    for (fy_gate_t *gate = post->own; gate; gate = gate->next)
        open_gate(post, gate);
    if (op && (post->fused || post->host_stands_in))
        fy_op_stream_waits(op);
    if (op && post->fused) {
        op->fused = true;
        op->flushed_in = post->turn;
        fy_station_add(post->station, op, fy_station_steps_for(op, post->on.device));
        post->itinerary = post->graph ? fy_graph_add_station(post->graph, post->station)
                                      : fy_station_open(post->station);
        fy_op_detach(op);
    } else if (op && form != FY_POST_ONLY) {
        fy_op_host_waits(op, true);
    }
    return op;
}

static ferry_status_t enqueue_gate(post_t *post, fy_gate_t *gate, ferry_status_t status)
{
    fy_engine_t *engine = post->comm->engine;
    if (status == FERRY_OK)
        status = fy_gate_enqueue(gate);
    if (status == FERRY_OK)
        return status;
    fy_lock(engine);
    fy_comm_fail(post->comm, status, "a post could not be enqueued: %s", ferry_last_error());
    fy_progress_settle(engine);
    fy_unlock(engine);
    if (post->graph)
        return status;
    /* Some of its copies may be on the stream. */
    fy_device_t *device = gate->watch.slot->device;
    device->ops->synchronize(device, gate->stream);
    if (gate->siding)
        device->ops->synchronize(device, gate->siding->stream);
    fy_lock(engine);
    fy_gate_discard(gate);
    fy_unlock(engine);
    return status;
}

static ferry_status_t enqueue(post_t *post, uint64_t id)
{
    ferry_status_t status = post->shared ? enqueue_gate(post, post->shared, FERRY_OK) : FERRY_OK;
    for (fy_gate_t *gate; (gate = post->own);) {
        post->own = gate->next;
        status = enqueue_gate(post, gate, status);
    }
    if (post->fused) {
        ferry_status_t waited = fy_station_enqueue(post->station, &post->itinerary, post->comm);
        status = status == FERRY_OK ? waited : status;
    }
    fy_turn_end(&post->comm->engine->turns, post->turn);
    post->comm->engine->enqueuing--;
    if (status == FERRY_OK && post->fused && fy_plan_can_lend(post->plans)) {
        fy_lock(post->comm->engine);
        fy_plan_lend(fy_op_find(post->comm->engine, id), &post->on);
        fy_unlock(post->comm->engine);
    }
    return status;
}

static ferry_status_t run(post_t *post, fy_form_t form, ferry_request_t *requests,
                          ferry_message_t *got)
{
    fy_engine_t *engine = post->comm->engine;
    ferry_status_t status = reserve(post, form);
    fy_lock(engine);
    if (status == FERRY_OK)
        status = admit(post);
    if (status != FERRY_OK) {
        unreserve(post);
        fy_unlock(engine);
        return status;
    }
    bool enqueues = post->shared || post->own || post->fused;
    post->turn = enqueues ? fy_turn_begin(&engine->turns) : 0;
    fy_op_t *op = commit(post, form, requests);
    uint64_t id = op ? op->id : 0;
    bool host_waits = form != FY_POST_ONLY && !post->fused;
    fy_progress_settle(engine);
    if (enqueues && !host_waits)
        fy_progress_stand_in(engine);
    if (post->fused)
        status = fy_comm_check(post->comm);
    if (!host_waits)
        fy_progress_hand_over(engine);

    if (enqueues) {
        engine->enqueuing++;
        fy_unlock(engine);
        ferry_status_t enqueued = enqueue(post, id);
        status = status == FERRY_OK ? enqueued : status;
        if (!host_waits)
            return status;
        fy_lock(engine);
    }
    if (host_waits && op)
        status = fy_wait_for(op, got);
    fy_unlock(engine);
    return status;
}

static bool take_short_cut(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on)
{
    fy_engine_t *engine = comm->engine;
    if (!needs_no_op(plan, on) || fy_plan_route(comm, plan, on, false) != FERRY_OK)
        return false;
    fy_lock(engine);
    bool sent = fy_send_at_once(comm, plan);
    if (engine->unarmed)
        fy_progress_hand_over(engine);
    fy_unlock(engine);
    return sent;
}

ferry_status_t fy_post(ferry_comm_t *comm, fy_plan_t *plans, size_t count, ferry_stream_t stream,
                       fy_form_t form, ferry_request_t *requests, ferry_message_t *got)
{
    fy_stream_t on;
    ferry_status_t status = fy_plan_locate(plans, count, stream, &on);
    if (status != FERRY_OK || !count ||
        (count == 1 && !requests && !got && take_short_cut(comm, plans, &on)))
        return status;
    post_t post = {
        .comm = comm, .plans = plans, .count = count, .stream = fy_stream_key(&on), .on = on};
    post.end = &post.own;
    comm->callers++;
    status = run(&post, form, requests, got);
    comm->callers--;
    return status;
}
