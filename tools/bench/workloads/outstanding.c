/* The cost of each call while many things are outstanding, and while a tenth as many are. A call
 * that takes them all at once is reported for each of them, so a growth of 1 is always the aim. */
#include "outstanding.h"

#include "job.h"
#include "options.h"

#include <ferry/collectives.h>
#include <stdlib.h>
#include <time.h>

#define DEFAULT_COUNT 100000

enum {
    THINGS_PER_STREAM = 2000,
    CALLS_PER_LOOK = 16 /* at the clock */
};

static size_t full_count(void)
{
    return options.count ? options.count : DEFAULT_COUNT;
}

static const outstanding_case_t *case_at(size_t position)
{
    const outstanding_case_t *const tables[] = {transfer_cases, stream_cases, device_cases};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const outstanding_case_t *at = tables[i]; at->name; at++)
            if (position-- == 0)
                return at;
    return NULL;
}

static const char *case_name(size_t position)
{
    return case_at(position) ? case_at(position)->name : NULL;
}

void trial_expect(trial_t *trial, ferry_status_t status, ferry_status_t expected)
{
    if (status != expected && status != FERRY_PENDING)
        must(status);
    trial->wrong |= status != expected;
}

void trial_expect_word(trial_t *trial, size_t i)
{
    trial->wrong |= trial->words[i] != trial->first_word + i;
}

/* Both counts get as many streams, so that only the things differ. */
void trial_hold(trial_t *trial)
{
    trial->stream_count = 1 + full_count() / THINGS_PER_STREAM;
    trial->streams = allocate(trial->stream_count, sizeof *trial->streams);
    trial->gates = allocate(trial->stream_count, sizeof *trial->gates);
    for (size_t i = 0; i < trial->stream_count; i++) {
        must(ferry_event_create(trial->cpu, 0, &trial->gates[i]));
        must(ferry_event_record(trial->gates[i], ferry_no_stream()));
        must(ferry_stream_create(trial->cpu, &trial->streams[i]));
        must(ferry_stream_wait_event(trial->streams[i], trial->gates[i]));
    }
}

/* One at a time, since each stream is a thread that wants a core. */
void trial_drain(trial_t *trial)
{
    for (size_t i = 0; trial->gates && i < trial->stream_count; i++) {
        must(ferry_event_finish(trial->gates[i], FERRY_OK));
        must(ferry_stream_synchronize(trial->streams[i]));
        must(ferry_event_destroy(trial->gates[i]));
    }
    free(trial->gates);
    trial->gates = NULL;
}

ferry_stream_t trial_stream(const trial_t *trial, size_t i)
{
    return trial->streams[i % trial->stream_count];
}

void trial_describe_ops(trial_t *trial)
{
    trial->ops = allocate(trial->count, sizeof *trial->ops);
    for (size_t i = 0; i < trial->count; i++)
        trial->ops[i] = (ferry_op_t){.struct_size = sizeof *trial->ops,
                                     .kind = trial->leader ? FERRY_OP_RECV : FERRY_OP_SEND,
                                     .buffer = &trial->words[i],
                                     .bytes = sizeof *trial->words,
                                     .tag = (int64_t)i,
                                     .peer = trial->peer};
}

void trial_send_backwards(trial_t *trial)
{
    for (size_t i = trial->count; !trial->leader && i-- > 0;)
        must(ferry_isend(trial->comm, &trial->words[i], sizeof *trial->words, trial->peer,
                         (int64_t)i, ferry_no_stream(), &trial->requests[i]));
}

/* Its tag is none of the pile's. */
void trial_send_to_self(trial_t *trial, size_t i)
{
    size_t got = 0;
    int self = ferry_rank(trial->comm);
    int64_t tag = (int64_t)trial->count;
    must(ferry_send(trial->comm, &i, sizeof i, self, tag, ferry_no_stream()));
    must(ferry_recv(trial->comm, &got, sizeof got, self, tag, ferry_no_stream(), NULL));
    trial->wrong |= got != i;
}

void trial_wait_all(trial_t *trial)
{
    must(ferry_wait_all(trial->comm, trial->requests, trial->count, FERRY_FOREVER, NULL));
    trial->delivered = true;
}

void trial_barrier(trial_t *trial)
{
    must(ferry_barrier(trial->comm, ferry_no_stream()));
}

void trial_abort(trial_t *trial)
{
    if (trial->leader)
        must(ferry_comm_abort(trial->comm));
}

void trial_destroy(trial_t *trial)
{
    if (!trial->leader)
        return;
    must(ferry_comm_destroy(trial->comm));
    trial->comm = NULL;
}

