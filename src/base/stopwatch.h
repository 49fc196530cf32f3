/* Measures the time in which this process ran. It must be given a lap several times a second, and
 * takes a longer gap for a stop, as when a scheduler suspends the job. */
#ifndef FERRY_BASE_STOPWATCH_H
#define FERRY_BASE_STOPWATCH_H

#include "base/clock.h"
#include "base/list.h"

#define FY_LAP (100 * FY_MS)
#define FY_LONGEST_LAP (250 * FY_MS)

typedef struct {
    int64_t lap_began; /* by the clock */
    int64_t elapsed;   /* before that */
} fy_stopwatch_t;

static inline int64_t fy_stopwatch_read(const fy_stopwatch_t *stopwatch, int64_t now)
{
    return stopwatch->elapsed + FY_MIN(now - stopwatch->lap_began, FY_LONGEST_LAP);
}

static inline int64_t fy_stopwatch_lap(fy_stopwatch_t *stopwatch, int64_t now)
{
    *stopwatch = (fy_stopwatch_t){now, fy_stopwatch_read(stopwatch, now)};
    return stopwatch->elapsed;
}

#endif
