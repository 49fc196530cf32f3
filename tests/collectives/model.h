/* Inputs for the collectives, and their results worked out without Ferry. */
#ifndef COLLECTIVES_MODEL_H
#define COLLECTIVES_MODEL_H

#include <ferry/collectives.h>

enum {
    TYPES = FERRY_FLOAT64 + 1,
    REDUCTIONS = FERRY_AVERAGE + 1
};

size_t model_size(ferry_type_t type);

/* Elements `first` onwards of what `rank` sends. Floats are mostly near 1, so that the order of a
 * sum shows in its bits, and otherwise any pattern: NaNs, infinities, zeros and subnormals too. */
void model_input(void *to, ferry_type_t type, uint64_t seed, int rank, size_t first, size_t count);

/* The reduction of those elements over all ranks. */
void model_reduce(void *to, ferry_type_t type, ferry_reduction_t reduction, uint64_t seed,
                  int ranks, size_t first, size_t count);

#endif
