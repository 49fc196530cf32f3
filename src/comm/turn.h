/* Tells whether another thread's call has finished giving its stream the work that it registered.
 * The call ends its turn without the lock, which it would otherwise take only for that. */
#ifndef FERRY_COMM_TURN_H
#define FERRY_COMM_TURN_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    FY_TURNS = 256 /* at one time; a further call's turn counts as over from the start */
};

#define FY_TURN_PAST UINT64_MAX /* always over */

typedef struct {
    uint64_t rounds;
    _Atomic uint64_t open[FY_TURNS];
} fy_turns_t;

/* Never zero. */
static inline uint64_t fy_turn_begin(fy_turns_t *turns)
{
    uint64_t turn = ++turns->rounds * FY_TURNS;
    for (unsigned slot = 0; slot < FY_TURNS; slot++) {
        if (!atomic_load_explicit(&turns->open[slot], memory_order_relaxed)) {
            atomic_store_explicit(&turns->open[slot], turn + slot, memory_order_relaxed);
            return turn + slot;
        }
    }
    return turn;
}

static inline bool fy_turn_is_over(fy_turns_t *turns, uint64_t turn)
{
    return !turn ||
           atomic_load_explicit(&turns->open[turn % FY_TURNS], memory_order_acquire) != turn;
}

static inline void fy_turn_end(fy_turns_t *turns, uint64_t turn)
{
    if (!fy_turn_is_over(turns, turn))
        atomic_store_explicit(&turns->open[turn % FY_TURNS], 0, memory_order_release);
}

#endif
