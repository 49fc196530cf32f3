#include "comm/request/comm.h"

#include "comm/transport/channel.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Thread_local bool fy_in_job;

void fy_requests_init(fy_requests_t *requests, fy_transport_t *transport, fy_buffers_t *buffers)
{
    requests->core = transport->core;
    requests->transport = transport;
    requests->buffers = buffers;
    fy_list_init(&requests->pool.free);
    for (int delay = 0; delay < FY_DELAYS; delay++)
        fy_list_init(&requests->sleeping[delay]);
    fy_list_init(&requests->deadlines);
    fy_list_init(&requests->withdrawn_puts);
    fy_list_init(&requests->held_verdicts);
    fy_list_init(&requests->comms);
    fy_table_init(&requests->messages);
}

/* Numbers are not reused, so a frame for a communicator that is gone finds no other. */
static uint32_t next_context(fy_requests_t *requests)
{
    for (int tries = 0; tries <= FY_CONTEXTS; tries++) {
        uint32_t context = ++requests->last_context;
        if (context && !requests->contexts[context % FY_CONTEXTS])
            return context;
    }
    return 0;
}

ferry_status_t fy_comm_add(fy_requests_t *requests, int capacity, ferry_comm_t **comm)
{
    fy_core_t *core = requests->core;
    uint32_t context = next_context(requests);
    if (!context)
        return fy_fail(FERRY_ERR_NOMEM,
                       "at most %d communicators can descend from one at a time; destroy some",
                       FY_CONTEXTS);
    ferry_comm_t *made = calloc(1, sizeof *made);
    if (!made)
        return fy_fail_memory("a communicator");
    made->core = core;
    made->requests = requests;
    made->context = context;
    made->fork_depth = fy_fork_depth;
    made->culprit = -1;
    made->ended_fd = -1;
    made->holds_streams = core->settings.hold_streams;
    fy_list_t *lists[] = {&made->ops,      &made->arrivals[0], &made->arrivals[1],
                          &made->detached, &made->unreported,  &made->lenders,
                          &made->deferred, &made->ended,       &made->held_waits};
    for (size_t i = 0; i < FY_COUNT(lists); i++)
        fy_list_init(lists[i]);
    fy_guard_init(&made->guard);
    fy_table_init(&made->posted);
    fy_table_init(&made->contested);
    fy_table_init(&made->unexpected);
    fy_table_init(&made->unflushed);
    made->members = calloc((size_t)capacity, sizeof *made->members);
    made->rank_of = malloc(fy_link_places(core) * sizeof *made->rank_of);
    made->hosts.firsts = calloc((size_t)capacity + 1, sizeof *made->hosts.firsts);
    if (!made->members || !made->rank_of || !made->hosts.firsts) {
        fy_comm_free(made);
        return fy_fail_memory("a communicator");
    }
    for (size_t place = 0; place < fy_link_places(core); place++)
        made->rank_of[place] = -1;

    requests->contexts[context % FY_CONTEXTS] = made;
    fy_list_append(&requests->comms, &made->node);
    fy_control_publish(requests->transport->control, context, true);
    *comm = made;
    return FERRY_OK;
}

void fy_comm_add_member(ferry_comm_t *comm, fy_link_t *link, uint32_t context)
{
    int rank = comm->size++;
    comm->members[rank] = (fy_member_t){.link = link, .context = context, .culprit = rank};
    for (size_t i = 0; i < FY_COUNT(comm->arrivals); i++)
        fy_list_init(&comm->members[rank].arrivals[i]);
    comm->rank_of[link->rank] = rank;
    link->holds++;
    comm->hosts.count += !rank || strcmp(link->host, comm->members[rank - 1].link->host) != 0;
    comm->hosts.firsts[comm->hosts.count] = comm->size;
    comm->hosts.with_gpus += link->has_gpus;
    if (fy_link_is_self(link)) {
        comm->rank = rank;
        comm->hosts.own = comm->hosts.count - 1;
        comm->local_rank = comm->local_size;
    }
    comm->local_size += link->locality.same_host;
    for (int kind = 0; kind < FY_MEMORY_KINDS; kind++)
        comm->routes[kind] |= 1U << link->routes[kind];
    if (link->closed) {
        comm->members[rank].status = link->status;
        comm->members[rank].why = fy_link_why(link);
        comm->lost += !fy_link_is_self(link);
    }
}

