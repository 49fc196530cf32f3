/* Puts a private wait on the engine's own stream: as a kernel, or as work for a copy engine. */
#ifndef FERRY_COMM_STREAM_PRIVATE_H
#define FERRY_COMM_STREAM_PRIVATE_H

#include "comm/stream/wait_state.h"

/* The wait's device work. */
void fy_private_launch_may_unlock(fy_work_t *work);

#endif
