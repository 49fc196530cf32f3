/* Runs one collective inside an arena, and compares every byte of that with the model. */
#ifndef COLLECTIVES_TRIAL_H
#define COLLECTIVES_TRIAL_H

#include "buffers.h"
#include "call.h"

/* The variants of a case: which memory, and who waits. */
extern const char *const sites[];

typedef struct {
    ferry_comm_t *comm;
    ferry_stream_t stream;
    buffer_t arena;
    unsigned char *image, *expected; /* of the arena, before and after */
    uint64_t seed;
    __typeof__(call_run) *run; /* if set, it takes the place of call_run */
} site_t;

/* For a case with `sites` as its variants. Each buffer of a trial may take `bytes`. */
site_t site_open(size_t bytes);
site_t site_of(memory_t memory, ferry_stream_t stream, size_t bytes);

/* These copy the first `bytes` of the image to the arena, and compare as many with `expected`. */
void site_load(const site_t *site, size_t bytes);
void site_compare(const site_t *site, size_t bytes);

enum {
    IN_PLACE = 1,
    MISALIGNED = 2 /* by one element */
};

void trial(site_t *site, call_t call, unsigned flags);

#endif
