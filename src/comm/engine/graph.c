#include "comm/engine/graph.h"

#include "comm/engine/replay.h"
#include "comm/request/op_pool.h"
#include "comm/request/start.h"
#include "comm/request/wait_mode.h"
#include "comm/stream/grant.h"
#include "runtime/backends.h"

#include <stdlib.h>

enum {
    SLOT_VALUES = 64, /* more than any ready signal or parked wait counts through */
    /* Posting a node takes a fraction of the time that running it does. */
    FIRST_THROTTLE_NODES = 8,
    THROTTLE_GROWTH = 3
};

/* ---- Lifetime ---- */

static void release_unlocked(void *argument)
{
    fy_graph_t *graph = argument;
    if (--graph->owners)
        return;
    for (size_t i = 0; i < graph->block_count; i++)
        fy_pool_give(graph->blocks[i]);
    for (size_t i = 0; i < graph->node_count; i++) {
        fy_slot_t *slot = graph->nodes[i].slot;
        slot->issued += SLOT_VALUES;
        fy_slot_give(slot);
    }
    for (fy_graph_scratch_t *scratch; (scratch = graph->scratches);) {
        graph->scratches = scratch->next;
        fy_pool_give(scratch->block);
        free(scratch);
    }
    free(graph->blocks);
    free(graph->streams);
    free(graph->nodes);
    free(graph);
}

static fy_graph_t *find(const ferry_comm_t *comm, uint64_t id)
{
    FY_EACH (node, &fy_engine_of(comm)->graphs) {
        fy_graph_t *graph = FY_OWNER(node, fy_graph_t, node);
        if (graph->comm == comm && graph->id == id)
            return graph;
    }
    return NULL;
}

ferry_status_t fy_graph_get_unlocked(ferry_comm_t *comm, const fy_stream_t *on, fy_graph_t **graph)
{
    if (fy_host_must_wait(comm->requests, on->device))
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "stream is being captured into a CUDA graph, but the host does all waiting "
                       "(FERRY_ROUTE=direct, FERRY_HOST_WAITS or CUDA_LAUNCH_BLOCKING)");
    fy_lock(comm->core);
    *graph = find(comm, on->capture);
    fy_unlock(comm->core);
    if (*graph)
        return FERRY_OK;

    fy_graph_t *made = malloc(sizeof *made);
    if (!made)
        return fy_fail_memory("a graph");
    *made = (fy_graph_t){
        .comm = comm, .id = on->capture, .owners = 2, .paced = fy_comm_polls(comm, on->device)};
    fy_list_init(&made->capture.ops);
    fy_list_init(&made->capture.detached);
    ferry_status_t status = fy_capture_follow(on, release_unlocked, made);
    if (status != FERRY_OK) {
        free(made);
        return status;
    }
    fy_lock(comm->core);
    fy_list_append(&fy_engine_of(comm)->graphs, &made->node);
    comm->core->polled++;
    *graph = find(comm, on->capture); /* another thread may have been first */
    fy_unlock(comm->core);
    return FERRY_OK;
}

fy_capture_t *fy_graph_capture(fy_graph_t *graph)
{
    return graph ? &graph->capture : NULL;
}

static void forget(fy_graph_t *graph)
{
    for (fy_node_t *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->replay.instance)
            fy_watch_abandon(node->replay.instance);
        free(node->ready);
        free(node->wait);
    }
    for (fy_list_t *node; (node = fy_list_pop(&graph->capture.ops));) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        fy_table_remove(&graph->comm->contested, &op->graph.contested);
        fy_list_remove(&op->flush.node);
        fy_list_remove(&op->lending.node);
        op->state = FY_OP_ENDED;
        op->owner = FY_OWNED_BY_NOBODY;
        op->refs = 0;
        fy_op_collect(op);
    }
    fy_list_remove(&graph->node);
    graph->comm->core->polled--;
    release_unlocked(graph);
}

void fy_graphs_review(fy_engine_t *engine)
{
    FY_EACH (node, &engine->graphs) {
        fy_graph_t *graph = FY_OWNER(node, fy_graph_t, node);
        if (graph->owners == 1 && (!graph->unpassed || graph->closed))
            forget(graph);
    }
}

void fy_graphs_close(ferry_comm_t *comm, bool and_forget)
{
    FY_EACH (node, &fy_engine_of(comm)->graphs) {
        fy_graph_t *graph = FY_OWNER(node, fy_graph_t, node);
        if (graph->comm != comm)
            continue;
        graph->closed = true;
        fy_replay_stop(graph);
        for (size_t i = 0; i < graph->node_count; i++) {
            if (graph->nodes[i].wait)
                fy_wait_close(graph->nodes[i].wait);
        }
        if (and_forget)
            forget(graph);
    }
}

/* ---- Capture ---- */

ferry_status_t fy_graph_reserve(fy_graph_t *graph, size_t count)
{
    size_t capacity = FY_MAX(graph->node_count, graph->op_count) + count;
    if (capacity <= graph->capacity)
        return FERRY_OK;
    capacity *= 2;
    fy_node_t *nodes = realloc(graph->nodes, capacity * sizeof *nodes);
    graph->nodes = nodes ? nodes : graph->nodes;
    fy_graph_stream_t *streams = realloc(graph->streams, capacity * sizeof *streams);
    graph->streams = streams ? streams : graph->streams;
    fy_block_t **blocks = realloc(graph->blocks, capacity * sizeof((fy_buffer_t *)0)->blocks);
    graph->blocks = blocks ? blocks : graph->blocks;
    if (!nodes || !streams || !blocks)
        return fy_fail_memory("a graph");
    graph->capacity = capacity;
    return FERRY_OK;
}

