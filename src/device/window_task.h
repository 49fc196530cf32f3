/* What a stream does to a window with no host: one kernel, or one task of the CPU device. Kernels
 * include this file too. */
#ifndef FERRY_DEVICE_WINDOW_TASK_H
#define FERRY_DEVICE_WINDOW_TASK_H

#include <ferry/window.h>
#include <stdbool.h>

enum {
    FY_RUN_BYTES = 32 << 10, /* the most that one block copies */
    FY_REFCOUNT_IS_BUSY = 4, /* an outcome, beside those of ferry_impl_outcome_t */
    FY_OUTCOMES = 8,
    FY_PAIR_IS_LOST =
        1 /* in the state of a pair's status; any other change ends the communicator */
};

typedef enum {
    FY_TASK_COPY, /* copies while it holds a reference, and then signals */
    FY_TASK_WAIT,
    FY_TASK_CLOSE /* ends the view's generation, and tells whether anybody is still inside */
} fy_task_kind_t;

typedef struct {
    char *to;
    const char *from;
    uint64_t bytes;
} fy_run_t;

/* For the blocks of one copy, in device memory. It is zero between launches. */
typedef struct {
    uint32_t arrived, left;
    uint32_t outcome; /* plus one, once the first block knows it */
} fy_tally_t;

typedef struct {
    ferry_view_t view;
    fy_task_kind_t kind;
    uint32_t amount; /* to signal, or to wait for */
    uint64_t *taken; /* by the waits for this counter so far */
    const uint64_t
        *owner_failed; /* for a get: set by the owner before its streams pass a failure */

    fy_run_t run;         /* with `runs`, only its `bytes` is set: those of all */
    const fy_run_t *runs; /* in device memory, each of at most FY_RUN_BYTES */
    uint32_t run_count;
    fy_tally_t *tally; /* for a GPU's copy of a list, or of more than FY_RUN_BYTES */

    uint32_t *flag; /* in host memory; it gets `base` plus one plus the outcome */
    uint32_t base;
    bool quiet; /* `flag` is the pair's, and hears only of failures */
    /* After a failure the stream goes on only once the communicator has failed and lets it go, so
     * that nothing behind it can deliver bad data; or else after this long. */
    uint64_t hold_ns;
} fy_window_task_t;

#endif
