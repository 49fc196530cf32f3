#include "launch.h"

#include <stdlib.h>
#include <string.h>

enum {
    LAST_DEFAULT_STREAM = 2 /* cudaStreamPerThread */
};

/* The calls on one communicator. They all run on the stream of the first. */
typedef struct {
    const char *name;
    ncclComm_t comm;
    ferry_comm_t *ferry; /* NULL if the communicator could not be entered */
    ferry_stream_t *streams;
    ferry_op_t *ops;
    ferry_collective_t *collectives;
    ferry_request_t *requests;
    size_t stream_count, op_count, collective_count, request_count;
    bool was_failed;
    ncclResult_t result; /* once it is set, nothing more is started */
    bool is_fatal;
} part_t;

/* Room for one part for each call, at worst. */
typedef struct {
    part_t *parts;
    ferry_stream_t *streams;
    ferry_op_t *ops;
    ferry_collective_t *collectives;
    ferry_request_t *requests;
} room_t;

/* ---- Sorting the calls ---- */

static void add_call(part_t *part, const nl_call_t *call)
{
    size_t i = 0;
    while (i < part->stream_count && part->streams[i].handle != call->stream.handle)
        i++;
    if (i == part->stream_count)
        part->streams[part->stream_count++] = call->stream;
    if (call->is_transfer)
        part->ops[part->op_count++] = call->op;
    else
        part->collectives[part->collective_count++] = call->collective;
}

static size_t sort_calls(nl_call_t *calls, size_t count, room_t room)
{
    size_t parts = 0;
    for (size_t first = 0, used = 0; used < count; first++) {
        if (!calls[first].comm)
            continue;
        part_t *part = &room.parts[parts++];
        *part = (part_t){.name = count == 1 ? calls->name : "ncclGroupEnd",
                         .comm = calls[first].comm,
                         .streams = room.streams + used,
                         .ops = room.ops + used,
                         .collectives = room.collectives + used,
                         .requests = room.requests + used};
        for (nl_call_t *call = calls + first; call < calls + count; call++) {
            if (call->comm != part->comm)
                continue;
            add_call(part, call);
            call->comm = NULL;
            used++;
        }
    }
    return parts;
}

/* ---- A part's beginning and end ---- */

static void note_failure(part_t *part, ferry_status_t status)
{
    nl_error_t error;
    part->result = nl_error_take(&error, status);
    part->is_fatal = nl_comm_has_failed(part->comm) ||
                     (status != FERRY_ERR_INVALID && status != FERRY_ERR_UNSUPPORTED);
    if (part->is_fatal)
        nl_comm_fail(part->comm, &error);
    else
        nl_refuse(part->result, part->name, "%s", error.why);
}

static void note(part_t *part, ferry_status_t status)
{
    if (status != FERRY_OK && part->result == ncclSuccess)
        note_failure(part, status);
}

/* A default stream is that of the communicator's GPU. `before` is the thread's own, once it has
 * been replaced. */
static void choose_device(part_t *part, ferry_device_t *before)
{
    ferry_device_t wanted = part->comm->device;
    bool has_default = false;
    for (size_t i = 0; wanted.kind == FERRY_DEVICE_CUDA && i < part->stream_count; i++)
        has_default |= (uintptr_t)part->streams[i].handle <= LAST_DEFAULT_STREAM;
    if (!has_default || !part->ferry)
        return;
    ferry_device_t current = ferry.device_current();
    if (current.kind == wanted.kind && current.index == wanted.index)
        return;
    if (!before->kind)
        *before = current;
    note(part, ferry.device_set_current(wanted));
}

static ferry_status_t follow(ferry_stream_t stream, ferry_stream_t other)
{
    return stream.kind == FERRY_STREAM_NONE ? ferry.stream_synchronize(other)
                                            : ferry.stream_wait(stream, other);
}

static void enter(part_t *part)
{
    if ((part->result = nl_comm_enter_ready(part->comm, part->name)) != ncclSuccess)
        return;
    part->ferry = part->comm->ferry;
    if (part->comm->revoked)
        part->result = nl_refuse(ncclInvalidUsage, part->name, "the communicator has been revoked");
    else if ((part->result = part->comm->failure))
        part->is_fatal = part->was_failed = true;
}

/* The call that meets a failure succeeds, as it would in NCCL, where the failure comes later. The
 * program then has work under way for its watchdog to find. */