void fy_graph_add_op(fy_graph_t *graph, fy_op_t *op)
{
    const fy_buffer_t *buffer = &op->plan.buffer;
    fy_op_capture(op, &graph->capture);
    graph->op_count++;
    for (size_t i = 0; i < FY_COUNT(buffer->blocks); i++) {
        if (buffer->blocks[i])
            fy_pool_retain(graph->blocks[graph->block_count++] = buffer->blocks[i]);
    }
}

ferry_status_t fy_graph_scratch_unlocked(fy_graph_t *graph, const fy_stream_t *on, unsigned number,
                                         size_t bytes, void **memory)
{
    fy_core_t *core = graph->comm->core;
    fy_lock(core);
    fy_graph_scratch_t *scratch = graph->scratches;
    while (scratch && (scratch->stream != on->handle || scratch->number != number ||
                       scratch->block->bytes < bytes))
        scratch = scratch->next;
    fy_unlock(core);
    if (!scratch) {
        fy_block_t *block;
        ferry_status_t status = fy_pool_take(&on->device->bounce, bytes, &block);
        if (status != FERRY_OK)
            return status;
        if (!(scratch = malloc(sizeof *scratch))) {
            fy_pool_give(block);
            return fy_fail_memory("a graph");
        }
        fy_lock(core);
        *scratch = (fy_graph_scratch_t){graph->scratches, on->handle, number, block};
        graph->scratches = scratch;
        fy_unlock(core);
    }
    *memory = scratch->block->data;
    return FERRY_OK;
}

static fy_graph_stream_t *find_stream(const fy_graph_t *graph, const void *stream)
{
    for (size_t i = 0; i < graph->stream_count; i++) {
        if (graph->streams[i].stream == stream)
            return &graph->streams[i];
    }
    return NULL;
}

static fy_node_t *add_node(fy_graph_t *graph, const fy_watch_t *watch, bool is_throttle)
{
    fy_slot_t *slot = watch->slot;
    fy_graph_stream_t *stream = find_stream(graph, watch->stream);
    if (!stream) {
        stream = &graph->streams[graph->stream_count++];
        *stream = (fy_graph_stream_t){
            .stream = watch->stream, .opener = slot, .throttle = FY_NO_THROTTLE};
    }
    /* A closable park compares without wrapping. */
    if (slot->issued > UINT32_MAX - SLOT_VALUES) {
        slot->issued += SLOT_VALUES;
        fy_slot_reset(slot);
    }
    size_t index = graph->node_count++;
    stream->throttle = is_throttle ? index : stream->throttle;
    graph->nodes[index] = (fy_node_t){.slot = slot,
                                      .ops = graph->op_count,
                                      .throttle = stream->throttle,
                                      .replay.unpassed = &graph->unpassed};
    if (stream->throttle != FY_NO_THROTTLE)
        graph->nodes[stream->throttle].last = index;
    return &graph->nodes[index];
}

void fy_graph_add_ready(fy_graph_t *graph, fy_ready_t *ready)
{
    add_node(graph, &ready->watch, false)->ready = ready;
    ready->base = ready->watch.slot->issued;
    if (ready->put.room)
        fy_put_bind(&ready->put, ready->watch.slot, ready->ops);
}

fy_wait_params_t fy_graph_add_wait(fy_graph_t *graph, fy_wait_t *wait)
{
    add_node(graph, &wait->watch, wait->held)->wait = wait;
    fy_graph_stream_t *stream = find_stream(graph, wait->watch.stream);
    bool first = !stream->waits;
    stream->waits = true;
    return fy_wait_capture(wait, first);
}

static bool needs_throttle(const fy_graph_t *graph, const void *handle)
{
    const fy_graph_stream_t *stream = find_stream(graph, handle);
    return !stream || stream->throttle == FY_NO_THROTTLE ||
           graph->node_count > THROTTLE_GROWTH * stream->throttle + FIRST_THROTTLE_NODES;
}

ferry_status_t fy_graph_throttle_unlocked(fy_graph_t *graph, const fy_stream_t *on)
{
    fy_core_t *core = graph->comm->core;
    fy_wait_params_t params = {0};
    fy_wait_t *throttle;
    if (!graph->paced && !fy_comm_polls(graph->comm, on->device))
        return FERRY_OK;
    ferry_status_t status = fy_wait_create_unlocked(core, &fy_wait_parks, on, 0, &throttle);
    if (status != FERRY_OK)
        return status;
    throttle->held = throttle->params.last_park = true;
    fy_lock(core);
    if (needs_throttle(graph, on->handle) && (status = fy_graph_reserve(graph, 1)) == FERRY_OK)
        params = fy_graph_add_wait(graph, throttle);
    else
        fy_wait_retire(throttle);
    fy_unlock(core);
    return params.wait ? fy_wait_enqueue_unlocked(&params, graph->comm) : status;
}
