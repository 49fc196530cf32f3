#include "comm/engine/failure.h"

#include "comm/engine/graph.h"
#include "comm/request/member.h"
#include "comm/request/message.h"
#include "comm/request/op_state.h"
#include "comm/stream/hold.h"

void fy_comm_wind_up(ferry_comm_t *comm)
{
    /* No call may be there to return this to, and the stream is about to run on bad data. */
    bool asked_for = comm->status == FERRY_ERR_ABORTED || comm->status == FERRY_ERR_CANCELED;
    fy_log_later(asked_for ? FERRY_LOG_INFO : FERRY_LOG_ERROR,
                 "the communicator has failed on rank %d%s: %s", comm->rank,
                 comm->holds_streams ? ", and holds its streams until it is aborted" : "",
                 fy_comm_why(comm));
    fy_members_tell(comm);
    fy_review_windows(comm);
    FY_EACH (node, &comm->ops)
        fy_op_end(FY_OWNER(node, fy_op_t, node), comm->status, fy_comm_why(comm));
    if (!comm->holds_streams)
        fy_graphs_close(comm, false);
    fy_unexpected_purge(comm, FERRY_ANY_PEER, true);
    fy_core_notify(comm->core);
}

void fy_comm_release_streams(ferry_comm_t *comm)
{
    if (!comm->holds_streams)
        return;
    fy_core_drain(comm->core);
    comm->holds_streams = false;
    if (comm->status == FERRY_OK)
        return;
    fy_review_windows(comm);
    fy_waits_resume(comm);
    fy_graphs_close(comm, false);
}

void fy_comms_fail_all(fy_requests_t *requests, ferry_status_t status, const char *why)
{
    FY_EACH (node, &requests->comms) {
        ferry_comm_t *comm = FY_OWNER(node, ferry_comm_t, node);
        fy_comm_release_streams(comm);
        fy_comm_fail(comm, status, "%s", why);
    }
}
