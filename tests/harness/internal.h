/* What the parent and its ranks share. Cases do not include this. */
#ifndef HARNESS_INTERNAL_H
#define HARNESS_INTERNAL_H

#define HARNESS_SOURCE
#include "harness.h"

#include <stdatomic.h>

#define RANK_OPTION "--as-rank"
#define NOTE_MAX 256
#define LOG_MAX 1024
#define GATHER_CHUNK 8192

/* Asks a thread for its stack. It is one of the few signals that Ferry's threads do not block. */
#define STACK_SIGNAL SIGILL

/* The descriptors that a rank inherits. */
enum {
    SHARED_FD = 3,
    PARENT_FD = 4
};

typedef struct {
    atomic_int pid;
    atomic_int arrivals; /* Barriers entered in this case. */
    atomic_bool absent;  /* Dead or stopped on purpose. */
    char file[64];       /* The latest line of the case that it was seen at. */
    int line;
    char note[NOTE_MAX];
    char log[LOG_MAX]; /* The last lines that Ferry logged, shown only if the case fails. */
    unsigned char gather[GATHER_CHUNK];
} rank_state_t;

/* Memory mapped by the parent and by every rank. */
typedef struct {
    atomic_int changes; /* The futex that waiting ranks sleep on. */
    atomic_bool failed;
    atomic_int events[TEST_EVENTS];
    rank_state_t ranks[TEST_MAX_RANKS];
} shared_t;

typedef struct {
    bool cuda;
    bool full;
    int slowdown;
    uint64_t seed;
} options_t;

/* From the parent: run this case. */
typedef struct {
    int index;
    int rank, size, variant;
    int seconds;
    options_t options;
} order_t;

typedef enum {
    REPORT_PASSED,
    REPORT_SKIPPED,
    REPORT_UNAVAILABLE, /* No case can run, for want of a device. */
    REPORT_FAILED,
    REPORT_KILL, /* Answered with an int: zero if it took effect. */
    REPORT_REAP
} report_kind_t;

/* From a rank. */
typedef struct {
    report_kind_t kind;
    int rank, signal;
    char reason[NOTE_MAX];
} report_t;

/* cases.c */
int case_count(void);
const test_case_t *case_at(int index);
const char *base_name(const char *path);
void apply_env(const char *assignments, void (*set)(const char *name, const char *value));

/* channel.c */
extern shared_t *shared;
void shared_changed(shared_t *segment);
void tell_parent(const report_t *report);

/* check.c */
void checks_start(void);
void checks_reset(void);
void print_pending_transfers(void);

/* rank.c */
int rank_main(void);

/* buffers.c. Opening returns NULL, or why there is no such device. */
const char *device_open(void);
void device_end_case(void);
void device_close(void);

/* pass.c */
void passes_reset(void);

/* crew.c: a set of rank processes, each started when a case first needs it. */
typedef struct {
    shared_t *shared;
    int shared_fd;
    const char *env;
    pid_t pids[TEST_MAX_RANKS];
    int sockets[TEST_MAX_RANKS];
} crew_t;

void crew_open(crew_t *crew, const char *env);
report_t crew_run(crew_t *crew, order_t order);

/* Lets the ranks exit. False if one did not do so cleanly, as after a sanitizer's finding. */
bool crew_close(crew_t *crew);

#endif
