/* The solver's arithmetic, for both C and CUDA. It is exact, so results compare bit for bit. */
#ifndef BENCH_DEVICES_STENCIL_H
#define BENCH_DEVICES_STENCIL_H

#include "devices/pattern.h"

/* A number that depends on every sum so far. The gaps keep the libraries' buffers aligned. */
typedef struct {
    uint32_t term, gap[15]; /* this rank's part of the next sum */
    uint32_t sum, second_gap[15];
    uint32_t history;
} tally_t;

/* Computes `rows` rows at `to` from those at `from` and the row on either side of them. */
typedef struct {
    uint32_t *to;
    const uint32_t *from;
    size_t rows, words, pitch; /* the pitch is in words */
    tally_t *tally;            /* or NULL */
    uint32_t rank;
} stencil_t;

/* The factors are odd, so a wrong word spreads a row further with each step and never dies out. A
 * byte depends on no higher byte, so a row may end within a word. */
PATTERN_FUNCTION void stencil_apply(const stencil_t *stencil, size_t row, size_t word)
{
    size_t at = row * stencil->pitch + word;
    const uint32_t *centre = stencil->from + at;
    stencil->to[at] = 3 * *(centre - stencil->pitch) + 5 * centre[stencil->pitch] + (uint32_t)word;
}

PATTERN_FUNCTION uint32_t stencil_scramble(uint32_t value)
{
    value = (value ^ value >> 16) * 0x85ebca6bu;
    value = (value ^ value >> 13) * 0xc2b2ae35u;
    return value ^ value >> 16;
}

PATTERN_FUNCTION void tally_advance(tally_t *tally, uint32_t rank)
{
    tally->history = 7 * tally->history + tally->sum;
    tally->term = stencil_scramble(tally->history + rank);
}

#endif
