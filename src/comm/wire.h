/* The host, staged and direct routes: the data crosses through UCX, in pieces.
 *
 * The receiver says FY_CLEAR once it has somewhere to put them, and FY_DONE once it has them all
 * and the seal. The seal exists because a failed send gives its buffer up while UCX may still be
 * reading it: without one, what was read then would pass for the message. */
#ifndef FERRY_COMM_WIRE_H
#define FERRY_COMM_WIRE_H

#include "comm/link.h"
#include "comm/op.h"

void fy_wire_advance(fy_op_t *op);
void fy_wire_take_piece(fy_link_t *link, const fy_frame_t *frame, const fy_arrival_t *arrival,
                        bool may_unlock);

/* Frees what an ended receive remembers of its pieces. */
void fy_wire_release(fy_op_t *op);

#endif
