/* Copies that no stream of the user's is about to make. They are launched on the engine's private
 * stream, where a park may hold them up for ever; so they can be recalled until they start. */
#ifndef FERRY_COMM_STREAM_LAUNCH_H
#define FERRY_COMM_STREAM_LAUNCH_H

#include "comm/request/op.h"

/* Offers the operation's copy to its stream, or else launches the next part when that is due. */
void fy_copy_advance(fy_op_t *op);

#endif
