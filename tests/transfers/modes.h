/* For the cases about wait modes, slots and batches. Every rank makes each of these calls, except
 * for the first two. */
#ifndef TRANSFERS_MODES_H
#define TRANSFERS_MODES_H

#include "pass.h"

#define SHORT_MAX ((size_t)8000) /* The default of FERRY_EAGER_LIMIT. */

ferry_op_t op_for(ferry_op_kind_t kind, buffer_t buffer, int peer, int64_t tag);

/* Whether the streams of `comm` poll on this rank, whatever was asked for. */
bool polls(ferry_comm_t *comm);

/* A `timeout_ms` of zero keeps the harness's deadline. */
ferry_comm_t *comm_in_mode(ferry_wait_mode_t mode, int64_t timeout_ms);

/* False, and the case is skipped, if a rank that asked to poll has been made to park. */
bool polling_holds(ferry_comm_t *comm, bool asked);

/* Sends short messages on job.comm until one ends before its receive is posted. warm_up gives up
 * quietly after a few, since some settings allow no slots; await_slots fails instead. Neither is
 * subject to the communicator's deadline. */
void warm_up(int from, int to);
void await_slots(int from, int to);

/* Enqueues one checked message to the next rank and one from the previous, in one batch. `pair` is
 * an array of two buffers. */
void enqueue_exchange(ferry_comm_t *comm, buffer_t pair, size_t bytes, int round,
                      ferry_stream_t stream);

#endif
