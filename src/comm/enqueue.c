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

typedef struct {
    ferry_comm_t *comm;
    fy_stream_t on;
    fy_graph_t *graph; /* if the stream is being captured */
    fy_op_t **ops;
    size_t count;
    size_t seated; /* the operations before this index */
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
    seat_group(waiting, station, RECEIVES, FY_DESK_JOBS);
    if (!station->count)
        seat_group(waiting, station, LARGE_RECEIVES, 1);
    if (!station->count && seat_group(waiting, station, SENDS, FY_DESK_JOBS))
        seat_group(waiting, station, THE_REST, SIZE_MAX);
}

/* Entered and left with the engine locked. */
static ferry_status_t add_station(waiting_t *waiting)
{
    ferry_comm_t *comm = waiting->comm;
    fy_engine_t *engine = comm->engine;
    fy_station_t *station = NULL;
    fy_unlock(engine);
    ferry_status_t status =
        fy_station_create(engine, &waiting->on, waiting->count - waiting->seated, &station);
    fy_lock(engine);
    if (status == FERRY_OK && waiting->graph &&
        (status = fy_graph_reserve(waiting->graph, 1)) != FERRY_OK)
        fy_station_discard(station);
    if (status != FERRY_OK) {
        fy_comm_fail(comm, status, "a stream wait could not be enqueued: %s", ferry_last_error());
        return status;
    }
    fill(waiting, station);
    if (!station->count) {
        fy_station_discard(station);
        return FERRY_OK;
    }
    fy_itinerary_t itinerary =
        waiting->graph ? fy_graph_add_station(waiting->graph, station) : fy_station_open(station);
    fy_progress_settle(engine);
    fy_progress_hand_over(engine);
    engine->enqueuing++;
    fy_unlock(engine);
    status = fy_station_enqueue(station, &itinerary, comm);
    engine->enqueuing--;
    fy_lock(engine);
    return status;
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
    for (size_t i = 0; i < waiting->count; i++) {
        const fy_op_t *op = waiting->ops[i];
        if (op->status != FERRY_OK && op->status != FERRY_ERR_CANCELED)
            return fy_report_error(op);
    }
    return FERRY_OK;
}

static ferry_status_t wait_on_stream(waiting_t *waiting)
{
    ferry_status_t status = FERRY_OK;
    while (status == FERRY_OK && !all_have_ended(waiting))
        status = add_station(waiting);
    for (size_t i = 0; status == FERRY_OK && i < waiting->count; i++)
        fy_plan_lend(waiting->ops[i], &waiting->on);
    return status;
}

static ferry_status_t find_stream(waiting_t *waiting, ferry_stream_t stream, fy_device_t *hint)
{
    fy_engine_t *engine = waiting->comm->engine;
    fy_port_t *port;
    for (size_t i = 0; !hint && i < waiting->count; i++)
        hint = waiting->ops[i]->plan.memory.device;
    fy_unlock(engine);
    ferry_status_t status = fy_stream_resolve(stream, hint, &waiting->on);
    if (status == FERRY_OK && waiting->on.device)
        status = fy_port_get(engine, waiting->on.device, &port);
    if (status == FERRY_OK && waiting->on.capture)
        status = fy_graph_get(waiting->comm, &waiting->on, &waiting->graph);
    fy_lock(engine);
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
    status = fy_host_must_wait(comm->engine, waiting->on.device) ? wait_on_host(waiting)
                                                                 : wait_on_stream(waiting);
    fy_progress_settle(comm->engine);
    return comm->status != FERRY_OK ? fy_comm_check(comm) : status;
}

static ferry_status_t begin(waiting_t *waiting, size_t capacity)
{
    waiting->ops = malloc(FY_MAX(capacity, 1) * sizeof(fy_op_t *));
    return waiting->ops ? FERRY_OK : fy_fail_memory("a stream wait");
}

static void add(waiting_t *waiting, fy_op_t *op)
{
    fy_op_hold(op);
    waiting->ops[waiting->count++] = op;
}

static ferry_status_t finish(waiting_t *waiting, ferry_status_t status)
{
    for (size_t i = 0; i < waiting->count; i++)
        fy_op_drop(waiting->ops[i]);
    free(waiting->ops);
    return fy_call_leave(waiting->comm, status);
}

ferry_status_t ferry_enqueue_wait(ferry_comm_t *comm, const ferry_request_t *requests, size_t count,
                                  ferry_stream_t stream)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    waiting_t waiting = {.comm = comm};
    fy_call_enter(comm, __func__);
    ferry_status_t status = fy_requests_check(comm, requests, count);
    if (status == FERRY_OK)
        status = begin(&waiting, count);
    if (status != FERRY_OK)
        return finish(&waiting, status);
    for (size_t i = 0; i < count; i++) {
        fy_op_t *op = fy_request_op(comm, requests[i]);
        if (op)
            add(&waiting, op);
    }
    status = find_stream(&waiting, stream, NULL);
    return finish(&waiting, status == FERRY_OK ? wait_for_ops(&waiting) : status);
}

/* Counts, or adds if there is room, the operations that this stream has yet to wait for. */
static size_t gather(waiting_t *waiting, fy_list_t *list, ferry_stream_t stream)
{
    size_t found = 0;
    FY_EACH (node, list) {
        fy_op_t *op = FY_OWNER(node, fy_op_t, flush_node);
        if (op->stream.kind != stream.kind || op->stream.handle != stream.handle || op->flushed)
            continue;
        found++;
        if (waiting->ops)
            add(waiting, op);
    }
    return found;
}

static size_t gather_all(waiting_t *waiting, ferry_stream_t stream)
{
    if (waiting->graph)
        return gather(waiting, fy_graph_detached(waiting->graph), stream);
    size_t failed = gather(waiting, &waiting->comm->unreported, stream);
    return failed + gather(waiting, &waiting->comm->detached, stream);
}

/* The per-thread default streams share a handle, so a flush of one says nothing of the others. */
static bool names_one_stream(ferry_stream_t stream)
{
    return stream.kind == FERRY_STREAM_CPU ||
           (stream.kind == FERRY_STREAM_CUDA && (uintptr_t)stream.handle != 2);
}

ferry_status_t ferry_enqueue_flush(ferry_comm_t *comm, ferry_stream_t stream)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    waiting_t waiting = {.comm = comm};
    fy_call_enter(comm, __func__);
    const fy_port_t *port = comm->engine->helper.ports;
    ferry_status_t status = find_stream(&waiting, stream, port ? port->device : NULL);
    if (status == FERRY_OK)
        status = begin(&waiting, gather_all(&waiting, stream));
    if (status != FERRY_OK)
        return finish(&waiting, status);
    gather_all(&waiting, stream);
    status = wait_for_ops(&waiting);
    for (size_t i = 0; status == FERRY_OK && i < waiting.count; i++)
        waiting.ops[i]->flushed = names_one_stream(stream);
    return finish(&waiting, status);
}
