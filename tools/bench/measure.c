#include "measure.h"

#include "job.h"
#include "options.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* One library's batches. */
typedef struct {
    channel_t channel;
    int rounds;
    bool wrong;
    const char *products;
    int batches;
    figures_t *figures; /* of each batch */
    double *samples;
    size_t sample_count;
} series_t;

static bool takes_part(const task_t *task)
{
    return task->workload->everyone || job.rank == task->leader || job.rank == task->peer;
}

static void select_library(const series_t *series)
{
    if (series->channel.library->select)
        series->channel.library->select();
}

/* Returns the length of the timed part on the leader, the same on every rank. */
static double run_batch(const task_t *task, series_t *series, bool keep)
{
    static uint32_t seed;
    bool leader = job.rank == task->leader;
    int other = leader ? task->peer : task->leader;
    batch_t batch = {.channel = series->channel,
                     .device = task->arena->memory->device,
                     .bytes = task->bytes,
                     .rounds = series->rounds,
                     .case_index = task->case_index,
                     .seed = ++seed,
                     .leader = leader,
                     .peer = task->workload->everyone ? -1 : other,
                     .samples = series->samples + series->sample_count};
    select_library(series);
    if (takes_part(task))
        task->workload->run(&batch);
    series->wrong |= batch.wrong;
    series->products = batch.products;
    if (keep) {
        series->figures[series->batches++] = batch.figures;
        series->sample_count += (size_t)batch.sample_count;
    }
    return job_max(leader ? batch.seconds : 0);
}

/* Warms up, then lengthens the batch until it fills its share of the time budget. */
static void calibrate(const task_t *task, series_t *series)
{
    double target = options.seconds / options.batches;
    int limit = task->workload->max_rounds;
    run_batch(task, series, false);
    while (series->rounds < limit) {
        double fitting = series->rounds * target / run_batch(task, series, false);
        bool reliable = fitting <= 8 * series->rounds;
        series->rounds = (int)fmax(1, fmin(reliable ? fitting : 8 * series->rounds, limit));
        if (reliable)
            break;
    }
}

static void find_route(const task_t *task, const series_t *series, row_t *row)
{
    const library_t *library = series->channel.library;
    bool leader = job.rank == task->leader;
    const char *route = series->channel.staged ? "pinned" : "";
    select_library(series);
    if (library->route && (leader || job.rank == task->peer))
        route = library->route(&(transfer_t){!leader, leader ? task->peer : task->leader,
                                             task->arena->base, task->bytes});
    snprintf(row->route, sizeof row->route, "%s", route);
}

static void take_medians(series_t *series, figures_t *medians)
{
    double values[BATCH_LIMIT];
    for (int i = 0; i < series->figures[0].count; i++) {
        for (int batch = 0; batch < series->batches; batch++)
            values[batch] = series->figures[batch].items[i].value;
        figures_add(medians, series->figures[0].items[i].name,
                    percentile(values, (size_t)series->batches, 0.5));
        if (i == 0 && !isnan(figures_find(medians, "median_us")))
            figures_add(medians, "p99_us", percentile(series->samples, series->sample_count, 0.99));
    }
}

static row_t summarise(const task_t *task, series_t *series)
{
    row_t row = {.batches = series->batches, .rounds = series->rounds};
    snprintf(row.library, sizeof row.library, "%s", series->channel.library->name);
    snprintf(row.products, sizeof row.products, "%s", series->products ? series->products : "");
    row.wrong = job_max(series->wrong) > 0;
    find_route(task, series, &row);
    take_medians(series, &row.figures);
    job_broadcast(&row, sizeof row, task->leader);
    return row;
}

/* If `base` ran, gives every other row the figure `name`: its time over that of `base`. */
static void compare_with(const library_t *base, const char *name, const series_t *series,
                         row_t *rows, size_t count)
{
    size_t own = 0;
    while (own < count && series[own].channel.library != base)
        own++;
    if (count < 2 || own == count)
        return;
    double time = figures_find(&rows[own].figures, "median_us");
    for (size_t i = 0; !isnan(time) && i < count; i++)
        figures_add(&rows[i].figures, name,
                    i == own ? NAN : figures_find(&rows[i].figures, "median_us") / time);
}

static bool can_run(const task_t *task, const library_t *library)
{
    const library_state_t *state = library_state(library);
    const device_t *device = task->arena->memory->device;
    bool has_streams = library->knows_streams && device->stream.kind != FERRY_STREAM_NONE;
    if (!state || !state->usable || library_objection(library, task->arena->memory))
        return false;
    bool has_columns = library->swap_columns && !channel_stages(library, device);
    return (device->is_gpu || !library->gpu_only) &&
           (library == &ferry_library || !task->workload->ferry_only) &&
           (library->collectives || !task->workload->needs_collectives) &&
           (library->run_ops || !task->workload->needs_ops) &&
           (has_columns || !task->workload->needs_columns) &&
           (has_streams || !task->workload->needs_streams) &&
           (!task->workload->needs_graphs || task->arena->memory->device->capture);
}

static void stand_by(const task_t *task)
{
    for (size_t i = 0; libraries[i]; i++)
        if (libraries[i]->stand_by)
            libraries[i]->stand_by(can_run(task, libraries[i]));
}

size_t measure(const task_t *task, row_t rows[ROW_LIMIT])
{
    size_t batches = task->workload->once ? 1 : (size_t)options.batches, count = 0;
    series_t series[ROW_LIMIT];
    stand_by(task);
    for (size_t i = 0; libraries[i] && count < ROW_LIMIT; i++) {
        if (!can_run(task, libraries[i]))
            continue;
        series[count] = (series_t){
            .channel = channel_open(libraries[i], task->arena),
            .rounds = task->workload->fixed_rounds ? task->workload->max_rounds : 1,
            .figures = allocate(batches, sizeof(figures_t)),
            .samples = allocate(batches * (size_t)task->workload->max_rounds, sizeof(double))};
        if (!task->workload->once)
            calibrate(task, &series[count]);
        count++;
    }
    /* The libraries also take turns at going first. */
    for (size_t batch = 0; batch < batches; batch++)
        for (size_t i = 0; i < count; i++)
            run_batch(task, &series[(batch + i) % count], true);
    for (size_t i = 0; i < count; i++) {
        rows[i] = summarise(task, &series[i]);
        free(series[i].samples);
        free(series[i].figures);
    }
    compare_with(&ferry_library, "ferry_speedup", series, rows, count);
    compare_with(&ferry_poll_library, "poll_speedup", series, rows, count);
    return count;
}
