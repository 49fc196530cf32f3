/* Makes a stream wait for operations that were posted earlier. */
#include "comm/comm.h"
#include "comm/graph.h"
#include "comm/report.h"
#include "comm/wait.h"

#include <stdlib.h>

/* The operations are held. They are seated in this order, so that copies share launches and no
 * station waits for a copy that the peer's station waits for in turn. */
typedef enum {
    RECEIVES,       /* that need one kernel */
    LARGE_RECEIVES, /* that need several */
    SENDS,          /* that may need one; the last such station seats the rest too */
    THE_REST
} group_t;

enum {
    STATIONS_AT_ONCE = 4
};

typedef struct {
    ferry_comm_t *comm;
    fy_stream_t on;
    fy_graph_t *graph; /* if the stream is being captured */
    fy_op_t **ops;
    size_t count, room;
    size_t seated; /* the operations before this index */
    uint64_t turn;
    size_t opened; /* stations that the stream has yet to be given */
    struct {
        fy_station_t *station;
        fy_itinerary_t itinerary;
    } waits[STATIONS_AT_ONCE];
} waiting_t;

static group_t group_of(const fy_op_t *op, unsigned steps)
{
    if (!steps)
        return THE_REST;
    if (op->plan.sends)
        return SENDS;
    return steps == 1 ? RECEIVES : LARGE_RECEIVES;
}

static void move_past(waiting_t *waiting, size_t i)
{
    fy_op_t *op = waiting->ops[i];
    waiting->ops[i] = waiting->ops[waiting->seated];
    waiting->ops[waiting->seated++] = op;
}

/* Returns false if the station had no room for all of the group. */
static bool seat_group(waiting_t *waiting, fy_station_t *station, group_t group, size_t room)
{
    for (size_t i = waiting->seated; i < waiting->count; i++) {
        fy_op_t *op = waiting->ops[i];
        unsigned steps = fy_station_steps_for(op, waiting->on.device);
        if (op->status != FERRY_PENDING) {
            move_past(waiting, i);
        } else if (group_of(op, steps) == group) {
            if (room-- == 0)
                return false;
            fy_station_add(station, op, steps);
            move_past(waiting, i);
        }
    }
    return true;
}

static void fill(waiting_t *waiting, fy_station_t *station)
{
    seat_group(waiting, station, RECEIVES, FY_MAILBOX_DESCS);
    if (!station->count)
        seat_group(waiting, station, LARGE_RECEIVES, 1);
    if (!station->count && seat_group(waiting, station, SENDS, FY_MAILBOX_DESCS))
        seat_group(waiting, station, THE_REST, SIZE_MAX);
}

static ferry_status_t make_station(waiting_t *waiting, fy_station_t **station)
{
    fy_engine_t *engine = waiting->comm->engine;
    size_t capacity = waiting->count - waiting->seated;
    ferry_status_t status = FERRY_OK;
    *station = fy_station_try(engine, &waiting->on, capacity);
    if (!*station) {
        fy_unlock(engine);
        status = fy_station_create(engine, &waiting->on, capacity, station);
        fy_lock(engine);
    }
    if (status != FERRY_OK || !waiting->graph)
        return status;
    status = fy_graph_reserve(waiting->graph, 1);
    if (status != FERRY_OK)
        fy_station_retire(*station);
    return status;
}

static void add_station(waiting_t *waiting)
{
    fy_station_t *station = NULL;
    ferry_status_t status = make_station(waiting, &station);
    if (status != FERRY_OK) {
        fy_comm_fail(waiting->comm, status, "a stream wait could not be enqueued: %s",
                     ferry_last_error());
        return;
    }
    fill(waiting, station);
    if (!station->count) {
        fy_station_retire(station);
        return;
    }
    waiting->waits[waiting->opened].station = station;
    waiting->waits[waiting->opened++].itinerary =
        waiting->graph ? fy_graph_add_station(waiting->graph, station) : fy_station_open(station);
}

