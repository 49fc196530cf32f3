#include "comm/engine/post.h"

#include "comm/engine/graph.h"
#include "comm/engine/progress.h"
#include "comm/memory/device_ctx.h"
#include "comm/memory/layout.h"
#include "comm/memory/staging.h"
#include "comm/request/claim.h"
#include "comm/request/message.h"
#include "comm/request/op_pool.h"
#include "comm/request/op_state.h"
#include "comm/request/report.h"
#include "comm/request/start.h"
#include "comm/route/eager.h"
#include "comm/route/routes.h"
#include "comm/stream/release.h"
#include "comm/stream/reuse.h"

/* Staging this much would hold the stream for about 75 microseconds. */
#define SIDE_STREAM_FROM ((size_t)4 << 20)

/* Everything is reserved first and started under one lock. The stream gets its work last, because
 * a launch may block until the peer has seen the envelope. */
typedef struct {
    ferry_comm_t *comm;
    fy_plan_t *plans;
    size_t count;
    fy_form_t form;
    unsigned waits;  /* as for an operation */
    uint64_t stream; /* its key */
    uint64_t epoch;
    fy_stream_t on;
    fy_ready_t *shared;     /* for the operations that need no ready signal of their own */
    fy_ready_t *own, **end; /* the others' signals, in order */
    fy_graph_t *graph;      /* if the stream is being captured */
    fy_wait_t *wait;        /* if it is fused */
    fy_wait_params_t params;
} post_t;

typedef enum {
    NO_SIGNAL,
    SHARED_SIGNAL,
    OWN_SIGNAL
} signal_kind_t;

static signal_kind_t signal_for(const post_t *post, const fy_plan_t *plan)
{
    const fy_buffer_t *buffer = &plan->buffer;
    if (buffer->preload || fy_buffer_uploads(buffer))
        return post->on.device && !fy_ready_is_chunked(buffer) ? SHARED_SIGNAL : OWN_SIGNAL;
    return post->on.device && !(post->waits & FY_FUSED) && plan->peer != FERRY_NO_PEER
               ? SHARED_SIGNAL
               : NO_SIGNAL;
}

/* Without a stream, scattered host memory is packed by the post, so that it can leave eagerly. */
static bool packs_now(const post_t *post, const fy_plan_t *plan)
{
    return plan->sends && !post->on.device && fy_buffer_is_packed(&plan->buffer);
}

/* ---- Reserving, all without the lock ---- */

/* Managed memory may be attached to the post's stream alone. */
static bool wants_side_stream(const post_t *post, const fy_buffer_t *buffer)
{
    return post->form == FY_POST_ONLY && post->on.device && !post->graph &&
           fy_ready_is_chunked(buffer) && buffer->bytes >= SIDE_STREAM_FROM &&
           !buffer->memory.managed;
}

static ferry_status_t reserve_signal(post_t *post, const fy_plan_t *plan)
{
    fy_core_t *core = post->comm->core;
    const fy_buffer_t *buffer = &plan->buffer;
    signal_kind_t kind = signal_for(post, plan);
    if (kind == SHARED_SIGNAL && !post->shared)
        return fy_ready_create_unlocked(core, post->on.device, post->on.handle, post->count,
                                        &post->shared);
    if (kind != OWN_SIGNAL)
        return FERRY_OK;
    void *stream = post->on.device ? post->on.handle : buffer->ctx->stream;
    ferry_status_t status =
        fy_ready_create_unlocked(core, buffer->memory.device, stream, 1, post->end);
    if (status != FERRY_OK)
        return status;
    if (wants_side_stream(post, buffer))
        (*post->end)->side = fy_side_stream_take(&buffer->ctx->side_streams, &post->on);
    post->end = &(*post->end)->next;
    return FERRY_OK;
}

static ferry_status_t prepare_stream(post_t *post)
{
    fy_requests_t *requests = post->comm->requests;
    fy_device_t *device = post->on.device;
    fy_device_ctx_t *ctx;
    ferry_status_t status = fy_device_ctx_get_unlocked(requests->buffers, device, &ctx);
    if (status != FERRY_OK)
        return status;
    if (post->on.capture && post->form == FY_POST_HOST_WAITS)
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "stream is being captured into a CUDA graph, for which the host cannot "
                       "wait; use ferry_enqueue_send and ferry_enqueue_recv");
    if (post->on.capture &&
        (status = fy_graph_get_unlocked(post->comm, &post->on, &post->graph)) != FERRY_OK)
        return status;
    if (post->form == FY_POST_STREAM_WAITS && fy_host_must_wait(requests, device))
        post->waits |= FY_STREAM_WAITS;
    else if (post->form == FY_POST_STREAM_WAITS && post->plans->peer != FERRY_NO_PEER)
        post->waits = FY_STREAM_WAITS | FY_WITH_DEADLINE | FY_FUSED;
    if (!fy_is_gpu_direct(requests))
        return FERRY_OK;
    post->on.device = NULL;
    return device->ops->synchronize(device, post->on.handle);
}

