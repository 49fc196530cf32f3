#include "comm/graph.h"

#include "comm/comm.h"
#include "comm/report.h"
#include "comm/start.h"
#include "device/flag.h"

#include <stdlib.h>

enum {
    SLOT_VALUES = 64 /* more than any gate or station counts through */
};

struct fy_graph {
    fy_list_t node;
    ferry_comm_t *comm;
    uint64_t capture;
    atomic_int owners; /* the engine, and the CUDA graph */
    fy_list_t ops, detached;
    fy_list_t stops, spare_stops;
    size_t op_count, spare_count;
    fy_stop_t **openers;
    size_t opener_count;
    size_t unpassed;  /* stops of the current replay */
    fy_list_t blocks; /* that the CUDA graph may still copy to, once the engine has let go */
    bool closed;
};

/* ---- Lifetime ---- */

static void release(void *argument)
{
    fy_graph_t *graph = argument;
    if (--graph->owners)
        return;
    for (fy_list_t *node; (node = fy_list_pop(&graph->blocks));)
        fy_pool_give(FY_OWNER(node, fy_block_t, node));
    for (fy_list_t *node; (node = fy_list_pop(&graph->spare_stops));)
        free(FY_OWNER(node, fy_stop_t, node));
    for (fy_list_t *node; (node = fy_list_pop(&graph->stops));) {
        fy_stop_t *stop = FY_OWNER(node, fy_stop_t, node);
        if (stop->slot->kind == FY_SLOT_MAILBOX)
            stop->slot->mailbox->closed = 0;
        stop->slot->issued += SLOT_VALUES;
        fy_slot_give(stop->slot);
        free(stop);
    }
    free(graph->openers);
    free(graph);
}

static fy_graph_t *find(const ferry_comm_t *comm, uint64_t capture)
{
    FY_EACH (node, &comm->engine->graphs) {
        fy_graph_t *graph = FY_OWNER(node, fy_graph_t, node);
        if (graph->comm == comm && graph->capture == capture)
            return graph;
    }
    return NULL;
}

ferry_status_t fy_graph_get(ferry_comm_t *comm, const fy_stream_t *on, fy_graph_t **graph)
{
    fy_engine_t *engine = comm->engine;
    if (fy_host_must_wait(engine, on->device))
        return fy_fail(FERRY_ERR_UNSUPPORTED,
                       "stream is being captured into a CUDA graph, but the host does all waiting "
                       "(FERRY_ROUTE=direct, FERRY_HOST_WAITS or CUDA_LAUNCH_BLOCKING)");
    fy_lock(engine);
    *graph = find(comm, on->capture);
    fy_unlock(engine);
    if (*graph)
        return FERRY_OK;

    fy_graph_t *made = calloc(1, sizeof *made);
    if (!made)
        return fy_fail_memory("a graph");
    *made = (fy_graph_t){.comm = comm, .capture = on->capture, .owners = 2};
    fy_list_t *lists[] = {&made->ops, &made->detached, &made->stops, &made->spare_stops,
                          &made->blocks};
    for (size_t i = 0; i < FY_COUNT(lists); i++)
        fy_list_init(lists[i]);
    ferry_status_t status = fy_capture_follow(on, release, made);
    if (status != FERRY_OK) {
        free(made);
        return status;
    }
    fy_lock(engine);
    fy_list_append(&engine->graphs, &made->node);
    *graph = find(comm, on->capture); /* another thread may have been first */
    fy_unlock(engine);
    return FERRY_OK;
}

static void close_graph(fy_graph_t *graph)
{
    graph->closed = true;
    FY_EACH (node, &graph->stops) {
        fy_stop_t *stop = FY_OWNER(node, fy_stop_t, node);
        if (stop->station)
            fy_station_close(stop->station);
    }
}

static void keep_block(fy_graph_t *graph, fy_block_t **held)
{
    fy_block_t *block = *held;
    *held = NULL;
    if (!block)
        return;
    if (--block->users) {
        if (graph->owners > 1)
            fy_pool_retain(block);
        return;
    }
    graph->comm->engine->staged -= block->bytes;
    fy_list_append(&graph->blocks, &block->node);
}

