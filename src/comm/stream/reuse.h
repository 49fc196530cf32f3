/* Gives a post its staging or bounce buffer. An operation whose wait is on a stream lends its block
 * to a later post there; else a host that runs a hundred steps ahead would hold a hundred blocks.
 */
#ifndef FERRY_COMM_STREAM_REUSE_H
#define FERRY_COMM_STREAM_REUSE_H

#include "comm/request/op.h"

/* Sets the buffer's staging if `pinned`, and else its bounce buffer. */
ferry_status_t fy_block_reserve_unlocked(ferry_comm_t *comm, fy_buffer_t *buffer,
                                         const fy_stream_t *on, bool pinned);

/* It needs no lock. */
bool fy_block_can_lend(const fy_buffer_t *buffer);

/* For an operation, or NULL, whose wait has been put on the stream. */
void fy_block_lend(fy_op_t *op, const fy_stream_t *on);

#endif
