/* What is measured. To add a workload, write a file in workloads/ and list it in workload.c. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "library.h"

enum {
    FIGURE_LIMIT = 8,
    DEFAULT_WORKLOADS = 4 /* the first of the table */
};

/* The name ends in the unit. NAN stands for a figure that does not apply. */
typedef struct {
    char name[24];
    double value;
} figure_t;

typedef struct {
    figure_t items[FIGURE_LIMIT];
    int count;
} figures_t;

void figures_add(figures_t *figures, const char *name, double value);

/* NAN if there is no such figure. */
double figures_find(const figures_t *figures, const char *name);

/* One run of a workload with one library. The leader's figures are the ones reported. */
typedef struct {
    channel_t channel;
    device_t *device;
    size_t bytes;
    int rounds;
    size_t case_index;
    uint32_t seed; /* new for each batch */
    bool leader;
    int peer; /* the other of the pair, or -1 when every rank takes part */

    double start, seconds; /* of the timed part */
    double *samples;       /* `rounds` places for the microseconds per unit in each round */
    int sample_count;
    figures_t figures;
    const char *products; /* what computes them, if the workload has a choice */
    bool wrong;
} batch_t;

typedef struct {
    const char *name, *summary;
    void (*run)(batch_t *batch);
    /* Optional, for a workload with a row for each of its cases. NULL past the last one. */
    const char *(*case_name)(size_t index);
    size_t (*slots)(size_t bytes); /* how many buffers it needs; NULL for one */
    size_t size;                   /* the default size, or 0 for the sweep */
    int max_rounds;                /* 0 if a batch has a length of its own */
    bool fixed_rounds;             /* a batch has max_rounds, whatever the time budget */
    bool everyone;                 /* all ranks take part, not a pair */
    bool needs_streams;            /* only for libraries and memory that have them */
    bool needs_graphs;             /* only for GPU memory */
    bool needs_collectives;
    bool needs_columns;
    bool needs_ops;
    bool ferry_only; /* it calls Ferry itself, so not for the variants either */
    bool host_only;  /* it uses host buffers of its own, so --memory does not apply */
    bool once;       /* one batch and no warm-up, for figures that are not times */
} workload_t;

/* Ends with NULL. */
extern const workload_t *const workloads[];

/* The distance between buffers of `bytes` in an arena. */
size_t slot_stride(size_t bytes);
void *batch_slot(const batch_t *batch, size_t slot);

/* Fills a slot with this batch's payload number `payload`, or with one that is never sent. */
void batch_fill(batch_t *batch, size_t slot, uint32_t payload);
void batch_poison(batch_t *batch, size_t slot);

/* Marks the batch as wrong unless the slot holds that payload, advanced `steps` times. */
void batch_expect(batch_t *batch, size_t slot, uint32_t payload, int steps);

/* The kernel of round `round`: advances a slot's markers by one step. */
void batch_advance(batch_t *batch, size_t slot, int round);

/* One transfer of a slot, on which the stream waits or, with ferry_no_stream(), the host. */
void batch_send(batch_t *batch, size_t slot, int peer, ferry_stream_t stream);
void batch_recv(batch_t *batch, size_t slot, int peer, ferry_stream_t stream);

/* Makes the device's graph of what `enqueue` puts on the stream. That work runs twice meanwhile. */
void batch_capture(batch_t *batch, void (*enqueue)(batch_t *batch));

/* Waits for the device and the other ranks, and starts the clock. */
void batch_start(batch_t *batch);

/* Waits for the device, stops the clock, and waits for the other ranks. Returns the seconds timed.
 */
double batch_stop(batch_t *batch);

/* Notes that a round of `units` hops or messages has ended now. `*lap` is when it began. */
void batch_lap(batch_t *batch, double *lap, size_t units);

/* Takes the rounds' lengths from the device's clock, as batch_advance noted it. */
void batch_laps_from_device(batch_t *batch, size_t units);

/* Gives the figures median_us and gb_per_s, for rounds of `units` hops or messages. */
void batch_report_speed(batch_t *batch, size_t units);

#endif