static void open_trial(const outstanding_case_t *which, trial_t *trial)
{
    void *words;
    must(ferry_alloc(trial->cpu, which->on_device ? FERRY_MEMORY_DEVICE : FERRY_MEMORY_HOST,
                     trial->count * sizeof *trial->words, &words));
    trial->words = words;
    trial->requests = allocate(trial->count, sizeof *trial->requests);
    trial->things = allocate(trial->count, sizeof *trial->things);
    for (size_t i = 0; i < trial->count; i++)
        trial->words[i] = trial->leader ? 0 : trial->first_word + i;
    must(ferry_stream_create(trial->cpu, &trial->spare_stream));
}

/* What is still outstanding ends with the communicator. The leader goes first, so that none of its
 * stream waits fails, which would be logged. */
static void close_trial(batch_t *batch, trial_t *trial)
{
    for (size_t i = 0; trial->leader && trial->delivered && i < trial->count; i++)
        trial_expect_word(trial, i);
    batch->wrong |= trial->wrong;
    job_pair_max(trial->peer, 0);
    if (trial->comm)
        trial_abort(trial);
    job_pair_max(trial->peer, 0);
    trial_drain(trial);
    for (size_t i = 0; i < trial->stream_count; i++)
        must(ferry_stream_destroy(trial->streams[i]));
    must(ferry_stream_destroy(trial->spare_stream));
    ferry_comm_destroy(trial->comm);
    job_pair_max(trial->peer, 0);
    must(ferry_free(trial->words));
    free(trial->streams);
    free(trial->things);
    free(trial->ops);
    free(trial->requests);
}

/* Returns what the time is to be divided by. */
static size_t make_calls(const outstanding_case_t *which, trial_t *trial)
{
    double end = now() + options.seconds / options.batches;
    if (which->all) {
        which->all(trial);
        return trial->count;
    }
    for (int i = 0; which->together && i < TOGETHER_CALLS; i++)
        which->together(trial);
    if (which->together || !trial->leader)
        return TOGETHER_CALLS;
    /* Both counts get as many calls, unless those of a call that scans would take all day. A scan
     * from either end of the things has far to go to their middle. */
    size_t calls = 0;
    trial->first = trial->end = (trial->count + 1) / 2;
    do
        which->each(trial, --trial->first);
    while (++calls < full_count() / 20 && (calls % CALLS_PER_LOOK || now() < end));
    return calls;
}

static double thread_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Microseconds apiece. The calling thread's own time is the steadier one on a busy host. */
typedef struct {
    double us, cpu_us;
} cost_t;

static cost_t cost(batch_t *batch, const outstanding_case_t *which, size_t count)
{
    trial_t trial = {.count = count,
                     .leader = batch->leader,
                     .peer = 1 - job.rank,
                     .first_word = (uint64_t)batch->seed << 32,
                     .cpu = {FERRY_DEVICE_CPU, 0}};
    must(ferry_comm_split(job.comm, job.rank < 2 ? 0 : FERRY_NO_COLOR, job.rank, &trial.comm));
    if (!trial.comm)
        return (cost_t){0};
    open_trial(which, &trial);
    if (which->pile)
        which->pile(&trial);
    job_pair_max(trial.peer, 0);
    double cpu_start = thread_seconds(), start = now();
    double scale = 1e6 / (double)make_calls(which, &trial);
    cost_t apiece = {.us = (now() - start) * scale};
    apiece.cpu_us = (thread_seconds() - cpu_start) * scale;
    job_pair_max(trial.peer, 0);
    if (which->clear)
        which->clear(&trial);
    close_trial(batch, &trial);
    return apiece;
}

static void run(batch_t *batch)
{
    const outstanding_case_t *which = case_at(batch->case_index);
    cost_t few = cost(batch, which, full_count() / 10), many = cost(batch, which, full_count());
    figures_add(&batch->figures, "count", (double)full_count());
    figures_add(&batch->figures, "tenth_us", few.us);
    figures_add(&batch->figures, "all_us", many.us);
    figures_add(&batch->figures, "growth", many.us / few.us);
    figures_add(&batch->figures, "cpu_us", many.cpu_us);
    figures_add(&batch->figures, "cpu_growth", many.cpu_us / few.cpu_us);
}

const workload_t outstanding_workload = {
    .name = "outstanding",
    .summary = "time apiece of each call with 10,000 and 100,000 things outstanding",
    .run = run,
    .case_name = case_name,
    .size = sizeof(uint64_t),
    .everyone = true,
    .ferry_only = true,
    .host_only = true};
