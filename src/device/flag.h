/* Words in pinned host memory that streams and threads set and wait for. Values wrap around. */
#ifndef FERRY_DEVICE_FLAG_H
#define FERRY_DEVICE_FLAG_H

#include <stdbool.h>
#include <stdint.h>

static inline uint32_t fy_flag_read(const uint32_t *flag)
{
    return __atomic_load_n(flag, __ATOMIC_SEQ_CST);
}

static inline bool fy_flag_reached(const uint32_t *flag, uint32_t value)
{
    return (int32_t)(fy_flag_read(flag) - value) >= 0;
}

/* A full barrier too: no later load of this thread runs ahead of it. */
static inline void fy_flag_write(uint32_t *flag, uint32_t value)
{
    __atomic_store_n(flag, value, __ATOMIC_SEQ_CST);
}

/* Writes a flag that a stream may be parked on. */
void fy_flag_raise(uint32_t *flag, uint32_t value);

/* Raises another process's flag, unless its owner has moved on. A CPU stream needs `wake`. */
void fy_flag_raise_remote(uint32_t *flag, uint32_t from, uint32_t to, bool wake);

/* How a CPU stream parks: it polls for `spin`, then sleeps until the flag is raised. */
void fy_flag_await(uint32_t *flag, uint32_t value, int64_t spin);

/* Sleeps for up to `limit`, unless the flag is raised or no longer has the value `seen`. */
void fy_flag_sleep(uint32_t *flag, uint32_t seen, int64_t limit);

#endif