static ferry_status_t reserve(post_t *post)
{
    ferry_status_t status = post->on.device ? prepare_stream(post) : FERRY_OK;
    bool fused = post->waits & FY_FUSED;
    for (fy_plan_t *plan = post->plans; status == FERRY_OK && plan < post->plans + post->count;
         plan++) {
        status = fy_route_reserve_unlocked(post->comm, plan, &post->on, fused);
        if (status == FERRY_OK)
            status = reserve_signal(post, plan);
        if (status == FERRY_OK && packs_now(post, plan))
            fy_layout_pack_unlocked(&plan->buffer, true, 0, plan->buffer.bytes);
    }
    if (status == FERRY_OK && fused)
        status = fy_wait_create_unlocked(post->comm->core, &post->on, 1, &post->wait);
    return status;
}

/* ---- Starting ---- */

static void unreserve(post_t *post)
{
    if (post->wait)
        fy_wait_retire(post->wait);
    if (post->shared)
        fy_ready_discard(post->shared);
    for (fy_ready_t *ready; (ready = post->own);) {
        post->own = ready->next;
        fy_ready_discard(ready);
    }
    for (size_t i = 0; i < post->count; i++)
        fy_buffer_release(post->comm->requests->buffers, &post->plans[i].buffer);
}

/* A lost peer's buffered messages can still be received. */
static ferry_status_t check_peer(ferry_comm_t *comm, const fy_plan_t *plan)
{
    const char *why;
    ferry_status_t status = fy_member_status(comm, plan->peer, &why);
    if (status == FERRY_OK || plan->claim ||
        (!plan->sends && fy_unexpected_find(comm, plan->peer, plan->tag)))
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
    return status == FERRY_OK ? fy_op_reserve(comm->requests, post->count) : status;
}

static fy_op_t *start(post_t *post, const fy_plan_t *plan, fy_ready_t **own)
{
    fy_op_t *op = fy_op_create(post->comm, plan);
    op->stream.key = post->stream;
    op->stream.posted_in = post->epoch;
    if (plan->peer == FERRY_NO_PEER) {
        op->length = 0;
        fy_op_end(op, FERRY_OK, NULL);
        return op;
    }
    if (post->graph)
        fy_graph_add_op(post->graph, op);
    signal_kind_t kind = signal_for(post, plan);
    if (kind == SHARED_SIGNAL)
        fy_ready_add(post->shared, op);
    if (kind == OWN_SIGNAL && *own) {
        fy_ready_add(*own, op);
        *own = (*own)->next;
    }
    if (packs_now(post, plan))
        op->loaded = op->length;
    if (!post->on.device && !fy_buffer_uploads(&plan->buffer))
        fy_op_set_ready(op);
    if (!post->graph)
        fy_op_start_or_defer(op);
    return op;
}

/* Plain host memory that is ready needs no operation if it leaves at once and nobody asks. */
static bool is_plain_send(const fy_plan_t *plan, const fy_stream_t *on)
{
    const fy_buffer_t *buffer = &plan->buffer;
    return plan->sends && !on->device && !buffer->memory.device && !buffer->shape &&
           !buffer->host_layout && plan->peer >= 0;
}

static void open_signal(post_t *post, fy_ready_t *ready)
{
    if (post->graph)
        fy_graph_add_ready(post->graph, ready);
    else
        fy_ready_open(ready);
}

/* Returns the last operation. It has a handle, unless the flush has it. */
static fy_op_t *commit(post_t *post, ferry_request_t *requests)
{
    fy_ready_t *own = post->own;
    fy_op_t *op = NULL;
    bool detaches = !requests && post->form == FY_POST_ONLY;
    for (size_t i = 0; i < post->count; i++) {
        const fy_plan_t *plan = &post->plans[i];
        if (detaches && is_plain_send(plan, &post->on) && fy_eager_send_at_once(post->comm, plan))
            continue;
        op = start(post, plan, &own);
        if (requests)
            requests[i].id = op->id;
        else if (detaches)
            fy_op_detach(op);
    }
    if (post->shared)
        open_signal(post, post->shared);
    for (fy_ready_t *ready = post->own; ready; ready = ready->next)
        open_signal(post, ready);
    if (op && post->waits)
        fy_op_add_wait(op, post->waits);
    if (op && post->wait) {
        op->stream.waited_in = post->epoch;
        fy_wait_add(post->wait, op, fy_wait_steps_for(op, post->on.device));
        post->params =
            post->graph ? fy_graph_add_wait(post->graph, post->wait) : fy_wait_open(post->wait);
        fy_op_detach(op);
    }
    return op;
}

