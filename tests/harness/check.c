/* Checks, and what a rank prints when one fails. */
#include "internal.h"

#include <execinfo.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Thread_local bool on_main_thread;
static _Thread_local const char *at_file = "";
static _Thread_local int at_line;
static _Thread_local char note[NOTE_MAX];

static void print_stack(int signal, siginfo_t *info, void *context)
{
    (void)context;
    void *frames[24];
    /* checks_start has loaded the unwinder, and the process is about to end either way. */
    int depth = backtrace(frames, COUNT(frames));
    if (depth > 2)
        backtrace_symbols_fd(frames + 2, depth - 2, STDERR_FILENO);
    if (signal != STACK_SIGNAL || info->si_code != SI_TKILL) {
        sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        raise(signal);
    }
}

/* A handler that is already there stays, be it a sanitizer's or one that a case should find. */
void checks_start(void)
{
    static const int crashes[] = {STACK_SIGNAL, SIGSEGV, SIGBUS, SIGABRT};
    const struct sigaction print = {.sa_sigaction = print_stack, .sa_flags = SA_SIGINFO};
    void *frame = NULL;
    backtrace(&frame, 1);
    for (int i = 0; i < COUNT(crashes); i++) {
        struct sigaction old;
        if (sigaction(crashes[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(crashes[i], &print, NULL);
    }
    on_main_thread = true;
}

static void keep_log_line(void *log, ferry_log_level_t level, const char *line)
{
    size_t used = strlen(log);
    (void)level;
    if (used + strlen(line) + 16 > LOG_MAX)
        used = 0;
    snprintf((char *)log + used, LOG_MAX - used, "\n    logged: %s", line);
}

/* Many cases provoke errors, so the log goes to stderr only if the user has asked for it. */
void checks_reset(void)
{
    ferry_set_log_callback(getenv("FERRY_LOG") ? NULL : keep_log_line, shared->ranks[job.rank].log);
    at_file = "";
    note[0] = '\0';
}

void test_at(const char *file, int line)
{
    if (on_main_thread) {
        rank_state_t *state = &shared->ranks[job.rank];
        if (file != at_file)
            snprintf(state->file, sizeof state->file, "%s", base_name(file));
        state->line = line;
    }
    at_file = file;
    at_line = line;
}

void test_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    if (on_main_thread)
        memcpy(shared->ranks[job.rank].note, note, sizeof note);
}

const char *test_current_note(void)
{
    return note;
}

void print_pending_transfers(void)
{
    char dump[1500];
    if (on_main_thread && job.comm && ferry_comm_dump(job.comm, dump, sizeof dump) > 0)
        fprintf(stderr, "  rank %d: dump: %s\n", job.rank, dump);
}

void test_fail(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "  rank %d: %s:%d: %s\n%s%s%s    last error: %s\n", job.rank,
            base_name(at_file), at_line, text, note[0] ? "    during: " : "", note,
            note[0] ? "\n" : "", ferry_last_error());
    tell_parent(&(report_t){.kind = REPORT_FAILED});
    print_pending_transfers();
    _exit(EXIT_FAILURE);
}

void test_check_status(ferry_status_t got, ferry_status_t expected, const char *call)
{
    if (got != expected)
        test_fail("%s gave \"%s\", not \"%s\"", call, ferry_status_string(got),
                  ferry_status_string(expected));
}

void test_check_equal(int64_t got, int64_t expected, const char *expression)
{
    if (got != expected)
        test_fail("%s is %" PRId64 ", not %" PRId64, expression, got, expected);
}

void test_check_at_most(int64_t got, int64_t limit, const char *expression)
{
    if (got > limit)
        test_fail("%s is %" PRId64 ", more than %" PRId64, expression, got, limit);
}

void test_check_text(const char *text, const char *format, ...)
{
    char wanted[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(wanted, sizeof wanted, format, arguments);
    va_end(arguments);
    if (!strstr(text, wanted))
        test_fail("\"%s\" is missing from \"%s\"", wanted, text);
}
