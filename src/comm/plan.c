#include "comm/plan.h"

#include "base/log.h"
#include "comm/comm.h"
#include "comm/shape.h"

#include <inttypes.h>
#include <string.h>

/* Below this, a block of one's own costs little, and lets the data arrive before the post. */
#define BORROW_FROM ((size_t)2 << 20)

ferry_status_t fy_check_address(const ferry_comm_t *comm, int peer, int64_t tag, bool wildcards)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    if (!wildcards && peer == FERRY_ANY_PEER)
        return fy_fail(FERRY_ERR_INVALID, "peer is FERRY_ANY_PEER, which only a receive can take");
    if (!wildcards && tag == FERRY_ANY_TAG)
        return fy_fail(FERRY_ERR_INVALID, "tag is FERRY_ANY_TAG, which only a receive can take");
    if (peer < FERRY_NO_PEER || peer >= comm->size)
        return fy_fail(FERRY_ERR_INVALID, "peer %d is out of range: the ranks are 0 to %d", peer,
                       comm->size - 1);
    if (tag < FERRY_ANY_TAG)
        return fy_fail(FERRY_ERR_INVALID, "tag %" PRId64 " is negative", tag);
    return FERRY_OK;
}

static bool lies_in(const char *pointer, const fy_memory_t *memory)
{
    return memory->exportable && (uintptr_t)pointer - (uintptr_t)memory->base < memory->bytes;
}

/* The buffers of a batch often lie in the allocation of an earlier one, `known`. */
static ferry_status_t locate(fy_plan_t *plan, fy_device_t *hint, const fy_memory_t *known)
{
    const fy_memory_t *memory = &plan->memory;
    const char *size_name = plan->sends ? "bytes" : "bytes (the capacity)";
    uintptr_t start = (uintptr_t)plan->buffer;
    if (plan->peer == FERRY_NO_PEER)
        plan->shape = NULL;
    if (!plan->bytes || plan->peer == FERRY_NO_PEER)
        return FERRY_OK;
    if (plan->shape)
        return fy_shape_locate(plan, hint);
    if (!plan->buffer)
        return fy_fail(FERRY_ERR_INVALID, "buffer is NULL, with %zu %s", plan->bytes, size_name);
    if (plan->bytes > PTRDIFF_MAX || start + plan->bytes < start)
        return fy_fail(FERRY_ERR_INVALID, "%zu %s overflow the address space", plan->bytes,
                       size_name);
    ferry_status_t status = FERRY_OK;
    if (known && lies_in(plan->buffer, known))
        plan->memory = *known;
    else
        status = fy_memory_classify(plan->buffer, hint, &plan->memory);
    /* Mapped ranges may lie side by side, so only a plain allocation has a known end. */
    if (status == FERRY_OK && memory->exportable &&
        start + plan->bytes > (uintptr_t)memory->base + memory->bytes)
        return fy_fail(FERRY_ERR_INVALID, "buffer has %zu bytes left in its allocation, not %zu %s",
                       (size_t)(memory->base + memory->bytes - plan->buffer), plan->bytes,
                       size_name);
    return status;
}

ferry_status_t fy_plan_locate(fy_plan_t *plans, size_t count, ferry_stream_t stream,
                              fy_stream_t *on)
{
    /* A default stream needs a context, which a new thread can only get from the buffer. */
    ferry_status_t resolved = fy_stream_resolve(stream, NULL, on);
    fy_device_t *hint = resolved == FERRY_OK ? on->device : NULL;
    for (size_t i = 0; i < count; i++) {
        memset(&plans[i].ipc, 0, offsetof(fy_plan_t, handle) - offsetof(fy_plan_t, ipc));
        const fy_memory_t *known = i ? &plans[i - 1].memory : NULL;
        if (i > 1 && !lies_in(plans[i].buffer, known))
            known = &plans[i - 2].memory;
        ferry_status_t status = locate(&plans[i], hint, known);
        if (status != FERRY_OK)
            return count > 1 ? fy_fail(status, "ops[%zu]: %s", i, ferry_last_error()) : status;
        hint = hint ? hint : plans[i].memory.device;
    }
    if (resolved != FERRY_OK)
        resolved = fy_stream_resolve(stream, hint, on);
    return resolved;
}

bool fy_host_must_wait(const fy_engine_t *engine, const fy_device_t *device)
{
    if (!device || engine->settings.host_waits || engine->settings.route == FERRY_ROUTE_DIRECT)
        return true;
    if (!device->can_park)
        fy_warn_once("CUDA_LAUNCH_BLOCKING is set, so stream waits block the host");
    return !device->can_park;
}

void fy_plan_adopt(fy_engine_t *engine, fy_block_t *block)
{
    block->users = 1;
    engine->staged += block->bytes;
}

void fy_block_drop(fy_engine_t *engine, fy_block_t **held)
{
    fy_block_t *block = *held;
    *held = NULL;
    if (block && --block->users == 0) {
        engine->staged -= block->bytes;
        fy_pool_give(block);
    }
}

