/* The table of cases, which is in the same order in the parent and in every rank. */
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CASES 512

static const test_case_t *cases[MAX_CASES];
static int registered;

static bool comes_after(const test_case_t *a, const test_case_t *b)
{
    int files = strcmp(a->file, b->file);
    return files > 0 || (files == 0 && a->line > b->line);
}

void test_register(const test_case_t *test)
{
    if (registered == MAX_CASES) {
        fprintf(stderr, "more than %d cases: raise MAX_CASES\n", MAX_CASES);
        abort();
    }
    int at = registered++;
    for (; at > 0 && comes_after(cases[at - 1], test); at--)
        cases[at] = cases[at - 1];
    cases[at] = test;
}

int case_count(void)
{
    return registered;
}

const test_case_t *case_at(int index)
{
    return cases[index];
}

const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

void apply_env(const char *assignments, void (*set)(const char *name, const char *value))
{
    char name[64], value[128];
    int used = 0;
    while (assignments && sscanf(assignments, " %63[^=]=%127s%n", name, value, &used) == 2) {
        set(name, value);
        assignments += used;
    }
}
