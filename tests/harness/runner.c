/* The parent: chooses the cases, runs them one at a time, and prints a line for each. */
#include "internal.h"

#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_SECONDS 14
#define FULL_SECONDS 900
#define EXIT_USAGE 2
#define EXIT_SKIP 77

/* When everything hangs, the first few failures say all there is to say. */
#define MS_SPENT_ON_FAILURES 45000

typedef struct {
    options_t options;
    bool list;
    char **patterns;
    int pattern_count;
    crew_t crew;
    int passed, failed, skipped, not_run;
    int64_t failing_ms;
    bool unavailable;
} run_t;

static const char usage[] =
    "usage: %s [options] [pattern | !pattern]...\n"
    "Runs the cases whose names start with a pattern (* and ? match) and with no !pattern.\n"
    "  --device=cpu|cuda  the device under test (cpu)\n"
    "  --full             the gigabyte and thousand-round forms, and no other case\n"
    "  --slowdown=N       multiply every deadline by N\n"
    "  --seed=N           for the cases that draw random numbers (1)\n"
    "  --list             print the names and run nothing\n";

static bool parse_number(const char *text, uint64_t lowest, uint64_t highest, uint64_t *number)
{
    char *end = NULL;
    *number = strtoull(text, &end, 10);
    return end != text && !*end && *number >= lowest && *number <= highest;
}

static bool parse_option(run_t *run, int letter)
{
    uint64_t number = 0;
    switch (letter) {
    case 'd':
        run->options.cuda = strcmp(optarg, "cuda") == 0;
        return run->options.cuda || strcmp(optarg, "cpu") == 0;
    case 'f':
        run->options.full = true;
        return true;
    case 'l':
        run->list = true;
        return true;
    case 's':
        return parse_number(optarg, 0, UINT64_MAX, &run->options.seed);
    case 'x':
        if (!parse_number(optarg, 1, 1000, &number))
            return false;
        run->options.slowdown = (int)number;
        return true;
    default:
        return false;
    }
}

static bool parse_arguments(run_t *run, int argc, char **argv)
{
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'},   {"full", no_argument, NULL, 'f'},
        {"list", no_argument, NULL, 'l'},           {"seed", required_argument, NULL, 's'},
        {"slowdown", required_argument, NULL, 'x'}, {NULL, 0, NULL, 0}};
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;)
        if (!parse_option(run, letter))
            return false;
    run->patterns = argv + optind;
    run->pattern_count = argc - optind;
    return true;
}

static bool starts_with_pattern(const char *name, const char *pattern)
{
    char open_ended[256];
    snprintf(open_ended, sizeof open_ended, "%s*", pattern);
    return fnmatch(open_ended, name, 0) == 0;
}

static bool is_named(const run_t *run, const char *name)
{
    bool any_wanted = false, wanted = false;
    for (int i = 0; i < run->pattern_count; i++) {
        const char *pattern = run->patterns[i];
        if (pattern[0] != '!') {
            any_wanted = true;
            wanted = wanted || starts_with_pattern(name, pattern);
        } else if (starts_with_pattern(name, pattern + 1)) {
            return false;
        }
    }
    return wanted || !any_wanted;
}

static bool belongs_to_run(const run_t *run, unsigned flags)
{
    if (flags & (run->options.cuda ? TEST_CPU : TEST_CUDA))
        return false;
    return run->options.full ? flags & (TEST_SCALES | TEST_FULL_ONLY) : !(flags & TEST_FULL_ONLY);
}

static const char *reason_to_skip(unsigned flags)
{
    if ((flags & TEST_OWN_QUEUES) && test_one_queue())
        return "all streams share one queue";
    if ((flags & TEST_ASYNC) && test_host_waits())
        return "the host does all waiting";
    if ((flags & TEST_UNSANITIZED) && SANITIZED)
        return "a sanitizer would distort it";
    return NULL;
}

