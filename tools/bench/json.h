/* The results as JSON. docs/benchmark.md describes the document. */
#ifndef BENCH_JSON_H
#define BENCH_JSON_H

#include "measure.h"

#include <stdio.h>

void json_start(FILE *file);
void json_row(FILE *file, const task_t *task, const row_t *row, bool first);
void json_stop(FILE *file);

/* Ends the document for now, so that a run that is cut short leaves a whole one. The next row
 * overwrites the ending. It does nothing on a pipe. */
void json_checkpoint(FILE *file);

#endif