static void forget(fy_graph_t *graph)
{
    ferry_comm_t *comm = graph->comm;
    FY_EACH (node, &graph->stops) {
        fy_stop_t *stop = FY_OWNER(node, fy_stop_t, node);
        if (stop->copy)
            fy_watch_abandon(stop->copy);
        free(stop->gate);
        free(stop->station);
    }
    for (fy_list_t *node; (node = fy_list_pop(&graph->ops));) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, node);
        for (size_t i = 0; i < FY_COUNT(op->plan.blocks); i++)
            keep_block(graph, &op->plan.blocks[i]);
        fy_table_remove(&comm->contested, &op->precedence);
        fy_list_remove(&op->flush_node);
        fy_list_remove(&op->lender_node);
        fy_list_init(&op->seats);
        op->status = FERRY_ERR_CANCELED;
        op->owner = FY_OWNED_BY_NOBODY;
        op->holds = 0;
        fy_op_collect(op);
    }
    fy_list_remove(&graph->node);
    release(graph);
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
    FY_EACH (node, &comm->engine->graphs) {
        fy_graph_t *graph = FY_OWNER(node, fy_graph_t, node);
        if (graph->comm != comm)
            continue;
        close_graph(graph);
        if (and_forget)
            forget(graph);
    }
}

/* ---- Capture ---- */

/* Wildcards share one key, which every receive looks up. */
static void contest(fy_op_t *op)
{
    bool wild = op->peer == FERRY_ANY_PEER || op->tag == FERRY_ANY_TAG;
    uint64_t major = 2 * (uint64_t)(wild ? FERRY_ANY_PEER : op->peer) + op->plan.sends;
    fy_table_add(&op->comm->contested, &op->precedence, major,
                 (uint64_t)(wild ? FERRY_ANY_TAG : op->tag));
}

bool fy_graphs_defer(fy_op_t *op)
{
    const fy_table_t *contested = &op->comm->contested;
    if (!contested->count || op->ready || op->plan.claim)
        return false;
    bool clashes =
        op->peer == FERRY_ANY_PEER || op->tag == FERRY_ANY_TAG ||
        fy_table_find(contested, 2 * (uint64_t)op->peer + op->plan.sends, (uint64_t)op->tag) ||
        (!op->plan.sends &&
         fy_table_find(contested, 2 * (uint64_t)FERRY_ANY_PEER, (uint64_t)FERRY_ANY_TAG));
    if (!clashes)
        return false;
    contest(op);
    fy_list_append(&op->comm->deferred, &op->deferred_node);
    return true;
}

/* Flags can be seen out of order, and a post may have several, so this goes by the calls' order. */
void fy_graphs_resume(fy_op_t *ready)
{
    ferry_comm_t *comm = ready->comm;
    FY_EACH (node, &comm->deferred) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, deferred_node);
        if (op->order > ready->order || comm->status != FERRY_OK)
            return;
        if (op->stream != ready->stream)
            continue;
        fy_list_remove(node);
        fy_table_remove(&comm->contested, &op->precedence);
        fy_op_poke(op);
        fy_op_start(op);
    }
}

ferry_status_t fy_graph_reserve(fy_graph_t *graph, size_t count)
{
    fy_stop_t **openers =
        realloc(graph->openers, (graph->opener_count + count + 1) * sizeof(fy_stop_t *));
    if (!openers)
        return fy_fail_memory("a graph");
    graph->openers = openers;
    for (; graph->spare_count < count; graph->spare_count++) {
        fy_stop_t *stop = calloc(1, sizeof *stop);
        if (!stop)
            return fy_fail_memory("a graph");
        fy_list_append(&graph->spare_stops, &stop->node);
    }
    return FERRY_OK;
}

void fy_graph_add_op(fy_graph_t *graph, fy_op_t *op)
{
    op->graph = graph;
    if (op->peer >= 0) {
        fy_member_contact(op->comm, op->peer);
        op->link = op->comm->members[op->peer].link;
    }
    fy_list_remove(&op->node);
    fy_list_append(&graph->ops, &op->node);
    graph->op_count++;
    contest(op);
}

fy_list_t *fy_graph_detached(fy_graph_t *graph)
{
    return &graph->detached;
}

