/* Keeps the streams of a failed communicator in their waits, for FERRY_CONFIG_HOLD_STREAMS.
 *
 * A held wait is not advanced, and keeps its grants: a stream that is just passing it, or that a
 * peer releases, thus still makes its copies. One that has yet to arrive loses its release. */
#ifndef FERRY_COMM_STREAM_HOLD_H
#define FERRY_COMM_STREAM_HOLD_H

#include "comm/stream/wait_state.h"

void fy_wait_begin_hold(fy_wait_t *wait, ferry_comm_t *comm);

/* Call it before doing anything about a failure. A throttle of a graph has no operations, and no
 * need to be held. */
static inline bool fy_wait_is_held(fy_wait_t *wait)
{
    ferry_comm_t *comm = wait->count && !wait->private ? wait->entries->op->comm : NULL;
    if (!comm || comm->status == FERRY_OK || !comm->holds_streams)
        return false;
    if (!fy_list_linked(&wait->hold.node))
        fy_wait_begin_hold(wait, comm);
    return true;
}

/* Gives a held wait its release back, if it had one. */
void fy_wait_end_hold(fy_wait_t *wait);

/* Lets the waits of a communicator that has ceased to hold streams take their course. */
void fy_waits_resume(ferry_comm_t *comm);

#endif
