#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static atomic_int threshold = FERRY_LOG_WARN;
static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;
static ferry_log_fn sink;
static void *sink_context;

void ferry_set_log_callback(ferry_log_fn callback, void *context)
{
    pthread_mutex_lock(&sink_lock);
    sink = callback;
    sink_context = context;
    pthread_mutex_unlock(&sink_lock);
}

void fy_log_set_level(ferry_log_level_t level)
{
    atomic_store(&threshold, (int)level);
}

void fy_log(ferry_log_level_t level, const char *format, ...)
{
    static const char *const names[] = {"", "error", "warning", "info", "debug"};
    if ((int)level > atomic_load_explicit(&threshold, memory_order_relaxed))
        return;

    char line[FY_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&sink_lock);
    if (sink)
        sink(sink_context, level, line);
    else
        fprintf(stderr, "ferry[%d] %s: %s\n", (int)getpid(), names[level], line);
    pthread_mutex_unlock(&sink_lock);
}
