#include "report.h"

#include "job.h"
#include "json.h"
#include "options.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

enum {
    CASE_WIDTH = 30
};

static FILE *output;
static bool any_row;

void report_note(const char *format, ...)
{
    if (job.rank != 0)
        return;
    FILE *file = options.json ? stderr : stdout;
    va_list arguments;
    va_start(arguments, format);
    fputs("# ", file);
    vfprintf(file, format, arguments);
    fputc('\n', file);
    fflush(file);
    va_end(arguments);
}

static void describe_job(void)
{
    static const char *const mps[] = {"it is not known whether MPS is on",
                                      "MPS is off, so they take turns on it", "MPS is on"};
    report_note("%d ranks on %d host%s%s%s%s", job.size, job.hosts, job.hosts == 1 ? "" : "s",
                job.on_gpu ? ", " : "", job.gpu, options.tcp ? ", over loopback TCP" : "");
    if (job.shared_gpu)
        report_note("ranks share a GPU, so no figure is a link's speed; %s", mps[job.mps + 1]);
    for (size_t i = 0; libraries[i]; i++) {
        const library_state_t *state = library_state(libraries[i]);
        if (!state)
            continue;
        bool staged = state->usable && job.on_gpu && !state->takes_gpu_pointers;
        report_note("%s: %s%s%s", libraries[i]->name, state->usable ? "" : "skipped: ", state->text,
                    staged ? "; it takes no GPU pointers, so buffers go through pinned memory"
                           : "");
    }
}

void report_start(void)
{
    if (job.rank != 0)
        return;
    if (options.output && !(output = fopen(options.output, "w")))
        die("--output: cannot write '%s': %s", options.output, strerror(errno));
    describe_job();
    if (options.json)
        json_start(stdout);
    if (output) {
        json_start(output);
        json_checkpoint(output);
    }
}

static int width_of(const figure_t *figure)
{
    return (int)fmax(10, (double)strlen(figure->name) + 2);
}

static void print_heading(const task_t *task, const row_t *row)
{
    printf("\n%s, %s memory: %s\n", task->workload->name, task->arena->memory->name,
           task->workload->summary);
    if (task->case_name)
        printf("%-*s", CASE_WIDTH, "case");
    printf("%7s  %s%-12s%-7s", "size", options.all_pairs ? "pair       " : "", "library", "route");
    for (int i = 0; i < row->figures.count; i++)
        printf("%*s", width_of(&row->figures.items[i]), row->figures.items[i].name);
    puts(*row->products ? "  products  data" : "  data");
}

static void print_size(size_t bytes)
{
    const char *unit = " KMG";
    for (; bytes % KIB == 0 && unit[1]; unit++)
        bytes /= KIB;
    if (*unit == ' ')
        printf("%7zu  ", bytes);
    else
        printf("%6zu%c  ", bytes, *unit);
}

static void print_figure(const figure_t *figure)
{
    double size = fabs(figure->value);
    int decimals = size >= 1000 ? 0 : size >= 100 ? 1 : size >= 1 ? 2 : 3;
    if (isfinite(size))
        printf("%*.*f", width_of(figure), decimals, figure->value);
    else
        printf("%*s", width_of(figure), "-");
}

static void print_row(const task_t *task, const row_t *row)
{
    static const char *workload, *memory;
    if (task->workload->name != workload || task->arena->memory->name != memory)
        print_heading(task, row);
    workload = task->workload->name;
    memory = task->arena->memory->name;

    if (task->case_name)
        printf("%-*s", CASE_WIDTH, task->case_name);
    print_size(task->bytes);
    if (options.all_pairs) {
        char pair[32] = "all";
        if (!task->workload->everyone)
            snprintf(pair, sizeof pair, "%d,%d", task->leader, task->peer);
        printf("%-11s", pair);
    }
    printf("%-12s%-7s", row->library, *row->route ? row->route : "-");
    for (int i = 0; i < row->figures.count; i++)
        print_figure(&row->figures.items[i]);
    if (*row->products)
        printf("%10s", row->products);
    puts(row->wrong ? "  WRONG" : "  ok");
}

void report_row(const task_t *task, const row_t *row)
{
    if (job.rank != 0)
        return;
    if (options.json)
        json_row(stdout, task, row, !any_row);
    else
        print_row(task, row);
    fflush(stdout);
    if (output) {
        json_row(output, task, row, !any_row);
        json_checkpoint(output);
    }
    any_row = true;
}

void report_stop(void)
{
    if (job.rank == 0 && options.json)
        json_stop(stdout);
    if (!output)
        return;
    json_stop(output);
    if (ferror(output) | fclose(output))
        die("--output: cannot write '%s': %s", options.output, strerror(errno));
}