static fy_stop_t *add_stop(fy_graph_t *graph, const fy_watch_t *watch)
{
    fy_stop_t *stop = FY_OWNER(fy_list_pop(&graph->spare_stops), fy_stop_t, node);
    graph->spare_count--;
    *stop =
        (fy_stop_t){.graph = graph, .slot = watch->slot, .stream = watch->stream, .opens = true};
    for (size_t i = 0; i < graph->opener_count; i++)
        stop->opens &= graph->openers[i]->stream != stop->stream;
    if (stop->opens)
        graph->openers[graph->opener_count++] = stop;
    fy_list_append(&graph->stops, &stop->node);
    /* A closable park compares without wrapping. */
    if (stop->slot->issued > UINT32_MAX - SLOT_VALUES) {
        stop->slot->issued += SLOT_VALUES;
        fy_slot_reset(stop->slot);
    }
    return stop;
}

void fy_graph_add_gate(fy_graph_t *graph, fy_gate_t *gate)
{
    add_stop(graph, &gate->watch)->gate = gate;
    gate->base = gate->watch.slot->issued;
}

fy_itinerary_t fy_graph_add_station(fy_graph_t *graph, fy_station_t *station)
{
    bool first = true;
    FY_EACH (node, &graph->stops) {
        const fy_stop_t *earlier = FY_OWNER(node, fy_stop_t, node);
        if (earlier->station && earlier->stream == station->watch.stream) {
            first = false;
            break;
        }
    }
    add_stop(graph, &station->watch)->station = station;
    return fy_station_record(station, first);
}

/* ---- Replay ---- */

void fy_stop_passed(fy_stop_t *stop)
{
    stop->copy = NULL;
    stop->graph->unpassed--;
}

static bool has_begun(const fy_graph_t *graph)
{
    for (size_t i = 0; i < graph->opener_count; i++) {
        const fy_slot_t *slot = graph->openers[i]->slot;
        if (fy_flag_reached(&slot->mailbox->arrived, slot->issued + 1))
            return true;
    }
    return false;
}

/* Without its wait in the graph, nothing would keep the next replay off the same flags. */
static ferry_status_t check_waited(const fy_graph_t *graph)
{
    FY_EACH (node, &graph->ops) {
        const fy_op_t *model = FY_OWNER(node, fy_op_t, node);
        if (!model->stream_waited)
            return fy_report_refusal(&model->plan, FERRY_ERR_INVALID,
                                     "it was captured without a stream wait for it");
    }
    return FERRY_OK;
}

static void copy_op(fy_op_t *model)
{
    fy_op_t *op = fy_op_create(model->comm, &model->plan);
    fy_op_hold(op);
    model->replica = op;
    op->stream = model->stream;
    op->fused = model->fused;
    op->flushed_in = FY_TURN_PAST;
    for (size_t i = 0; i < FY_COUNT(op->plan.blocks); i++) {
        if (op->plan.blocks[i])
            op->plan.blocks[i]->users++;
    }
    fy_op_stream_waits(op);
    fy_op_detach(op);
}

static ferry_status_t replay(fy_graph_t *graph)
{
    ferry_status_t status = check_waited(graph);
    if (status == FERRY_OK)
        status = fy_op_reserve(graph->comm->engine, graph->op_count);
    if (status != FERRY_OK)
        return status;
    FY_EACH (node, &graph->ops)
        copy_op(FY_OWNER(node, fy_op_t, node));
    FY_EACH (node, &graph->ops)
        fy_op_start(FY_OWNER(node, fy_op_t, node)->replica);
    FY_EACH (node, &graph->stops) {
        fy_stop_t *stop = FY_OWNER(node, fy_stop_t, node);
        stop->copy =
            stop->gate ? fy_gate_replay(stop->gate, stop) : fy_station_replay(stop->station, stop);
        if (!stop->copy) {
            status = fy_fail_memory("a replay");
            break;
        }
        graph->unpassed++;
    }
    FY_EACH (node, &graph->ops)
        fy_op_drop(FY_OWNER(node, fy_op_t, node)->replica);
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
        fy_watches_poll(&engine->watches, 0);
        fy_progress_settle(engine);
        ferry_status_t status = graph->comm->status == FERRY_OK ? replay(graph) : FERRY_OK;
        if (status != FERRY_OK)
            fy_comm_fail(graph->comm, status, "a graph could not be replayed: %s",
                         ferry_last_error());
        began = true;
    }
    return began;
}