void fy_plan_release(fy_engine_t *engine, fy_plan_t *plan)
{
    for (size_t i = 0; i < FY_COUNT(plan->blocks); i++)
        fy_block_drop(engine, &plan->blocks[i]);
}

bool fy_plan_can_lend(const fy_plan_t *plan)
{
    return plan->bytes >= BORROW_FROM && plan->port && (plan->staging || plan->stand_in);
}

/* A send that stages at its wait releases the stream while the block is still in use. */
void fy_plan_lend(fy_op_t *op, const fy_stream_t *on)
{
    if (!op || op->status != FERRY_PENDING || op->waiting_stream || !on->identity ||
        !fy_plan_can_lend(&op->plan) || (op->plan.sends && !op->plan.preload))
        return;
    /* A borrower can end before its stream has passed the lender's wait, if it is cancelled. */
    if (op->plan.borrowed && op->stream != on->identity)
        return;
    op->waiting_stream = on->identity;
    fy_list_append(&op->comm->lenders, &op->lender_node);
}

/* Takes over the block of an operation that this stream has been told to wait for. Without that, a
 * host that runs a hundred steps ahead of its stream would hold a hundred blocks. */
static fy_block_t *borrow(ferry_comm_t *comm, const fy_plan_t *plan, uint64_t stream, bool pinned)
{
    const fy_device_t *device = plan->memory.device;
    FY_EACH (node, &comm->lenders) {
        fy_op_t *lender = FY_OWNER(node, fy_op_t, lender_node);
        fy_block_t *block = pinned ? lender->plan.staging : lender->plan.stand_in;
        bool lent = block && (!pinned || lender->plan.staged) && block->memory->device == device;
        if (lent && lender->waiting_stream == stream && block->bytes >= plan->bytes &&
            block->bytes / 4 <= plan->bytes) {
            fy_list_remove(node);
            block->users++;
            return block;
        }
    }
    return NULL;
}

static ferry_status_t take_block(fy_engine_t *engine, fy_pool_t *pool, size_t bytes,
                                 fy_block_t **block)
{
    size_t limit = engine->settings.staging_limit;
    fy_lock(engine);
    size_t held = engine->staged;
    bool fits = bytes <= limit && held <= limit - bytes;
    *block = fits ? fy_pool_try(pool, bytes) : NULL;
    if (*block)
        fy_plan_adopt(engine, *block);
    fy_unlock(engine);
    if (*block)
        return FERRY_OK;
    if (!fits)
        return fy_fail(FERRY_ERR_NOMEM,
                       "staging %zu bytes beside the %zu in use would pass FERRY_STAGING_LIMIT "
                       "(%zu); wait for earlier transfers or raise it",
                       bytes, held, limit);

    ferry_status_t status = fy_pool_take(pool, bytes, block);
    if (status != FERRY_OK)
        return fy_fail(status, "no staging for %zu bytes; send smaller or fewer messages: %s",
                       bytes, ferry_last_error());
    fy_lock(engine);
    fy_plan_adopt(engine, *block);
    fy_unlock(engine);
    return FERRY_OK;
}

static ferry_status_t reserve(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on,
                              bool pinned)
{
    fy_device_t *device = plan->memory.device;
    fy_block_t **block = pinned ? &plan->staging : &plan->stand_in;
    if (plan->bytes >= BORROW_FROM && on->device == device && on->identity) {
        fy_lock(comm->engine);
        *block = borrow(comm, plan, on->identity, pinned);
        fy_unlock(comm->engine);
    }
    plan->borrowed |= *block != NULL;
    return *block ? FERRY_OK
                  : take_block(comm->engine, pinned ? &device->staging : &device->bounce,
                               plan->bytes, block);
}

/* Scattered host memory is packed, and from there on the packed bytes are the buffer. */
static ferry_status_t lay_out(fy_engine_t *engine, fy_plan_t *plan, const fy_stream_t *on)
{
    fy_device_t *device = plan->port ? plan->memory.device : fy_device_cpu();
    if (plan->port && on->device && on->device != device)
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "a scattered buffer needs a stream of its own device, or none");
    if (plan->port && !plan->shape->segments) {
        fy_lock(engine);
        bool known = fy_region_recall(engine, plan);
        fy_unlock(engine);
        if (known)
            return FERRY_OK;
    }
    size_t bytes = fy_shape_layout_bytes(plan);
    ferry_status_t status = take_block(engine, &device->staging, bytes, &plan->draft);
    if (status == FERRY_OK)
        status = plan->port ? take_block(engine, &device->bounce, bytes, &plan->layout)
                            : take_block(engine, &device->staging, plan->bytes, &plan->staging);
    if (status != FERRY_OK)
        return status;
    fy_shape_write_layout(plan);
    if (!plan->port)
        plan->buffer = plan->staging->data;
    return FERRY_OK;
}

