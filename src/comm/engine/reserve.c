#include "comm/engine/reserve.h"

#include "comm/memory/device_ctx.h"
#include "comm/memory/layout.h"
#include "comm/request/wait_mode.h"
#include "comm/route/routes.h"
#include "comm/stream/grant.h"

/* Staging this much would hold the stream for about 75 microseconds. */
#define SIDE_STREAM_FROM ((size_t)4 << 20)

static const fy_wait_kind_t *kind_of_wait(const fy_post_t *post)
{
    size_t bytes = 0;
    for (const fy_plan_t *plan = post->plans; plan < post->plans + post->count; plan++)
        bytes += plan->buffer.memory.device == post->on.device ? plan->buffer.bytes : 0;
    return fy_wait_kind_for(post->comm, post->on.device, bytes);
}

/* Joint receives give their staging back together, so none could wait for another's. */
static bool can_join(const fy_post_t *post)
{
    const ferry_comm_t *comm = post->comm;
    const fy_device_t *device = post->on.device;
    if (fy_host_must_wait(comm->requests, device) || post->count > FY_MAILBOX_DESCS ||
        comm->core->settings.staging_limit != SIZE_MAX)
        return false;
    for (const fy_plan_t *plan = post->plans; plan < post->plans + post->epilogue->joint; plan++) {
        if (plan->buffer.memory.device != device ||
            comm->members[plan->peer].link->routes[device->kind] != FERRY_ROUTE_IPC)
            return false;
    }
    return true;
}

static ferry_status_t prepare_stream(fy_post_t *post)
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
    bool single = post->form == FY_POST_STREAM_WAITS;
    bool polls =
        post->form == FY_POST_BATCH && post->count <= FY_POLL_ENTRIES && kind_of_wait(post)->polls;
    bool batch = polls || post->epilogue;
    if ((single || batch) && fy_host_must_wait(requests, device))
        post->waits |= single ? FY_STREAM_WAITS : 0;
    else if (batch || (single && post->plans->peer != FERRY_NO_PEER))
        post->waits = FY_STREAM_WAITS | FY_WITH_DEADLINE | FY_FUSED;
    /* A park's kernel for joint receives cannot serve sends, which they may depend on. */
    if (post->waits & FY_FUSED)
        post->fused = post->epilogue && !polls ? post->epilogue->joint : post->count;
    if (!fy_is_gpu_direct(requests))
        return FERRY_OK;
    post->on.device = NULL;
    return device->ops->synchronize(device, post->on.handle);
}

/* A put costs a launch, which a send that the host waits for or that parks alone needs no more than
 * one whose parks are in a graph anyway. */
static bool may_put(const fy_post_t *post)
{
    if (!post->on.device || (post->waits & FY_HOST_WAITS))
        return false;
    return (post->form != FY_POST_STREAM_WAITS && !post->graph) ||
           fy_comm_polls(post->comm, post->on.device);
}

/* Its peers are likely to make the same kind of call; see fy_may_await_signal. */
static bool may_signal(const fy_post_t *post)
{
    size_t receives = 0;
    if (post->fused != post->count || post->count > FY_MAILBOX_DESCS)
        return false;
    for (size_t i = 0; i < post->count; i++)
        receives += !post->plans[i].sends;
    return (receives <= 1 || post->epilogue) && kind_of_wait(post)->polls;
}