static report_t execute(run_t *run, const test_case_t *test, order_t order)
{
    report_t report = {.kind = REPORT_SKIPPED};
    const char *reason = reason_to_skip(test->flags);
    if (reason) {
        snprintf(report.reason, sizeof report.reason, "%s", reason);
        return report;
    }
    if (!(test->flags & (TEST_FRESH | TEST_COLD)))
        return crew_run(&run->crew, order);

    crew_t fresh;
    crew_open(&fresh, test->env);
    report = crew_run(&fresh, order);
    if (!crew_close(&fresh))
        report.kind = REPORT_FAILED;
    return report;
}

static void record(run_t *run, const char *name, const report_t *report, int64_t ms)
{
    const char *verdict = "skip";
    if (report->kind == REPORT_PASSED) {
        verdict = "ok";
        run->passed++;
    } else if (report->kind == REPORT_FAILED) {
        verdict = "FAIL";
        run->failed++;
        run->failing_ms += ms;
    } else {
        run->skipped++;
        run->unavailable = report->kind == REPORT_UNAVAILABLE;
    }
    printf("%-4s %6.2fs %s%s%s\n", verdict, (double)ms / 1000, name, report->reason[0] ? ": " : "",
           report->reason);
}

static void consider(run_t *run, const test_case_t *test, order_t order)
{
    char name[256];
    const char *file = base_name(test->file);
    snprintf(name, sizeof name, "%.*s.%s/%d%s%s", (int)strcspn(file, "."), file, test->name,
             order.size, test->variants ? "/" : "",
             test->variants ? test->variants[order.variant] : "");
    if (!is_named(run, name))
        return;

    if (run->list) {
        puts(name);
    } else if (run->unavailable ||
               run->failing_ms > (int64_t)MS_SPENT_ON_FAILURES * run->options.slowdown) {
        run->not_run++;
    } else {
        int64_t start = test_now_ms();
        report_t report = execute(run, test, order);
        record(run, name, &report, test_now_ms() - start);
    }
}

static void consider_every_form(run_t *run, int index)
{
    const test_case_t *test = case_at(index);
    if (!belongs_to_run(run, test->flags))
        return;

    int seconds = test->seconds ? test->seconds : DEFAULT_SECONDS;
    order_t order = {.index = index, .options = run->options};
    order.seconds = (run->options.full ? FULL_SECONDS : seconds) * run->options.slowdown;
    for (int i = 0; i < COUNT(test->ranks) && test->ranks[i]; i++) {
        order.size = test->ranks[i];
        order.variant = 0;
        do
            consider(run, test, order);
        while (test->variants && test->variants[++order.variant]);
    }
}

static int summarise(const run_t *run)
{
    printf("%d passed, %d failed, %d skipped, %d not run\n", run->passed, run->failed, run->skipped,
           run->not_run);
    if (run->failed)
        return EXIT_FAILURE;
    if (run->passed)
        return EXIT_SUCCESS;
    if (run->skipped)
        return EXIT_SKIP;
    fprintf(stderr, "no case has such a name; see --list\n");
    return EXIT_USAGE;
}

int test_main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], RANK_OPTION) == 0)
        return rank_main();

    run_t run = {.options = {.slowdown = SANITIZED ? 4 : 1, .seed = 1}};
    if (!parse_arguments(&run, argc, argv)) {
        fprintf(stderr, usage, argv[0]);
        return EXIT_USAGE;
    }
    job.cuda = run.options.cuda;
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("UCX_NET_DEVICES", "lo", 1);
    setenv("UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1", 0);
#ifdef TEST_THREAD_SANITIZER
    /* UCX's hook on madvise takes a lock as a thread exits, after TSan has dropped that thread. */
    setenv("UCX_MEM_EVENTS", "n", 1);
#endif

    crew_open(&run.crew, NULL);
    for (int index = 0; index < case_count(); index++)
        consider_every_form(&run, index);
    if (!crew_close(&run.crew))
        run.failed++;
    return run.list ? EXIT_SUCCESS : summarise(&run);
}
