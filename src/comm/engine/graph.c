#include "comm/engine/graph.h"

#include "comm/memory/staging.h"
#include "comm/request/op_pool.h"
#include "comm/request/op_state.h"
#include "comm/request/report.h"
#include "comm/request/start.h"
#include "device/flag.h"
#include "runtime/backends.h"

#include <stdlib.h>

enum {
    SLOT_VALUES = 64 /* more than any ready signal or wait counts through */
};

/* A ready signal or a stream wait of a graph. The template's slot serves every replay. */
typedef struct {
    fy_ready_t *ready;
    fy_wait_t *wait;
    fy_slot_t *slot;
    const void *stream;
    fy_replay_t replay;
} node_t;

struct fy_graph {
    fy_capture_t capture;
    fy_list_t node;
    ferry_comm_t *comm;
    uint64_t id;
    atomic_int owners; /* the engine, and the CUDA graph */
    size_t op_count;
    size_t unpassed; /* nodes of the current replay */
    bool closed;
    size_t node_count, opener_count, block_count;
    size_t capacity; /* of the first two arrays; the third has that many operations' blocks */
    node_t *nodes;
    fy_slot_t **openers; /* of the first node on each stream */
    fy_block_t **blocks; /* that the CUDA graph's kernels use, also once the engine has let go */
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
        if (slot->kind == FY_SLOT_MAILBOX)
            slot->mailbox->closed = 0;
        slot->issued += SLOT_VALUES;
        fy_slot_give(slot);
    }
    free(graph->blocks);
    free(graph->openers);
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
    *made = (fy_graph_t){.comm = comm, .id = on->capture, .owners = 2};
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
    for (node_t *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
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
    node_t *nodes = realloc(graph->nodes, capacity * sizeof *nodes);
    graph->nodes = nodes ? nodes : graph->nodes;
    fy_slot_t **openers = realloc(graph->openers, capacity * sizeof(fy_slot_t *));
    graph->openers = openers ? openers : graph->openers;
    fy_block_t **blocks = realloc(graph->blocks, capacity * sizeof((fy_buffer_t *)0)->blocks);
    graph->blocks = blocks ? blocks : graph->blocks;
    if (!nodes || !openers || !blocks)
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

static bool is_first_on(const fy_graph_t *graph, const void *stream, bool of_waits)
{
    for (size_t i = 0; i < graph->node_count; i++) {
        if (graph->nodes[i].stream == stream && (!of_waits || graph->nodes[i].wait))
            return false;
    }
    return true;
}

static node_t *add_node(fy_graph_t *graph, const fy_watch_t *watch)
{
    fy_slot_t *slot = watch->slot;
    if (is_first_on(graph, watch->stream, false))
        graph->openers[graph->opener_count++] = slot;
    /* A closable park compares without wrapping. */
    if (slot->issued > UINT32_MAX - SLOT_VALUES) {
        slot->issued += SLOT_VALUES;
        fy_slot_reset(slot);
    }
    node_t *node = &graph->nodes[graph->node_count++];
    *node = (node_t){.slot = slot, .stream = watch->stream, .replay.unpassed = &graph->unpassed};
    return node;
}

void fy_graph_add_ready(fy_graph_t *graph, fy_ready_t *ready)
{
    add_node(graph, &ready->watch)->ready = ready;
    ready->base = ready->watch.slot->issued;
}

fy_wait_params_t fy_graph_add_wait(fy_graph_t *graph, fy_wait_t *wait)
{
    bool first = is_first_on(graph, wait->watch.stream, true);
    add_node(graph, &wait->watch)->wait = wait;
    return fy_wait_capture(wait, first);
}

/* ---- Replay ---- */

static bool has_begun(const fy_graph_t *graph)
{
    for (size_t i = 0; i < graph->opener_count; i++) {
        const fy_slot_t *slot = graph->openers[i];
        if (fy_flag_reached(&slot->mailbox->arrived, slot->issued + 1))
            return true;
    }
    return false;
}

/* Without its wait in the graph, nothing would keep the next replay off the same flags. */
static ferry_status_t check_waited(const fy_graph_t *graph)
{
    FY_EACH (node, &graph->capture.ops) {
        const fy_op_t *template = FY_OWNER(node, fy_op_t, node);
        if (!(template->waits & FY_STREAM_WAITS))
            return fy_report_refusal(&template->plan, FERRY_ERR_INVALID,
                                     "it was captured without a stream wait for it");
    }
    return FERRY_OK;
}

static void instantiate(fy_op_t *template)
{
    fy_op_t *op = fy_op_create(template->comm, &template->plan);
    fy_op_ref(op);
    template->graph.instance = op;
    op->stream.key = template->stream.key;
    op->stream.waited_in = FY_EPOCH_PAST;
    fy_buffer_retain(&op->plan.buffer);
    fy_op_add_wait(op, template->waits);
    fy_op_detach(op);
}

static ferry_status_t replay(fy_graph_t *graph)
{
    const fy_list_t *templates = &graph->capture.ops;
    ferry_status_t status = check_waited(graph);
    if (status == FERRY_OK)
        status = fy_op_reserve(graph->comm->requests, graph->op_count);
    if (status != FERRY_OK)
        return status;
    FY_EACH (node, templates)
        instantiate(FY_OWNER(node, fy_op_t, node));
    FY_EACH (node, templates)
        fy_op_start(FY_OWNER(node, fy_op_t, node)->graph.instance);
    for (node_t *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        node->replay.instance = node->ready ? fy_ready_replay(node->ready, &node->replay)
                                            : fy_wait_replay(node->wait, &node->replay);
        if (!node->replay.instance) {
            status = fy_fail_memory("a replay");
            break;
        }
        graph->unpassed++;
    }
    FY_EACH (node, templates)
        fy_op_unref(FY_OWNER(node, fy_op_t, node)->graph.instance);
    return status;
}

bool fy_graphs_poll(fy_engine_t *engine)
{
    bool began = false;
    FY_EACH (node, &engine->graphs) {
        fy_graph_t *graph = FY_OWNER(node, fy_graph_t, node);
        if (graph->unpassed || graph->closed || !has_begun(graph))
            continue;
        /* What was on the stream before the graph has set its flags by now, and goes first. */
        fy_watches_poll(&engine->core.watches, 0);
        fy_core_drain(&engine->core);
        ferry_status_t status = graph->comm->status == FERRY_OK ? replay(graph) : FERRY_OK;
        if (status != FERRY_OK)
            fy_comm_fail(graph->comm, status, "a graph could not be replayed: %s",
                         ferry_last_error());
        began = true;
    }
    return began;
}
