/* The progress thread's slow duties: deadlines, signs of life, and giving memory back. */
#ifndef FERRY_COMM_TICK_H
#define FERRY_COMM_TICK_H

#include "base/clock.h"
#include "comm/types.h"

#define FY_TICK (100 * FY_MS)

void fy_tick(fy_engine_t *engine, int64_t now);

#endif
