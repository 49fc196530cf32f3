/* The end of a communicator: ferry_comm_destroy. */
#ifndef FERRY_COMM_ENGINE_CLOSE_H
#define FERRY_COMM_ENGINE_CLOSE_H

#include "comm/engine/engine.h"

/* Frees a communicator whose operations have ended. */
void fy_comm_remove(ferry_comm_t *comm);

/* Waits until neither UCX, a stream nor a peer can touch its buffers. False if one of the first two
 * still can at the deadline, an uptime. For a communicator that has failed or is closing. */
bool fy_comm_quiesce_may_unlock(ferry_comm_t *comm, int64_t deadline);

/* Finishes what can be finished, says goodbye, gets the buffers back, and removes it. Returns an
 * error that the program has yet to see, with its text in `why`. */
ferry_status_t fy_comm_close_may_unlock(ferry_comm_t *comm, fy_text_t *why);

#endif