/* Unlocks the engine, and gives the stream the stations that have been opened. */
static ferry_status_t unlock_and_enqueue(waiting_t *waiting, ferry_status_t status)
{
    fy_engine_t *engine = waiting->comm->engine;
    fy_progress_hand_over(engine);
    engine->enqueuing++;
    fy_unlock(engine);
    for (size_t i = 0; i < waiting->opened; i++) {
        ferry_status_t enqueued = fy_station_enqueue(waiting->waits[i].station,
                                                     &waiting->waits[i].itinerary, waiting->comm);
        status = status == FERRY_OK ? enqueued : status;
    }
    waiting->opened = 0;
    engine->enqueuing--;
    return status;
}

static void enqueue_now(waiting_t *waiting)
{
    fy_progress_settle(waiting->comm->engine);
    unlock_and_enqueue(waiting, FERRY_OK); /* a failure is the communicator's */
    fy_lock(waiting->comm->engine);
}

static bool all_have_ended(void *argument)
{
    waiting_t *waiting = argument;
    while (waiting->seated < waiting->count &&
           waiting->ops[waiting->seated]->status != FERRY_PENDING)
        waiting->seated++;
    return waiting->seated == waiting->count;
}

static ferry_status_t wait_on_host(waiting_t *waiting)
{
    for (size_t i = 0; i < waiting->count; i++)
        fy_op_host_waits(waiting->ops[i], true);
    fy_progress_until(waiting->comm->engine, all_have_ended, waiting, FY_NEVER);
    if (waiting->comm->closing)
        return fy_fail(FERRY_ERR_ABORTED, "the communicator was destroyed");
    for (size_t i = 0; i < waiting->count; i++) {
        const fy_op_t *op = waiting->ops[i];
        if (op->status != FERRY_OK && op->status != FERRY_ERR_CANCELED)
            return fy_report_error(op);
    }
    return FERRY_OK;
}

/* The last stations are left for `finish`, so that the usual call takes the lock only once. */
static void wait_on_stream(waiting_t *waiting)
{
    bool lends = false;
    while (waiting->comm->status == FERRY_OK && !all_have_ended(waiting)) {
        if (waiting->opened == STATIONS_AT_ONCE)
            enqueue_now(waiting);
        add_station(waiting);
    }
    for (size_t i = 0; i < waiting->count; i++)
        lends |= fy_plan_can_lend(&waiting->ops[i]->plan);
    if (!lends)
        return;
    enqueue_now(waiting);
    for (size_t i = 0; i < waiting->count; i++)
        fy_plan_lend(waiting->ops[i], &waiting->on);
}