static ncclResult_t leave(part_t *part)
{
    if (!part->ferry)
        return part->result;
    if (part->is_fatal)
        part->result = nl_comm_hold(part->comm, *part->streams) && !part->was_failed
                           ? ncclSuccess
                           : nl_comm_tell(part->comm);
    for (size_t i = 1; i < part->stream_count; i++)
        note(part, follow(part->streams[i], *part->streams));
    nl_comm_leave(part->comm);
    return part->result;
}

/* ---- Transfers ---- */

/* Whether the part's transfers were all short sends, which now need no wait. */
static bool buffer_sends(part_t *part)
{
    for (size_t i = 0; i < part->op_count; i++) {
        if (part->ops[i].kind != FERRY_OP_SEND || part->ops[i].bytes > NL_SHORT_SEND)
            return false;
    }
    ferry_status_t status = nl_backlogs_post(&part->comm->backlogs, part->ferry, part->ops,
                                             part->op_count, *part->streams, part->requests);
    if (status != FERRY_PENDING)
        note(part, status);
    return status != FERRY_PENDING;
}

static ferry_status_t enqueue_transfers(const part_t *part)
{
    const ferry_op_t *op = part->ops;
    if (part->op_count > 1)
        return ferry.enqueue_batch(part->ferry, op, part->op_count, *part->streams);
    if (op->kind == FERRY_OP_SEND)
        return ferry.enqueue_send(part->ferry, op->buffer, op->bytes, op->peer, 0, *part->streams);
    return ferry.enqueue_recv(part->ferry, op->buffer, op->bytes, op->peer, 0, *part->streams);
}

static void start_transfers(part_t *part, bool is_all)
{
    if (part->result || !part->op_count || buffer_sends(part))
        return;
    ferry_status_t status =
        is_all ? enqueue_transfers(part)
               : ferry.post(part->ferry, part->ops, part->op_count, *part->streams, part->requests);
    part->request_count = status == FERRY_OK && !is_all ? part->op_count : 0;
    note(part, status);
}

/* ---- Collectives ---- */

static ferry_status_t run_collective(ferry_comm_t *comm, const ferry_collective_t *it,
                                     ferry_stream_t stream)
{
    switch (it->kind) {
    case FERRY_COLLECTIVE_BROADCAST:
        return ferry.broadcast(comm, it->recv, it->count, it->root, stream);
    case FERRY_COLLECTIVE_GATHER:
        return ferry.gather(comm, it->send, it->recv, it->count, it->root, stream);
    case FERRY_COLLECTIVE_SCATTER:
        return ferry.scatter(comm, it->send, it->recv, it->count, it->root, stream);
    case FERRY_COLLECTIVE_ALL_GATHER:
        return ferry.all_gather(comm, it->send, it->recv, it->count, stream);
    case FERRY_COLLECTIVE_ALL_TO_ALL:
        return ferry.all_to_all(comm, it->send, it->recv, it->count, stream);
    case FERRY_COLLECTIVE_REDUCE:
        return ferry.reduce(comm, it->send, it->recv, it->count, it->type, it->reduction, it->root,
                            stream);
    case FERRY_COLLECTIVE_REDUCE_SCATTER:
        return ferry.reduce_scatter(comm, it->send, it->recv, it->count, it->type, it->reduction,
                                    stream);
    default:
        return ferry.all_reduce(comm, it->send, it->recv, it->count, it->type, it->reduction,
                                stream);
    }
}

static void copy_for_broadcasts(part_t *part)
{
    const ferry_collective_t *it = part->collectives;
    for (; !part->result && it < part->collectives + part->collective_count; it++) {
        if (it->kind != FERRY_COLLECTIVE_BROADCAST || it->root != part->comm->rank ||
            it->send == it->recv)
            continue;
        if (part->streams->kind == FERRY_STREAM_NONE)
            memmove(it->recv, it->send, it->count);
        else
            note(part, ferry.copy(it->recv, it->send, it->count, *part->streams));
    }
}

/* Posted ones of different communicators run side by side, whatever their order on other ranks. */
static void start_collectives(part_t *part, bool has_all)
{
    for (size_t i = 0; has_all && !part->result && i < part->collective_count; i++)
        note(part, run_collective(part->ferry, &part->collectives[i], *part->streams));
    if (has_all || part->result || !part->collective_count)
        return;
    note(part, ferry.post_collectives(part->ferry, part->collectives, part->collective_count,
                                      *part->streams, &part->requests[part->request_count]));
    part->request_count += !part->result;
}

static bool has_neighbour(const part_t *part, const part_t *parts, size_t count)
{
    for (const part_t *other = parts; other < parts + count; other++) {
        if (other != part && other->ferry && other->collective_count &&
            other->comm->key == part->comm->key &&
            other->comm->device.index == part->comm->device.index)
            return true;
    }
    return false;
}

