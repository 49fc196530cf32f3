/* The payloads, for both C and CUDA. Each word depends on the seed and on its offset, and two seeds
 * differ in every word. A few marker bytes, from the first to the last, count a chain's hops. */
#ifndef BENCH_DEVICES_PATTERN_H
#define BENCH_DEVICES_PATTERN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define PATTERN_FUNCTION static inline __device__
#else
#define PATTERN_FUNCTION static inline
#endif

enum {
    MARKER_LIMIT = 32
};

/* One block's copy within a buffer, by offsets. Payloads are scattered and gathered with these. */
typedef struct {
    size_t to, from;
} move_t;

PATTERN_FUNCTION uint32_t pattern_word(uint32_t seed, size_t index)
{
    return seed * 0x85ebca6bu + (uint32_t)index * 0x9e3779b1u;
}

/* For the bytes after the last whole word. */
PATTERN_FUNCTION uint8_t pattern_byte(uint32_t seed, size_t offset)
{
    return (uint8_t)pattern_word(seed, offset);
}

/* A payload has one marker for each byte, up to MARKER_LIMIT. */
PATTERN_FUNCTION void pattern_advance(uint8_t *buffer, size_t bytes, unsigned marker, int steps)
{
    if (marker >= bytes)
        return;
    size_t stride = bytes < MARKER_LIMIT ? 1 : bytes / MARKER_LIMIT;
    buffer[marker == MARKER_LIMIT - 1 ? bytes - 1 : marker * stride] += (uint8_t)steps;
}

#endif
