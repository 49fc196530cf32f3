/* Turns batches into rows: calibrates, alternates between the libraries, and takes medians. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include "workload.h"

typedef struct {
    const workload_t *workload;
    arena_t *arena;
    size_t bytes;
    int leader, peer;
    size_t case_index;
    const char *case_name; /* NULL if the workload has no cases */
} task_t;

/* One library's result. It crosses between ranks, so it holds no pointers. */
typedef struct {
    char library[16];
    char route[16];    /* empty if the library does not tell */
    char products[16]; /* empty unless the workload has a choice */
    int batches, rounds;
    bool wrong;
    figures_t figures;
} row_t;

enum {
    ROW_LIMIT = 8
};

/* Every rank calls it, and gets a row for each library that can run the task. Returns how many. */
size_t measure(const task_t *task, row_t rows[ROW_LIMIT]);

#endif