static ferry_status_t reserve_routes(fy_post_t *post)
{
    bool puts = may_put(post);
    bool signals = puts && may_signal(post);
    for (fy_plan_t *plan = post->plans; plan < post->plans + post->count; plan++) {
        bool fits = puts && fy_put_has_room(&post->put, plan->buffer.bytes);
        unsigned how = (fy_post_fuses(post, plan) ? FY_IS_FUSED : 0) | (fits ? FY_MAY_PUT : 0) |
                       (signals ? FY_MAY_SIGNAL : 0);
        ferry_status_t status = fy_route_reserve_unlocked(post->comm, plan, &post->on, how);
        if (status != FERRY_OK)
            return status;
        post->put.room += plan->may_put;
        if (plan->may_put && plan->slot_use == FY_SLOT_FOR_DATA)
            post->put.bytes += plan->buffer.bytes;
        if (fy_post_packs(post, plan))
            fy_layout_pack_unlocked(&plan->buffer, true, 0, plan->buffer.bytes);
    }
    if (!post->put.room)
        return FERRY_OK;
    return fy_guard_get_unlocked(&post->comm->guard, post->comm->core, post->on.device,
                                 &post->put.guard);
}

/* Managed memory may be attached to the post's stream alone. */
static bool wants_side_stream(const fy_post_t *post, const fy_buffer_t *buffer)
{
    return !post->waits && post->on.device && !post->graph && fy_ready_is_chunked(buffer) &&
           buffer->bytes >= SIDE_STREAM_FROM && !buffer->memory.managed;
}

static ferry_status_t reserve_signal(fy_post_t *post, const fy_plan_t *plan)
{
    fy_core_t *core = post->comm->core;
    const fy_buffer_t *buffer = &plan->buffer;
    fy_signal_kind_t kind = fy_signal_for(post, plan);
    if (kind == FY_SHARED_SIGNAL && !post->shared)
        return fy_ready_create_unlocked(core, post->on.device, post->on.handle, post->count,
                                        post->put.room ? &post->put : NULL, &post->shared);
    if (kind != FY_OWN_SIGNAL)
        return FERRY_OK;
    void *stream = post->on.device ? post->on.handle : buffer->ctx->stream;
    ferry_status_t status =
        fy_ready_create_unlocked(core, buffer->memory.device, stream, 1, NULL, post->end);
    if (status != FERRY_OK)
        return status;
    if (wants_side_stream(post, buffer))
        (*post->end)->side = fy_side_stream_take(&buffer->ctx->side_streams, &post->on);
    post->end = &(*post->end)->next;
    return FERRY_OK;
}

/* A put has read its buffer before the epilogue runs, and needs no wait of its own. */
static ferry_status_t join_puts(fy_post_t *post)
{
    for (size_t i = 0; i < post->epilogue->joint; i++) {
        if (post->plans[i].buffer.staged) /* the pair has lost its route since can_join */
            return FERRY_PENDING;
    }
    for (size_t i = post->epilogue->joint; i < post->count; i++) {
        if (!fy_plan_is_put(&post->plans[i]))
            return post->epilogue->overwrites_put ? FERRY_PENDING : FERRY_OK;
    }
    post->fused = post->count;
    return FERRY_OK;
}

ferry_status_t fy_post_reserve_unlocked(fy_post_t *post)
{
    if (post->epilogue && !can_join(post))
        return FERRY_PENDING;
    if (!post->on.device && fy_routes_suffice(post->comm, post->plans, post->count))
        return FERRY_OK;
    ferry_status_t status = post->on.device ? prepare_stream(post) : FERRY_OK;
    if (status == FERRY_OK)
        status = reserve_routes(post);
    if (status == FERRY_OK && post->epilogue)
        status = join_puts(post);
    size_t waited = 0;
    for (const fy_plan_t *plan = post->plans;
         status == FERRY_OK && plan < post->plans + post->count; plan++) {
        status = reserve_signal(post, plan);
        waited += fy_post_fuses(post, plan) && fy_plan_needs_wait(plan);
    }
    if (status == FERRY_OK && waited)
        status = fy_wait_create_unlocked(post->comm->core, kind_of_wait(post), &post->on, waited,
                                         &post->wait);
    if (status == FERRY_OK && post->graph && (post->put.room || post->wait))
        status = fy_graph_throttle_unlocked(post->graph, &post->on);
    return status;
}

void fy_post_unreserve(fy_post_t *post)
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
        fy_route_unreserve(post->comm, &post->plans[i]);
}
