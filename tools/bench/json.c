#include "json.h"

#include "job.h"
#include "options.h"

#include <math.h>

/* Raised when a field changes its meaning or goes; new fields do not raise it. */
enum {
    FORMAT_VERSION = 1
};

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

/* Writes a member that is not the first of its object. An empty text is null. */
static void text_member(FILE *file, const char *name, const char *text)
{
    fprintf(file, ", \"%s\": %s", name, *text ? "\"" : "null");
    for (const char *at = text; *at; at++) {
        if (*at == '"' || *at == '\\' || (unsigned char)*at < ' ')
            fprintf(file, "\\u%04x", *at);
        else
            fputc(*at, file);
    }
    if (*text)
        fputc('"', file);
}

void json_start(FILE *file)
{
    fprintf(file, "{\"version\": %d,\n \"job\": {\"ranks\": %d, \"hosts\": %d, \"tcp\": %s",
            FORMAT_VERSION, job.size, job.hosts, truth(options.tcp));
    text_member(file, "gpu", job.gpu);
    fprintf(file, ", \"shared_gpu\": %s, \"mps\": %s},\n \"libraries\": [", truth(job.shared_gpu),
            job.mps < 0 ? "null" : truth(job.mps));
    for (size_t i = 0, written = 0; libraries[i]; i++) {
        const library_state_t *state = library_state(libraries[i]);
        if (!state)
            continue;
        fprintf(file, "%s\n  {\"name\": \"%s\"", written++ ? "," : "", libraries[i]->name);
        text_member(file, state->usable ? "version" : "skipped", state->text);
        fputc('}', file);
    }
    fputs("],\n \"rows\": [", file);
}

void json_row(FILE *file, const task_t *task, const row_t *row, bool first)
{
    fprintf(file, "%s\n  {\"workload\": \"%s\"", first ? "" : ",", task->workload->name);
    if (task->case_name)
        text_member(file, "case", task->case_name);
    text_member(file, "memory", task->arena->memory->name);
    fprintf(file, ", \"bytes\": %zu", task->bytes);
    if (!task->workload->everyone)
        fprintf(file, ", \"pair\": [%d, %d]", task->leader, task->peer);
    text_member(file, "library", row->library);
    text_member(file, "route", row->route);
    if (*row->products)
        text_member(file, "products", row->products);
    fprintf(file, ", \"batches\": %d, \"rounds\": %d, \"data_ok\": %s", row->batches, row->rounds,
            truth(!row->wrong));
    for (int i = 0; i < row->figures.count; i++) {
        const figure_t *figure = &row->figures.items[i];
        if (isfinite(figure->value))
            fprintf(file, ", \"%s\": %.8g", figure->name, figure->value);
    }
    fputc('}', file);
}

void json_stop(FILE *file)
{
    fputs("\n ]}\n", file);
    fflush(file);
}

void json_checkpoint(FILE *file)
{
    long position = ftell(file);
    if (position < 0)
        return;
    json_stop(file);
    fseek(file, position, SEEK_SET);
}
