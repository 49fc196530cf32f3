/* The memory of operations, and the ids by which users and peers name them. */
#include "comm/comm.h"
#include "comm/share.h"
#include "comm/wire.h"

#include <stdlib.h>
#include <string.h>

#define GENERATION (UINT64_C(1) << 32)

enum {
    CHUNK_OPS = 256,
    MOST_CHUNKS = 1 << 22
};

void fy_op_store_init(fy_op_store_t *store)
{
    fy_list_init(&store->free);
    for (int delay = 0; delay < FY_DELAYS; delay++)
        fy_list_init(&store->sleeping[delay]);
}

void fy_op_store_free(fy_engine_t *engine)
{
    for (size_t i = 0; i < engine->ops.chunk_count; i++)
        free(engine->ops.chunks[i]);
    free(engine->ops.chunks);
}

static ferry_status_t grow(fy_op_store_t *store)
{
    size_t count = store->chunk_count;
    if ((count & (count - 1)) == 0) {
        fy_op_t **chunks = realloc(store->chunks, FY_MAX(2 * count, 1) * sizeof(fy_op_t *));
        if (!chunks)
            return fy_fail_memory("requests");
        store->chunks = chunks;
    }
    fy_op_t *chunk = count < MOST_CHUNKS ? calloc(CHUNK_OPS, sizeof *chunk) : NULL;
    if (!chunk)
        return fy_fail_memory("requests");
    /* A random first generation keeps another engine's handles from passing for ours. */
    uint64_t generation = (fy_nonce() | 1) * GENERATION;
    for (size_t i = 0; i < CHUNK_OPS; i++) {
        chunk[i].id = generation + count * CHUNK_OPS + i;
        fy_list_append(&store->free, &chunk[i].node);
    }
    store->chunks[store->chunk_count++] = chunk;
    store->free_count += CHUNK_OPS;
    return FERRY_OK;
}

ferry_status_t fy_op_reserve(fy_engine_t *engine, size_t count)
{
    ferry_status_t status = FERRY_OK;
    while (status == FERRY_OK && engine->ops.free_count < count)
        status = grow(&engine->ops);
    return status;
}

fy_op_t *fy_op_create(ferry_comm_t *comm, const fy_plan_t *plan)
{
    fy_op_store_t *store = &comm->engine->ops;
    fy_op_t *op = FY_OWNER(fy_list_pop(&store->free), fy_op_t, node);
    store->free_count--;
    /* The progress thread has used the next one last, so its memory is in another core's cache. */
    if (store->free_count)
        fy_prefetch(FY_OWNER(store->free.next, fy_op_t, node), sizeof *op);
    memset(&op->engine, 0, offsetof(fy_op_t, plan) - offsetof(fy_op_t, engine));
    memcpy(&op->plan, plan, plan->exported ? sizeof *plan : offsetof(fy_plan_t, handle));
    op->engine = comm->engine;
    op->comm = comm;
    op->status = FERRY_PENDING;
    op->owner = FY_OWNED_BY_HANDLE;
    op->peer = plan->peer;
    op->tag = plan->tag;
    op->length = plan->sends ? plan->bytes : 0;
    op->order = ++comm->posts;
    fy_list_init(&op->seats);
    fy_list_init(&op->wire.ahead);
    fy_list_append(&comm->ops, &op->node);
    return op;
}

fy_op_t *fy_op_find(const fy_engine_t *engine, uint64_t id)
{
    size_t index = (uint32_t)id;
    if (index / CHUNK_OPS >= engine->ops.chunk_count)
        return NULL;
    fy_op_t *op = &engine->ops.chunks[index / CHUNK_OPS][index % CHUNK_OPS];
    return op->id == id && op->engine ? op : NULL;
}

void fy_op_collect(fy_op_t *op)
{
    fy_engine_t *engine = op->engine;
    if (op->status == FERRY_PENDING || op->holds)
        return;
    if (op->plan.port || op->plan.draft) {
        fy_plan_release(engine, &op->plan);
        fy_import_drop(&op->ipc.import);
        fy_import_drop(&op->ipc.layout_import);
    }
    if (!fy_list_empty(&op->wire.ahead))
        fy_wire_release(op);
    if (op->owner != FY_OWNED_BY_NOBODY)
        return;
    free(op->own_why);
    op->engine = NULL;
    op->comm = NULL;
    op->id += 2 * GENERATION; /* it stays odd, so that no id is zero */
    fy_list_prepend(&engine->ops.free, &op->node);
    engine->ops.free_count++;
}

void fy_ops_orphan(ferry_comm_t *comm)
{
    fy_op_store_t *store = &comm->engine->ops;
    for (size_t i = 0; i < store->chunk_count * CHUNK_OPS; i++) {
        fy_op_t *op = &store->chunks[i / CHUNK_OPS][i % CHUNK_OPS];
        if (op->comm != comm)
            continue;
        op->comm = NULL;
        op->owner = FY_OWNED_BY_NOBODY;
        fy_list_remove(&op->flush_node);
        fy_op_collect(op);
    }
}
