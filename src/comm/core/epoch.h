/* Tells whether another thread's call has finished giving its stream the work that it registered.
 * The call ends its epoch without the lock, which it would otherwise take only for that. */
#ifndef FERRY_COMM_CORE_EPOCH_H
#define FERRY_COMM_CORE_EPOCH_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    FY_EPOCHS = 256 /* at one time; a further call's epoch counts as over from the start */
};

#define FY_EPOCH_PAST UINT64_MAX /* always over */

typedef struct {
    uint64_t rounds;
    _Atomic uint64_t open[FY_EPOCHS];
} fy_epochs_t;

/* Never zero. */
static inline uint64_t fy_epoch_begin(fy_epochs_t *epochs)
{
    uint64_t epoch = ++epochs->rounds * FY_EPOCHS;
    for (unsigned i = 0; i < FY_EPOCHS; i++) {
        if (!atomic_load_explicit(&epochs->open[i], memory_order_relaxed)) {
            atomic_store_explicit(&epochs->open[i], epoch + i, memory_order_relaxed);
            return epoch + i;
        }
    }
    return epoch;
}

static inline bool fy_epoch_is_over(fy_epochs_t *epochs, uint64_t epoch)
{
    return !epoch ||
           atomic_load_explicit(&epochs->open[epoch % FY_EPOCHS], memory_order_acquire) != epoch;
}

static inline void fy_epoch_end_unlocked(fy_epochs_t *epochs, uint64_t epoch)
{
    if (!fy_epoch_is_over(epochs, epoch))
        atomic_store_explicit(&epochs->open[epoch % FY_EPOCHS], 0, memory_order_release);
}

#endif