/* A default stream needs a context, which a new thread takes from the GPU that is in use. */
static ferry_status_t find_stream(waiting_t *waiting, ferry_stream_t stream)
{
    if (!waiting->comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    fy_engine_t *engine = waiting->comm->engine;
    fy_port_t *port;
    ferry_status_t status = fy_stream_resolve(stream, fy_ports_only_gpu(engine), &waiting->on);
    if (status == FERRY_OK && waiting->on.device)
        status = fy_port_get(engine, waiting->on.device, &port);
    if (status == FERRY_OK && waiting->on.capture)
        status = fy_graph_get(waiting->comm, &waiting->on, &waiting->graph);
    return status;
}

static ferry_status_t check_captures(const waiting_t *waiting)
{
    for (size_t i = 0; i < waiting->count; i++) {
        const fy_op_t *op = waiting->ops[i];
        if (op->graph != waiting->graph && op->peer != FERRY_NO_PEER)
            return fy_fail(FERRY_ERR_INVALID, "a request and its stream wait must be captured into "
                                              "the same CUDA graph, or neither be captured");
    }
    return FERRY_OK;
}

static ferry_status_t wait_for_ops(waiting_t *waiting)
{
    ferry_comm_t *comm = waiting->comm;
    ferry_status_t status = check_captures(waiting);
    if (status == FERRY_OK)
        status = fy_comm_check(comm);
    if (status != FERRY_OK)
        return status;
    for (size_t i = 0; waiting->on.device && i < waiting->count; i++)
        fy_op_stream_waits(waiting->ops[i]);
    fy_progress_settle(comm->engine);
    if (fy_host_must_wait(comm->engine, waiting->on.device))
        status = wait_on_host(waiting);
    else
        wait_on_stream(waiting);
    fy_progress_settle(comm->engine);
    return comm->status != FERRY_OK ? fy_comm_check(comm) : status;
}

static ferry_status_t add(waiting_t *waiting, fy_op_t *op)
{
    if (waiting->count == waiting->room) {
        size_t room = FY_MAX(2 * waiting->room, FY_MAILBOX_DESCS);
        fy_op_t **ops = realloc(waiting->ops, room * sizeof(fy_op_t *));
        if (!ops)
            return fy_fail_memory("a stream wait");
        waiting->ops = ops;
        waiting->room = room;
    }
    fy_op_hold(op);
    waiting->ops[waiting->count++] = op;
    return FERRY_OK;
}

static void let_go(waiting_t *waiting)
{
    for (; waiting->count > 0; waiting->count--)
        fy_op_drop(waiting->ops[waiting->count - 1]);
    free(waiting->ops);
}

static ferry_status_t finish(waiting_t *waiting, ferry_status_t status)
{
    let_go(waiting);
    status = unlock_and_enqueue(waiting, status);
    fy_turn_end(&waiting->comm->engine->turns, waiting->turn);
    waiting->comm->callers--;
    fy_trace_pop();
    return status;
}

ferry_status_t ferry_enqueue_wait(ferry_comm_t *comm, const ferry_request_t *requests, size_t count,
                                  ferry_stream_t stream)
{
    waiting_t waiting = {.comm = comm};
    ferry_status_t status = find_stream(&waiting, stream);
    if (status != FERRY_OK)
        return status;
    fy_call_enter(comm, __func__);
    status = fy_requests_check(comm, requests, count);
    for (size_t i = 0; status == FERRY_OK && i < count; i++) {
        fy_op_t *op = fy_request_op(comm, requests[i]);
        if (op)
            status = add(&waiting, op);
    }
    return finish(&waiting, status == FERRY_OK ? wait_for_ops(&waiting) : status);
}

/* Another thread may be in the middle of a call on this stream. Its post is not on the stream
 * until its turn is over, and neither is its wait. */
static bool awaits_flush(waiting_t *waiting, const fy_op_t *op)
{
    fy_turns_t *turns = &waiting->comm->engine->turns;
    return op->stream == fy_stream_key(&waiting->on) && fy_turn_is_over(turns, op->posted_in) &&
           (!op->flushed_in || !fy_turn_is_over(turns, op->flushed_in));
}

/* Adds the operations that this stream has yet to wait for. `link` is the offset of the node by
 * which they are on the list. */
static ferry_status_t gather(waiting_t *waiting, fy_list_t *list, size_t link)
{
    ferry_status_t status = FERRY_OK;
    for (fy_list_t *node = list->next; node != list && status == FERRY_OK; node = node->next) {
        fy_op_t *op = (fy_op_t *)(void *)((char *)node - link);
        if (awaits_flush(waiting, op))
            status = add(waiting, op);
    }
    return status;
}

/* Unless another call is still enqueuing, the stream has the wait of all that was flushed. Going
 * through those again would slow a host down the further it runs ahead. */
static ferry_status_t gather_all(waiting_t *waiting)
{
    ferry_comm_t *comm = waiting->comm;
    if (waiting->graph)
        return gather(waiting, fy_graph_detached(waiting->graph), offsetof(fy_op_t, flush_node));
    ferry_status_t status = gather(waiting, &comm->unreported, offsetof(fy_op_t, flush_node));
    if (status != FERRY_OK)
        return status;
    return comm->engine->enqueuing
               ? gather(waiting, &comm->detached, offsetof(fy_op_t, flush_node))
               : gather(waiting, &comm->unflushed, offsetof(fy_op_t, unflushed_node));
}

ferry_status_t ferry_enqueue_flush(ferry_comm_t *comm, ferry_stream_t stream)
{
    waiting_t waiting = {.comm = comm};
    ferry_status_t status = find_stream(&waiting, stream);
    if (status != FERRY_OK)
        return status;
    fy_call_enter(comm, __func__);
    status = gather_all(&waiting);
    if (status != FERRY_OK)
        return finish(&waiting, status);
    waiting.turn = fy_turn_begin(&comm->engine->turns);
    status = wait_for_ops(&waiting);
    for (size_t i = 0; status == FERRY_OK && i < waiting.count; i++) {
        waiting.ops[i]->flushed_in = waiting.turn;
        fy_list_remove(&waiting.ops[i]->unflushed_node);
    }
    return finish(&waiting, status);
}