/* ---- Enqueuing ---- */

static ferry_status_t enqueue_signal_unlocked(post_t *post, fy_ready_t *ready,
                                              ferry_status_t status)
{
    fy_core_t *core = post->comm->core;
    if (status == FERRY_OK)
        status = fy_ready_enqueue_unlocked(ready);
    if (status == FERRY_OK)
        return status;
    fy_lock(core);
    fy_comm_fail(post->comm, status, "a post could not be enqueued: %s", ferry_last_error());
    fy_core_leave(core);
    if (post->graph)
        return status;
    /* Some of its copies may be on the stream. */
    fy_device_t *device = ready->watch.slot->device;
    device->ops->synchronize(device, ready->stream);
    if (ready->side)
        device->ops->synchronize(device, ready->side->stream);
    fy_lock(core);
    fy_ready_discard(ready);
    fy_core_leave(core);
    return status;
}

static ferry_status_t enqueue_unlocked(post_t *post, uint64_t id)
{
    ferry_comm_t *comm = post->comm;
    ferry_status_t status =
        post->shared ? enqueue_signal_unlocked(post, post->shared, FERRY_OK) : FERRY_OK;
    for (fy_ready_t *ready; (ready = post->own);) {
        post->own = ready->next;
        status = enqueue_signal_unlocked(post, ready, status);
    }
    if (post->wait) {
        ferry_status_t waited = fy_wait_enqueue_unlocked(&post->params, comm);
        status = status == FERRY_OK ? waited : status;
    }
    fy_epoch_end_unlocked(&comm->core->epochs, post->epoch);
    comm->core->enqueuing--;
    if (status == FERRY_OK && post->wait && fy_block_can_lend(&post->plans->buffer)) {
        fy_lock(comm->core);
        fy_block_lend(fy_op_find(comm->requests, id), &post->on);
        fy_unlock(comm->core);
    }
    return status;
}

static ferry_status_t run_unlocked(post_t *post, ferry_request_t *requests, ferry_message_t *got)
{
    fy_core_t *core = post->comm->core;
    ferry_status_t status = reserve(post);
    fy_lock(core);
    if (status == FERRY_OK)
        status = admit(post);
    if (status != FERRY_OK) {
        unreserve(post);
        fy_unlock(core);
        return status;
    }
    bool enqueues = post->shared || post->own || post->wait;
    bool host_waits = post->waits & FY_HOST_WAITS;
    post->epoch = enqueues ? fy_epoch_begin(&core->epochs) : 0;
    fy_op_t *op = commit(post, requests);
    uint64_t id = op ? op->id : 0;
    fy_core_drain(core);
    /* The progress thread can take as long as ten hops to wake up. */
    if (enqueues && !host_waits && core->wakeup.waking)
        fy_progress_poll(fy_engine_of(post->comm));
    if (post->wait)
        status = fy_comm_check(post->comm);

    if (enqueues) {
        if (!host_waits)
            fy_core_hand_over(core);
        core->enqueuing++;
        fy_unlock(core);
        ferry_status_t enqueued = enqueue_unlocked(post, id);
        status = status == FERRY_OK ? enqueued : status;
        if (!host_waits)
            return status;
        fy_lock(core);
    }
    if (host_waits && op)
        status = fy_op_wait_may_unlock(op, got);
    fy_core_leave(core);
    return status;
}

static bool send_at_once_unlocked(ferry_comm_t *comm, const fy_plan_t *plan)
{
    fy_lock(comm->core);
    bool sent = fy_eager_send_at_once(comm, plan);
    if (comm->core->wakeup.unarmed)
        fy_core_hand_over(comm->core);
    fy_unlock(comm->core);
    return sent;
}

ferry_status_t fy_post_unlocked(ferry_comm_t *comm, fy_plan_t *plans, size_t count,
                                ferry_stream_t stream, fy_form_t form, ferry_request_t *requests,
                                ferry_message_t *got)
{
    fy_stream_t on;
    ferry_status_t status = fy_plans_locate_unlocked(plans, count, stream, &on);
    if (status != FERRY_OK || !count ||
        (count == 1 && !requests && !got && is_plain_send(plans, &on) &&
         send_at_once_unlocked(comm, plans)))
        return status;
    post_t post = {
        .comm = comm,
        .plans = plans,
        .count = count,
        .form = form,
        .waits = form == FY_POST_ONLY ? 0 : FY_HOST_WAITS | FY_WITH_DEADLINE | FY_UNTIL_ENDED,
        .stream = fy_stream_key(&on),
        .on = on,
    };
    post.end = &post.own;
    comm->callers++;
    status = run_unlocked(&post, requests, got);
    comm->callers--;
    fy_log_flush();
    return status;
}
