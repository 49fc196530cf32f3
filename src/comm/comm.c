#include "comm/comm.h"

#include "base/log.h"
#include "comm/graph.h"
#include "comm/match.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Numbers are not reused, so a frame for a communicator that is gone finds no other. */
static uint32_t next_context(fy_engine_t *engine)
{
    for (int tries = 0; tries <= FY_CONTEXTS; tries++) {
        uint32_t context = ++engine->last_context;
        if (context && !engine->contexts[context % FY_CONTEXTS])
            return context;
    }
    return 0;
}

static void free_comm(ferry_comm_t *comm)
{
    for (int peer = 0; peer < comm->size; peer++)
        free(comm->members[peer].own_why);
    free(comm->why);
    free(comm->rank_of);
    free(comm->members);
    free(comm);
}

ferry_status_t fy_comm_add(fy_engine_t *engine, int capacity, ferry_comm_t **comm)
{
    uint32_t context = next_context(engine);
    if (!context)
        return fy_fail(FERRY_ERR_NOMEM,
                       "at most %d communicators can descend from one at a time; destroy some",
                       FY_CONTEXTS);
    ferry_comm_t *made = calloc(1, sizeof *made);
    if (!made)
        return fy_fail_memory("a communicator");
    made->members = calloc((size_t)capacity, sizeof *made->members);
    made->rank_of = malloc((size_t)engine->size * sizeof *made->rank_of);
    if (!made->members || !made->rank_of) {
        free_comm(made);
        return fy_fail_memory("a communicator");
    }
    for (int rank = 0; rank < engine->size; rank++)
        made->rank_of[rank] = -1;
    made->engine = engine;
    made->context = context;
    made->culprit = -1;
    fy_list_t *lists[] = {&made->ops,        &made->arrivals, &made->detached, &made->unflushed,
                          &made->unreported, &made->lenders,  &made->deferred};
    for (size_t i = 0; i < FY_COUNT(lists); i++)
        fy_list_init(lists[i]);
    fy_table_init(&made->posted);
    fy_table_init(&made->contested);
    fy_table_init(&made->unexpected);

    engine->contexts[context % FY_CONTEXTS] = made;
    fy_list_append(&engine->comms, &made->node);
    fy_board_show(engine->board, context, true);
    *comm = made;
    return FERRY_OK;
}

void fy_comm_seat(ferry_comm_t *comm, fy_link_t *link, uint32_t context)
{
    int rank = comm->size++;
    comm->members[rank] = (fy_member_t){.link = link, .context = context, .culprit = rank};
    comm->rank_of[link->rank] = rank;
    if (link->rank == comm->engine->rank) {
        comm->rank = rank;
        comm->local_rank = comm->local_size;
    }
    comm->local_size += link->relation.same_host;
    comm->ipc_peers[0] += link->relation.gpu.ipc;
    comm->ipc_peers[1] += link->relation.cpu.ipc;
    if (link->cut) {
        comm->members[rank].status = link->status;
        comm->members[rank].why = fy_link_why(link);
        comm->lost += link->rank != comm->engine->rank;
    }
}

void fy_comm_remove(ferry_comm_t *comm)
{
    fy_engine_t *engine = comm->engine;
    fy_board_show(engine->board, comm->context, false);
    fy_match_purge(comm, FERRY_ANY_PEER, true);
    fy_graphs_close(comm, true);
    fy_ops_orphan(comm);
    engine->contexts[comm->context % FY_CONTEXTS] = NULL;
    fy_list_remove(&comm->node);
    fy_list_remove(&comm->failed_node);
    fy_table_free(&comm->posted);
    fy_table_free(&comm->contested);
    fy_table_free(&comm->unexpected);
    free_comm(comm);
}

ferry_comm_t *fy_comm_of_frame(const fy_link_t *link, const fy_frame_t *frame)
{
    ferry_comm_t *comm = link->engine->contexts[frame->context % FY_CONTEXTS];
    return comm && comm->context == frame->context && comm->rank_of[link->rank] >= 0 ? comm : NULL;
}

void fy_comm_fail(ferry_comm_t *comm, ferry_status_t status, const char *format, ...)
{
    if (comm->status != FERRY_OK)
        return;
    fy_board_show(comm->engine->board, comm->context, false);
    comm->status = status;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&comm->why, format, arguments) < 0)
        comm->why = NULL;
    va_end(arguments);
    fy_list_append(&comm->engine->failed_comms, &comm->failed_node);
}

static const char *why_failed(const ferry_comm_t *comm)
{
    return comm->why ? comm->why : ferry_status_string(comm->status);
}

void fy_comm_wind_up(ferry_comm_t *comm)
{
    /* No call may be there to return this to, and the stream is about to run on bad data. */
    bool asked_for = comm->status == FERRY_ERR_ABORTED || comm->status == FERRY_ERR_CANCELED;
    fy_log(asked_for ? FERRY_LOG_INFO : FERRY_LOG_ERROR,
           "the communicator has failed on rank %d: %s", comm->rank, why_failed(comm));
    fy_members_tell(comm);
    FY_EACH (node, &comm->ops)
        fy_op_end(FY_OWNER(node, fy_op_t, node), comm->status, why_failed(comm));
    fy_graphs_close(comm, false);
    fy_match_purge(comm, FERRY_ANY_PEER, true);
    fy_progress_notify(comm->engine);
}

ferry_status_t fy_comm_check(ferry_comm_t *comm)
{
    if (comm->status == FERRY_OK)
        return FERRY_OK;
    comm->status_seen = true;
    return fy_fail(comm->status, "the communicator has failed on rank %d: %s", comm->rank,
                   why_failed(comm));
}

void fy_comm_count_wildcard(ferry_comm_t *comm, int change)
{
    comm->wildcards += (size_t)change;
    comm->engine->wildcards += (size_t)change;
}

int ferry_rank(const ferry_comm_t *comm)
{
    return comm ? comm->rank : -1;
}

int ferry_size(const ferry_comm_t *comm)
{
    return comm ? comm->size : -1;
}

int ferry_local_rank(const ferry_comm_t *comm)
{
    return comm ? comm->local_rank : -1;
}

int ferry_local_size(const ferry_comm_t *comm)
{
    return comm ? comm->local_size : -1;
}

ferry_status_t ferry_comm_status(ferry_comm_t *comm)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    fy_lock(comm->engine);
    ferry_status_t status = fy_comm_check(comm);
    fy_unlock(comm->engine);
    return status;
}

ferry_status_t ferry_comm_abort(ferry_comm_t *comm)
{
    if (!comm)
        return fy_fail(FERRY_ERR_INVALID, "comm is NULL");
    fy_engine_t *engine = comm->engine;
    fy_lock(engine);
    comm->status_seen = true;
    fy_comm_fail(comm, FERRY_ERR_ABORTED, "ferry_comm_abort was called");
    fy_progress_settle(engine);
    fy_progress_hand_over(engine);
    fy_unlock(engine);
    return FERRY_OK;
}