/* Gives a peer something to map: the buffer, or else a stand-in for it. */
static ferry_status_t expose(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on)
{
    const fy_device_ops_t *ops = plan->memory.device->ops;
    bool forced = comm->engine->settings.ipc == FY_IPC_STAND_IN;
    /* A sender that pushes knows no layout but its own. */
    bool needs_one = plan->layout && !plan->sends;
    plan->exported = !forced && !needs_one && plan->memory.exportable &&
                     ops->export(&plan->memory, &plan->handle) &&
                     (!plan->layout || ops->export(plan->layout->memory, &plan->layout_handle));
    if (plan->exported)
        return FERRY_OK;
    if (!needs_one)
        fy_warn_once("%s, so it takes a slower route: a second copy, through a stand-in",
                     forced ? "FERRY_IPC=stand-in keeps a buffer from being exported"
                            : "a buffer cannot be exported (pool, VMM or managed memory, or blocks "
                              "of several allocations)");
    ferry_status_t status = reserve(comm, plan, on, false);
    if (status == FERRY_OK)
        plan->exported = ops->export(plan->stand_in->memory, &plan->handle);
    return status;
}

static ferry_status_t choose_for_peer(ferry_comm_t *comm, fy_plan_t *plan)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a plan with a port has a device */
    ferry_device_kind_t kind = plan->memory.device->kind;
    if (plan->peer == FERRY_ANY_PEER) {
        plan->ipc = comm->ipc_peers[kind == FERRY_DEVICE_CPU] > 0;
        plan->staged = comm->ipc_peers[kind == FERRY_DEVICE_CPU] < comm->size;
        return FERRY_OK;
    }
    const fy_link_t *link = comm->members[plan->peer].link;
    const fy_verdict_t *verdict = fy_link_verdict(link, kind);
    plan->ipc = verdict->ipc;
    plan->staged = !verdict->ipc;
    if (plan->staged && comm->engine->settings.route == FERRY_ROUTE_IPC)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "FERRY_ROUTE is ipc, which cannot reach rank %d: %s",
                       plan->peer, verdict->reason);
    if (plan->staged && link->relation.same_host &&
        comm->engine->settings.route == FERRY_ROUTE_AUTO)
        fy_warn_once("device buffers for rank %d take the slower staged route: %s", plan->peer,
                     verdict->reason);
    return FERRY_OK;
}

static ferry_status_t route_device_buffer(ferry_comm_t *comm, fy_plan_t *plan,
                                          const fy_stream_t *on, bool fused)
{
    ferry_status_t status = choose_for_peer(comm, plan);
    if (status != FERRY_OK)
        return status;
    plan->route = plan->ipc ? FERRY_ROUTE_IPC : FERRY_ROUTE_STAGED;

    /* Another device's stream can only be a gate. Such a send is staged once it is ready. */
    bool can_copy = !on->device || on->device == plan->memory.device;
    bool pulls = !plan->sends && fused && can_copy;
    bool in_process = plan->peer >= 0 && comm->members[plan->peer].link->relation.same_process &&
                      (plan->sends || !plan->layout);
    if (plan->staged)
        status = reserve(comm, plan, on, true);
    if (status == FERRY_OK && plan->ipc && !pulls && !in_process)
        status = expose(comm, plan, on);
    if (plan->sends && plan->stand_in && !can_copy) {
        fy_lock(comm->engine);
        fy_plan_release(comm->engine, plan);
        fy_unlock(comm->engine);
        plan->ipc = plan->exported = false;
        plan->route = FERRY_ROUTE_STAGED;
    }
    plan->preload = plan->sends && can_copy && (plan->staging || plan->stand_in);
    return status;
}

ferry_status_t fy_plan_route(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on, bool fused)
{
    fy_engine_t *engine = comm->engine;
    fy_device_t *device = plan->memory.device;
    int forced = engine->settings.route;
    bool gpu = device && device->kind == FERRY_DEVICE_CUDA;
    plan->route = forced == FERRY_ROUTE_DIRECT ? FERRY_ROUTE_DIRECT : FERRY_ROUTE_HOST;
    if (gpu && forced == FERRY_ROUTE_HOST)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "buffer is GPU memory, but FERRY_ROUTE is host");
    if (gpu && forced == FERRY_ROUTE_DIRECT && !fy_worker_takes_gpu_memory(engine->worker))
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "FERRY_ROUTE is direct, but this UCX has no CUDA support or UCX_TLS leaves "
                       "out cuda_copy; unset FERRY_ROUTE to have Ferry stage the buffer");
    ferry_status_t status = FERRY_OK;
    if (device && forced != FERRY_ROUTE_HOST)
        status = fy_port_get(engine, device, &plan->port);
    if (status == FERRY_OK && plan->shape)
        status = lay_out(engine, plan, on);
    /* UCX cannot gather from a device, so even the direct route stages a scattered buffer. */
    if (status != FERRY_OK || !plan->port || (forced == FERRY_ROUTE_DIRECT && !plan->layout))
        return status;
    return route_device_buffer(comm, plan, on, fused);
}
