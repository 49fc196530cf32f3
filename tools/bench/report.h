/* The table and the JSON. Every rank may call these; rank 0 writes. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "measure.h"

/* Describes the job and the libraries, which must be open. */
void report_start(void);
void report_row(const task_t *task, const row_t *row);
void report_stop(void);

/* A remark for the reader: a line of the table, or of stderr when stdout holds JSON. */
void report_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
