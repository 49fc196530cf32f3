#include "library.h"

#include "job.h"
#include "options.h"

#include <stdarg.h>
#include <stdio.h>

#if !BENCH_MPI || !BENCH_CUDA
static void absent(library_state_t *state)
{
    library_refuse(state, "not in this build");
}
#endif
#if !BENCH_MPI
const library_t mpi_library = {.name = "mpi", .summary = "not in this build", .open = absent};
#endif
#if !BENCH_CUDA
const library_t nccl_library = {.name = "nccl", .summary = "not in this build", .open = absent};
#endif

const library_t *const libraries[] = {&ferry_library,
                                      &ferry_poll_library,
                                      &ferry_post_library,
                                      &mpi_library,
                                      &ucx_library,
                                      &nccl_library,
                                      NULL};

static library_state_t states[COUNT_OF(libraries)];

static const struct {
    bool sums, sends_each, receives_each; /* each: a block for each rank */
} shapes[COLLECTIVES] = {
    [ALL_REDUCE] = {.sums = true},
    [ALL_GATHER] = {.receives_each = true},
    [REDUCE_SCATTER] = {.sums = true, .sends_each = true},
    [ALL_TO_ALL] = {.sends_each = true, .receives_each = true},
};

bool collective_sums(collective_t collective)
{
    return shapes[collective].sums;
}

size_t blocks_sent(collective_t collective)
{
    return shapes[collective].sends_each ? (size_t)job.size : 1;
}

size_t blocks_received(collective_t collective)
{
    return shapes[collective].receives_each ? (size_t)job.size : 1;
}

static bool chosen(size_t position)
{
    for (size_t i = 0; i < options.libraries.count; i++)
        if (options.libraries.items[i] == position)
            return true;
    return options.libraries.count == 0 && !libraries[position]->on_request;
}

const library_state_t *library_state(const library_t *library)
{
    for (size_t i = 0; libraries[i]; i++)
        if (libraries[i] == library && chosen(i))
            return &states[i];
    return NULL;
}

void library_refuse(library_state_t *state, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(state->text, sizeof state->text, format, arguments);
    va_end(arguments);
    state->usable = false;
}

const char *library_objection(const library_t *library, const memory_t *memory)
{
    return library->objection ? library->objection(memory) : NULL;
}

/* NULL if the library can run on any memory of this run. */
static const char *objection_to_all(const library_t *library)
{
    const char *reason = NULL;
    for (size_t i = 0; i < options.memories.count; i++) {
        reason = library_objection(library, memories[options.memories.items[i]]);
        if (!reason)
            break;
    }
    return reason;
}

/* A rank may be done with a transfer while its library still owes the peer a message. */
static void progress_all(void)
{
    for (size_t i = 0; libraries[i]; i++)
        if (states[i].usable && libraries[i]->progress)
            libraries[i]->progress();
}

void libraries_open(void)
{
    for (size_t i = 0; libraries[i]; i++) {
        if (!chosen(i))
            continue;
        states[i].usable = true;
        const char *reason = objection_to_all(libraries[i]);
        if (reason)
            library_refuse(&states[i], "%s", reason);
        else
            libraries[i]->open(&states[i]);
    }
    job.idle = progress_all;
}

void libraries_close(void)
{
    job_barrier();
    for (size_t i = 0; libraries[i]; i++) {
        if (states[i].usable && libraries[i]->close)
            libraries[i]->close();
        states[i].usable = false;
    }
}
