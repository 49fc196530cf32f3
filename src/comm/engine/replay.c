#include "comm/engine/replay.h"

#include "comm/memory/staging.h"
#include "comm/request/op_pool.h"
#include "comm/request/op_state.h"
#include "comm/request/report.h"
#include "comm/request/start.h"
#include "comm/route/routes.h"
#include "comm/stream/grant.h"
#include "device/flag.h"

enum {
    NODES_AT_ONCE = 8
};

static fy_op_t *template_at(fy_list_t *node)
{
    return FY_OWNER(node, fy_op_t, node);
}

static bool has_begun(const fy_graph_t *graph)
{
    for (size_t i = 0; i < graph->stream_count; i++) {
        const fy_slot_t *slot = graph->streams[i].opener;
        if (fy_flag_reached(&slot->mailbox->arrived, slot->issued + 1))
            return true;
    }
    return false;
}

static ferry_status_t begin(fy_graph_t *graph)
{
    /* Without its wait in the graph, nothing would keep the next replay off the same flags. */
    FY_EACH (node, &graph->capture.ops) {
        if (!(template_at(node)->waits & FY_STREAM_WAITS))
            return fy_report_refusal(&template_at(node)->plan, FERRY_ERR_INVALID,
                                     "it was captured without a stream wait for it");
    }
    for (const fy_node_t *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->last && !node->wait->params.rewinds)
            fy_flag_write(&node->slot->mailbox->go, node->slot->issued);
    }
    graph->posted.next = graph->capture.ops.next;
    graph->posted.ops = graph->posted.nodes = 0;
    graph->unpassed++;
    fy_engine_of(graph->comm)->replays_posting++;
    return FERRY_OK;
}

static void open_throttle(const fy_node_t *throttle)
{
    if (!throttle->replay.instance)
        return;
    fy_wait_t *wait = FY_OWNER(throttle->replay.instance, fy_wait_t, watch);
    wait->held = false;
    fy_wait_schedule(wait);
}

void fy_replay_stop(fy_graph_t *graph)
{
    if (!graph->posted.next)
        return;
    for (size_t i = 0; i < graph->posted.nodes; i++) {
        if (graph->nodes[i].last >= graph->posted.nodes)
            open_throttle(&graph->nodes[i]);
    }
    for (fy_list_t *node = graph->capture.ops.next; node != graph->posted.next; node = node->next)
        fy_op_unref(template_at(node)->graph.instance);
    graph->posted.next = NULL;
    graph->unpassed--;
    fy_engine_of(graph->comm)->replays_posting--;
}

static void post_op(fy_op_t *template)
{
    fy_op_t *op = fy_op_create(template->comm, &template->plan);
    fy_op_ref(op);
    template->graph.instance = op;
    op->stream.key = template->stream.key;
    op->stream.waited_in = FY_EPOCH_PAST;
    fy_buffer_retain(&op->plan.buffer);
    fy_route_replay(op);
    fy_op_add_wait(op, template->waits);
    fy_op_detach(op);
    fy_op_start(op);
}

static ferry_status_t post_node(fy_graph_t *graph, fy_node_t *node)
{
    ferry_status_t status = fy_op_reserve(graph->comm->requests, node->ops - graph->posted.ops);
    if (status != FERRY_OK)
        return status;
    for (; graph->posted.ops < node->ops; graph->posted.ops++) {
        post_op(template_at(graph->posted.next));
        graph->posted.next = graph->posted.next->next;
    }
    node->replay.instance = node->ready ? fy_ready_replay(node->ready, &node->replay)
                                        : fy_wait_replay(node->wait, &node->replay);
    if (!node->replay.instance)
        return fy_fail_memory("a replay");
    graph->unpassed++;
    if (node->throttle != FY_NO_THROTTLE &&
        graph->nodes[node->throttle].last <= graph->posted.nodes)
        open_throttle(&graph->nodes[node->throttle]);
    graph->posted.nodes++;
    return FERRY_OK;
}

static void fail(fy_graph_t *graph, ferry_status_t status)
{
    fy_comm_fail(graph->comm, status, "a graph could not be replayed: %s", ferry_last_error());
}

/* A failure of the communicator closes the graph, which stops the replay. */
static void post_nodes(fy_graph_t *graph, size_t most)
{
    for (; graph->comm->status == FERRY_OK && graph->posted.nodes < graph->node_count; most--) {
        if (!most)
            return;
        ferry_status_t status = post_node(graph, &graph->nodes[graph->posted.nodes]);
        if (status != FERRY_OK)
            fail(graph, status);
    }
    if (graph->comm->status == FERRY_OK)
        fy_replay_stop(graph);
}

bool fy_replays_poll(fy_engine_t *engine)
{
    bool any = false;
    FY_EACH (node, &engine->graphs) {
        fy_graph_t *graph = FY_OWNER(node, fy_graph_t, node);
        if (graph->comm->status != FERRY_OK) /* if it is not closed, its replay is held */
            continue;
        if (!graph->unpassed && !graph->closed && has_begun(graph)) {
            /* What was on the stream before the graph has set its flags by now, and goes first. */
            fy_watches_poll(&engine->core.watches, 0);
            fy_core_drain(&engine->core);
            ferry_status_t status = graph->comm->status == FERRY_OK ? begin(graph) : FERRY_OK;
            if (status != FERRY_OK)
                fail(graph, status);
            any = true;
        }
        if (!graph->posted.next)
            continue;
        post_nodes(graph, graph->paced && !graph->comm->closing ? NODES_AT_ONCE : SIZE_MAX);
        any = true;
    }
    return any;
}

void fy_replays_catch_up(fy_engine_t *engine)
{
    FY_EACH (node, &engine->graphs) {
        fy_graph_t *graph = FY_OWNER(node, fy_graph_t, node);
        if (graph->posted.next)
            post_nodes(graph, SIZE_MAX);
    }
}