void fy_comm_free(ferry_comm_t *comm)
{
    fy_control_publish(comm->requests->transport->control, comm->context, false);
    comm->requests->contexts[comm->context % FY_CONTEXTS] = NULL;
    fy_list_remove(&comm->node);
    fy_list_remove(&comm->failed_node);
    if (comm->ended_fd >= 0)
        close(comm->ended_fd);
    fy_guard_free(&comm->guard);
    fy_table_free(&comm->posted);
    fy_table_free(&comm->contested);
    fy_table_free(&comm->unexpected);
    fy_table_free(&comm->unflushed);
    for (int peer = 0; peer < comm->size; peer++) {
        free(comm->members[peer].own_why);
        /* An operation that a stream or UCX has yet to let go of still points to its link. */
        comm->members[peer].link->holds -= !comm->accesses;
    }
    free(comm->why);
    free(comm->hosts.firsts);
    free(comm->rank_of);
    free(comm->members);
    free(comm);
}

ferry_comm_t *fy_comm_of_frame(fy_requests_t *requests, const fy_link_t *link,
                               const fy_frame_t *frame)
{
    ferry_comm_t *comm = requests->contexts[frame->context % FY_CONTEXTS];
    return comm && comm->context == frame->context && comm->rank_of[link->rank] >= 0 ? comm : NULL;
}

void fy_comm_fail(ferry_comm_t *comm, ferry_status_t status, const char *format, ...)
{
    if (comm->status != FERRY_OK)
        return;
    fy_control_publish(comm->requests->transport->control, comm->context, false);
    fy_guard_fail(&comm->guard);
    if (comm->windows)
        comm->requests->window_hooks->fail(comm);
    comm->status = status;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&comm->why, format, arguments) < 0)
        comm->why = NULL;
    va_end(arguments);
    fy_core_schedule(comm->core, FY_QUEUE_FAILED_COMMS, &comm->failed_node);
}

const char *fy_comm_why(const ferry_comm_t *comm)
{
    return comm->why ? comm->why : ferry_status_string(comm->status);
}

ferry_status_t fy_comm_check(ferry_comm_t *comm)
{
    if (comm->status == FERRY_OK)
        return FERRY_OK;
    comm->status_seen |= !fy_in_job;
    return fy_fail(comm->status, "the communicator has failed on rank %d: %s", comm->rank,
                   fy_comm_why(comm));
}

void fy_comm_count_wildcard(ferry_comm_t *comm, int change)
{
    comm->wildcards += (size_t)change;
    comm->requests->transport->listeners += (size_t)change;
}

void fy_member_contact(ferry_comm_t *comm, int peer)
{
    fy_member_t *member = &comm->members[peer];
    if (member->contacted)
        return;
    member->contacted = true;
    fy_frame_t hello = {.type = FY_FRAME_HELLO, .context = member->context, .id = comm->context};
    if (peer != comm->rank)
        fy_link_send(member->link, &hello, NULL, 0, 0);
}

void fy_members_contact(ferry_comm_t *comm)
{
    for (int peer = 0; !comm->all_contacted && peer < comm->size; peer++)
        fy_member_contact(comm, peer);
    comm->all_contacted = true;
}

ferry_status_t fy_member_status(const ferry_comm_t *comm, int peer, const char **why)
{
    if (peer >= 0) {
        *why = comm->members[peer].why;
        return comm->members[peer].status;
    }
    *why = "no other rank is left to send it";
    bool alone = peer == FERRY_ANY_PEER && comm->lost && comm->lost == comm->size - 1;
    return alone ? FERRY_ERR_PEER : FERRY_OK;
}
