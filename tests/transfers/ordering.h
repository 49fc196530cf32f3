#ifndef TRANSFERS_ORDERING_H
#define TRANSFERS_ORDERING_H

#include "pass.h"

/* Sends from rank 0 to rank 1 amid slow work on `stream`, with no host synchronisation. */
void check_turns_on(ferry_stream_t stream);

#endif
