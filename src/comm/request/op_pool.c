#include "comm/request/op_pool.h"

#include "comm/memory/staging.h"
#include "comm/request/route.h"

#include <stdlib.h>
#include <string.h>

#define GENERATION (UINT64_C(1) << 32)
#define COMMON_BYTES offsetof(fy_op_t, route_state)

enum {
    CHUNK_OPS = 256,
    MOST_CHUNKS = 1 << 22
};

void fy_op_pool_free(fy_requests_t *requests)
{
    for (size_t i = 0; i < requests->pool.chunk_count; i++)
        free(requests->pool.chunks[i]);
    free(requests->pool.chunks);
}

static ferry_status_t grow(fy_requests_t *requests)
{
    size_t count = requests->pool.chunk_count;
    if ((count & (count - 1)) == 0) {
        fy_op_t **chunks = realloc(requests->pool.chunks, FY_MAX(2 * count, 1) * sizeof(fy_op_t *));
        if (!chunks)
            return fy_fail_memory("requests");
        requests->pool.chunks = chunks;
    }
    void *memory = NULL;
    if (count == MOST_CHUNKS ||
        posix_memalign(&memory, _Alignof(fy_op_t), CHUNK_OPS * sizeof(fy_op_t)))
        return fy_fail_memory("requests");
    fy_op_t *chunk = memory;
    /* A random first generation keeps another engine's handles from passing for ours. */
    uint64_t generation = (fy_nonce() | 1) * GENERATION;
    for (size_t i = 0; i < CHUNK_OPS; i++) {
        chunk[i] = (fy_op_t){.id = generation + count * CHUNK_OPS + i};
        fy_list_append(&requests->pool.free, &chunk[i].node);
    }
    requests->pool.chunks[requests->pool.chunk_count++] = chunk;
    requests->pool.free_count += CHUNK_OPS;
    return FERRY_OK;
}

ferry_status_t fy_op_reserve(fy_requests_t *requests, size_t count)
{
    ferry_status_t status = FERRY_OK;
    while (status == FERRY_OK && requests->pool.free_count < count)
        status = grow(requests);
    return status;
}

fy_op_t *fy_op_create(ferry_comm_t *comm, const fy_plan_t *plan)
{
    fy_requests_t *requests = comm->requests;
    fy_op_t *op = FY_OWNER(fy_list_pop(&requests->pool.free), fy_op_t, node);
    uint64_t id = op->id;
    size_t plan_bytes = plan->has_key ? sizeof *plan : offsetof(fy_plan_t, key);
    /* The progress thread may have used the next one last, and have it in its core's cache. */
    if (--requests->pool.free_count) {
        const fy_op_t *next = FY_OWNER(requests->pool.free.next, fy_op_t, node);
        fy_prefetch(next, plan->buffer.ctx ? offsetof(fy_op_t, plan) : COMMON_BYTES);
        fy_prefetch(&next->plan, plan_bytes);
    }
    memset(op, 0, COMMON_BYTES);
    memcpy(&op->plan, plan, plan_bytes);
    op->id = id;
    op->state = FY_OP_NEW;
    op->requests = requests;
    op->comm = comm;
    op->owner = FY_OWNED_BY_HANDLE;
    op->peer = plan->peer;
    op->tag = plan->tag;
    op->length = plan->sends ? plan->buffer.bytes : 0;
    op->route = plan->sends ? plan->route : NULL;
    op->match.order = ++comm->posts;
    fy_list_init(&op->stream.waiters);
    fy_list_append(&comm->ops, &op->node);
    return op;
}

fy_op_t *fy_op_find(const fy_requests_t *requests, uint64_t id)
{
    size_t index = (uint32_t)id;
    if (index / CHUNK_OPS >= requests->pool.chunk_count)
        return NULL;
    fy_op_t *op = &requests->pool.chunks[index / CHUNK_OPS][index % CHUNK_OPS];
    return op->id == id && op->state != FY_OP_FREE ? op : NULL;
}

void fy_op_collect(fy_op_t *op)
{
    fy_requests_t *requests = op->requests;
    if (!fy_op_ended(op) || op->refs)
        return;
    if (op->route && op->route->release)
        op->route->release(op);
    fy_plan_give_slot(&op->plan);
    if (op->plan.buffer.ctx || op->plan.buffer.host_layout)
        fy_buffer_release(requests->buffers, &op->plan.buffer);
    if (op->owner != FY_OWNED_BY_NOBODY)
        return;
    if (op->route || op->plan.buffer.ctx)
        memset((char *)op + COMMON_BYTES, 0, offsetof(fy_op_t, plan) - COMMON_BYTES);
    free(op->own_why);
    op->state = FY_OP_FREE;
    op->comm = NULL;
    op->id += 2 * GENERATION; /* it stays odd, so that no id is zero */
    fy_list_prepend(&requests->pool.free, &op->node);
    requests->pool.free_count++;
}

void fy_ops_orphan(ferry_comm_t *comm)
{
    const fy_requests_t *requests = comm->requests;
    for (size_t i = 0; i < requests->pool.chunk_count * CHUNK_OPS; i++) {
        fy_op_t *op = &requests->pool.chunks[i / CHUNK_OPS][i % CHUNK_OPS];
        if (op->comm != comm)
            continue;
        op->comm = NULL;
        op->owner = FY_OWNED_BY_NOBODY;
        fy_list_remove(&op->flush.node);
        fy_op_collect(op);
    }
}
