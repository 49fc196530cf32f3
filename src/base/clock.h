/* Monotonic time. Instants and durations are nanoseconds in an int64_t. */
#ifndef FERRY_BASE_CLOCK_H
#define FERRY_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define FY_US INT64_C(1000)
#define FY_MS INT64_C(1000000)
#define FY_SECOND INT64_C(1000000000)
#define FY_NEVER INT64_MAX /* an instant that never comes, or a duration without end */

static inline int64_t fy_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * FY_SECOND + now.tv_nsec;
}

/* Several times cheaper, and between zero and 20 ms ahead. */
static inline int64_t fy_about_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * FY_SECOND + now.tv_nsec + 20 * FY_MS;
}

static inline int64_t fy_after(int64_t instant, int64_t duration)
{
    return duration >= FY_NEVER - instant ? FY_NEVER : instant + duration;
}

/* A negative count means for ever. */
static inline int64_t fy_from_ms(int64_t ms)
{
    return ms < 0 || ms >= FY_NEVER / FY_MS ? FY_NEVER : ms * FY_MS;
}

static inline double fy_seconds(int64_t duration)
{
    return (double)duration / (double)FY_SECOND;
}

static inline struct timespec fy_timespec(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / FY_SECOND, .tv_nsec = ns % FY_SECOND};
}

/* A signal may cut it short. */
static inline void fy_sleep(int64_t duration)
{
    struct timespec span = fy_timespec(duration);
    nanosleep(&span, NULL);
}

#endif
