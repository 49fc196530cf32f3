/* Small things that every part of ferry-bench uses. */
#ifndef BENCH_UTIL_H
#define BENCH_UTIL_H

#include <ferry.h>
#include <stdbool.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* Prints the message and ends this rank with a failure, on which the launcher ends the others. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Dies with ferry_last_error unless `status` is FERRY_OK. */
void must(ferry_status_t status);

/* calloc, or death. */
void *allocate(size_t count, size_t size);

/* Monotonic seconds. */
double now(void);
void sleep_for(double seconds);

/* Sorts `values`, and returns the one that `fraction` of them do not exceed. NAN if none. */
double percentile(double *values, size_t count, double fraction);

double resident_bytes(void);

#endif