/* Ranks on one device may share its queue, where the steps of one would stand behind a wait of the
 * other. So the thread waits for their collectives, unless Ferry refuses because of a capture. */
static void await_neighbours(part_t *part, const part_t *parts, size_t count)
{
    if (part->result || !part->collective_count || !has_neighbour(part, parts, count))
        return;
    const ferry_request_t *batch = &part->requests[part->request_count - 1];
    ferry_status_t status = ferry.wait_all(part->ferry, batch, 1, FERRY_FOREVER, NULL);
    if (status == FERRY_ERR_INVALID && !nl_comm_has_failed(part->comm))
        return;
    part->request_count--;
    note(part, status);
}

static void await_requests(part_t *part)
{
    if (!part->request_count)
        return;
    note(part,
         ferry.enqueue_wait(part->ferry, part->requests, part->request_count, *part->streams));
    for (size_t i = 0; i < part->request_count; i++)
        ferry.detach(part->ferry, part->requests[i]);
}

/* ---- The whole ---- */

static inline void begin(part_t *part, bool is_alone, ferry_device_t *before)
{
    enter(part);
    choose_device(part, before);
    for (size_t i = 1; !part->result && i < part->stream_count; i++)
        note(part, follow(*part->streams, part->streams[i]));
    copy_for_broadcasts(part);
    start_transfers(part, is_alone && !part->collective_count);
}

static ncclResult_t restore_device(ferry_device_t before, ncclResult_t result)
{
    if (before.kind == FERRY_DEVICE_CUDA)
        ferry.device_set_current(before);
    return result;
}

/* The usual case: all calls are on one communicator. */
static ncclResult_t run_alone(part_t *part)
{
    ferry_device_t before = {0};
    begin(part, true, &before);
    start_collectives(part, true);
    await_requests(part);
    return restore_device(before, leave(part));
}

static ncclResult_t run_parts(part_t *parts, size_t count)
{
    if (count == 1)
        return run_alone(parts);
    part_t *const end = parts + count;
    ferry_device_t before = {0};
    ncclResult_t result = ncclSuccess;
    size_t with_collectives = 0;
    for (part_t *part = parts; part < end; part++) {
        begin(part, false, &before);
        with_collectives += part->collective_count > 0;
    }
    for (part_t *part = parts; with_collectives && part < end; part++) {
        choose_device(part, &before);
        start_collectives(part, with_collectives == 1);
    }
    for (part_t *part = parts; with_collectives > 1 && part < end; part++)
        await_neighbours(part, parts, count);
    for (part_t *part = parts; part < end; part++) {
        choose_device(part, &before);
        await_requests(part);
        ncclResult_t its = leave(part);
        result = result ? result : its;
    }
    return restore_device(before, result);
}

ncclResult_t nl_launch_one(nl_call_t *call)
{
    ferry_request_t request;
    part_t part = {.name = call->name,
                   .comm = call->comm,
                   .streams = &call->stream,
                   .stream_count = 1,
                   .ops = &call->op,
                   .op_count = call->is_transfer,
                   .collectives = &call->collective,
                   .collective_count = !call->is_transfer,
                   .requests = &request};
    return run_alone(&part);
}

static ncclResult_t launch_many(nl_call_t *calls, size_t count)
{
    room_t room = {
        malloc(count * sizeof *room.parts),    malloc(count * sizeof *room.streams),
        malloc(count * sizeof *room.ops),      malloc(count * sizeof *room.collectives),
        malloc(count * sizeof *room.requests),
    };
    ncclResult_t result =
        room.parts && room.streams && room.ops && room.collectives && room.requests
            ? run_parts(room.parts, sort_calls(calls, count, room))
            : nl_refuse(ncclSystemError, "ncclGroupEnd", "out of memory");
    free(room.parts);
    free(room.streams);
    free(room.ops);
    free(room.collectives);
    free(room.requests);
    return result;
}

ncclResult_t nl_launch(nl_call_t *calls, size_t count)
{
    if (count > NL_FEW_CALLS)
        return launch_many(calls, count);
    part_t parts[NL_FEW_CALLS];
    ferry_stream_t streams[NL_FEW_CALLS];
    ferry_op_t ops[NL_FEW_CALLS];
    ferry_collective_t collectives[NL_FEW_CALLS];
    ferry_request_t requests[NL_FEW_CALLS];
    room_t room = {parts, streams, ops, collectives, requests};
    return run_parts(parts, sort_calls(calls, count, room));
}
