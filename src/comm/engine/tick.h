/* The progress thread's slow duties: deadlines, signs of life, and giving memory back. */
#ifndef FERRY_COMM_ENGINE_TICK_H
#define FERRY_COMM_ENGINE_TICK_H

#include "comm/engine/engine.h"

#define FY_TICK FY_LAP

void fy_tick_may_unlock(fy_engine_t *engine, int64_t now);

#endif
