#include "comm/post.h"

#include "comm/comm.h"
#include "comm/gate.h"
#include "comm/match.h"
#include "comm/report.h"
#include "comm/share.h"
#include "comm/station.h"
#include "comm/wait.h"

/* Everything is reserved first and started under one lock. The stream gets its work last, because
 * a launch may block until the peer has seen the envelope. */
typedef struct {
    ferry_comm_t *comm;
    fy_plan_t *plans;
    size_t count;
    ferry_stream_t stream;
    fy_stream_t on;
    bool fused;            /* the stream waits too, at `station` */
    bool host_stands_in;   /* the host waits where the stream was to */
    fy_gate_t *shared;     /* for the operations that need no gate of their own */
    fy_gate_t *own, **end; /* the others' gates, in order */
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
    if (plan->preload)
        return post->on.device && !fy_gate_is_chunked(plan) ? SHARED_GATE : OWN_GATE;
    return post->on.device && !post->fused && plan->peer != FERRY_NO_PEER ? SHARED_GATE : NO_GATE;
}

static ferry_status_t reserve_gate(post_t *post, const fy_plan_t *plan)
{
    fy_engine_t *engine = post->comm->engine;
    gating_t gating = gating_of(post, plan);
    if (gating == SHARED_GATE && !post->shared)
        return fy_gate_create(engine, post->on.device, post->on.handle, post->count, &post->shared);
    if (gating != OWN_GATE)
        return FERRY_OK;
    void *stream = post->on.device ? post->on.handle : plan->port->stream;
    ferry_status_t status = fy_gate_create(engine, plan->memory.device, stream, 1, post->end);
    if (status == FERRY_OK)
        post->end = &(*post->end)->next;
    return status;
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
            status = reserve_gate(post, &post->plans[i]);
    }
    if (status == FERRY_OK && post->fused)
        status = fy_station_create(post->comm->engine, &post->on, 1, &post->station);
    return status;
}

static void unreserve(post_t *post)
{
    if (post->station)
        fy_station_discard(post->station);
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
    if (status == FERRY_OK || (!plan->sends && fy_match_peek(comm, plan->peer, plan->tag)))
        return FERRY_OK;
    return fy_report_refusal(plan, status, why);
}

static ferry_status_t admit(post_t *post)
{
    ferry_comm_t *comm = post->comm;
    ferry_status_t status = fy_comm_check(comm);
    if (status == FERRY_OK && comm->closing)
        return fy_fail(FERRY_ERR_ABORTED, "the communicator is being destroyed");
    for (size_t i = 0; status == FERRY_OK && i < post->count; i++)
        status = check_peer(comm, &post->plans[i]);
    return status == FERRY_OK ? fy_op_reserve(comm->engine, post->count) : status;
}

static bool may_be_eager(const fy_op_t *op)
{
    const fy_settings_t *settings = &op->engine->settings;
    return op->ready && !op->plan.port && op->length <= settings->eager_limit &&
           !settings->sync_sends && op->link->credit >= fy_eager_cost(op->length);
}

static void send_envelope(fy_op_t *op)
{
    const fy_plan_t *plan = &op->plan;
    fy_frame_t frame = {
        .type = FY_ENVELOPE,
        .route = (uint8_t)plan->route,
        .context = op->comm->members[op->peer].context,
        .tag = op->tag,
        .id = op->id,
        .bytes = op->length,
    };
    op->route = plan->route;
    op->by_ipc = plan->ipc;
    if (may_be_eager(op)) {
        frame.type = FY_EAGER;
        op->link->credit -= fy_eager_cost(op->length);
        op->delivered = fy_link_send(op->link, &frame, plan->buffer, op->length, op->id);
    } else if (plan->ipc) {
        fy_place_t place = fy_share_expose(op);
        op->ipc.announced = op->loaded == op->length;
        frame.flags = op->ipc.announced ? FY_FRAME_READY : 0;
        fy_link_send(op->link, &frame, &place, sizeof place, 0);
    } else {
        fy_link_send(op->link, &frame, NULL, 0, 0);
    }
}

static fy_op_t *start(post_t *post, const fy_plan_t *plan, fy_gate_t **own)
{
    ferry_comm_t *comm = post->comm;
    fy_op_t *op = fy_op_create(comm, plan);
    op->stream = post->stream;
    if (plan->peer == FERRY_NO_PEER) {
        op->length = 0;
        fy_op_end(op, FERRY_OK, NULL);
        return op;
    }
    gating_t gating = gating_of(post, plan);
    if (gating != NO_GATE)
        fy_gate_add(gating == SHARED_GATE ? post->shared : *own, op);
    if (gating == OWN_GATE)
        *own = (*own)->next;
    if (!post->on.device)
        fy_op_set_ready(op);
    if (plan->route == FERRY_ROUTE_DIRECT && plan->port && plan->memory.device->ops->enter &&
        !comm->engine->direct_gpu)
        comm->engine->direct_gpu = plan->memory.device;
    if (plan->peer >= 0) {
        fy_member_contact(comm, plan->peer);
        fy_op_set_link(op, comm->members[plan->peer].link);
    }
    if (plan->sends)
        send_envelope(op);
    else
        fy_match_post(op);
    return op;
}

/* Returns the last operation. It has a handle, unless the flush has it. */
static fy_op_t *commit(post_t *post, fy_form_t form, ferry_request_t *requests)
{
    fy_gate_t *own = post->own;
    fy_op_t *op = NULL;
    for (size_t i = 0; i < post->count; i++) {
        op = start(post, &post->plans[i], &own);
        if (requests)
            requests[i].id = op->id;
        else if (form == FY_POST_ONLY)
            fy_op_detach(op);
    }
    if (post->shared)
        fy_gate_open(post->shared);
    for (fy_gate_t *gate = post->own; gate; gate = gate->next)
        fy_gate_open(gate);
    if (op && (post->fused || post->host_stands_in))
        fy_op_stream_waits(op);
    if (op && post->fused) {
        op->fused = op->flushed = true;
        fy_station_add(post->station, op, fy_station_steps_for(op, post->on.device));
        post->itinerary = fy_station_open(post->station);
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
    /* Some of its copies may be on the stream. */
    fy_device_t *device = gate->watch.cell->device;
    device->ops->synchronize(device, gate->stream);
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
    fy_op_t *op = commit(post, form, requests);
    uint64_t id = op->id;
    bool host_waits = form != FY_POST_ONLY && !post->fused;
    fy_progress_settle(engine);
    if (post->fused)
        status = fy_comm_check(post->comm);
    if (!host_waits)
        fy_progress_hand_over(engine);

    if (post->shared || post->own || post->fused) {
        engine->enqueuing++;
        fy_unlock(engine);
        ferry_status_t enqueued = enqueue(post, id);
        status = status == FERRY_OK ? enqueued : status;
        if (!host_waits)
            return status;
        fy_lock(engine);
    }
    if (host_waits)
        status = fy_wait_for(op, got);
    fy_unlock(engine);
    return status;
}

ferry_status_t fy_post(ferry_comm_t *comm, fy_plan_t *plans, size_t count, ferry_stream_t stream,
                       fy_form_t form, ferry_request_t *requests, ferry_message_t *got)
{
    post_t post = {.comm = comm, .plans = plans, .count = count, .stream = stream};
    post.end = &post.own;
    ferry_status_t status = fy_plan_locate(plans, count, stream, &post.on);
    if (status != FERRY_OK)
        return status;
    comm->callers++;
    status = run(&post, form, requests, got);
    comm->callers--;
    return status;
}
