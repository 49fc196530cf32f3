/* The cases of the workload "outstanding". Each piles things up, and then times one call. */
#ifndef BENCH_WORKLOADS_OUTSTANDING_H
#define BENCH_WORKLOADS_OUTSTANDING_H

#include "workload.h"

#include <ferry/device.h>

/* One case at one count, on ranks 0 and 1. The arrays have `count` items, and start at zero. */
typedef struct {
    size_t count;
    bool leader; /* rank 0, which is timed */
    int peer;
    ferry_comm_t *comm; /* of the two ranks; NULL once a case has destroyed it */
    ferry_device_t cpu;

    uint64_t *words;     /* message i, which has the tag i: in host memory or on the CPU device */
    uint64_t first_word; /* the sender's count up from it */
    bool delivered;      /* all of them must have reached the leader in the end */
    ferry_request_t *requests;
    ferry_op_t *ops;
    union {
        ferry_claim_t claim;
        ferry_event_t event;
        ferry_ticket_t ticket;
        void *block;
    } * things;

    /* A CPU stream's queue is bounded, so work that piles up takes these in turn. */
    ferry_stream_t *streams;
    ferry_event_t *gates; /* which hold them */
    size_t stream_count;
    ferry_stream_t spare_stream; /* which has none of it */
    ferry_transferer_t *transferer;
    size_t first, end; /* the things that `each` has had */
    bool wrong;
} trial_t;

typedef void trial_fn(trial_t *trial);

typedef struct {
    const char *name; /* what is outstanding, a slash, and the call */
    trial_fn *pile;   /* both ranks, untimed; may be NULL */
    /* One of these three is timed. */
    void (*each)(trial_t *trial, size_t i); /* the leader, for some things from the middle */
    trial_fn *all;                          /* both ranks, once, for all of the things */
    trial_fn *together;                     /* both ranks, TOGETHER_CALLS times */
    trial_fn *clear;                        /* both ranks, untimed; may be NULL */
    bool on_device;                         /* where `words` are */
} outstanding_case_t;

enum {
    TOGETHER_CALLS = 100
};

/* Each ends with a case that has no name. */
extern const outstanding_case_t transfer_cases[], stream_cases[], device_cases[];

/* Marks the trial as wrong unless the call gave `expected`, and dies of an unexpected error. */
void trial_expect(trial_t *trial, ferry_status_t status, ferry_status_t expected);

/* Marks the trial as wrong unless message i has arrived. */
void trial_expect_word(trial_t *trial, size_t i);

/* Makes the streams, each of which waits until trial_drain. */
void trial_hold(trial_t *trial);
void trial_drain(trial_t *trial);
ferry_stream_t trial_stream(const trial_t *trial, size_t i);

/* Steps that several kinds of cases share. Rank 1 sends, and the leader receives. */
void trial_describe_ops(trial_t *trial);
void trial_send_backwards(trial_t *trial);
void trial_send_to_self(trial_t *trial, size_t i);
void trial_wait_all(trial_t *trial);
void trial_barrier(trial_t *trial);
void trial_abort(trial_t *trial);
void trial_destroy(trial_t *trial);

#endif
