#include "base/log.h"

#include "base/descriptors.h"
#include "base/fork.h"
#include "base/list.h"
#include "base/thread.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FLUSH_TIME (100 * FY_MS)

enum {
    QUEUED_MAX = 1024 /* further lines are dropped, and counted */
};

typedef struct {
    fy_list_t node;
    ferry_log_level_t level;
    char text[FY_ERROR_MAX];
} line_t;

static atomic_int threshold = FERRY_LOG_WARN;
static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;
static ferry_log_fn sink;
static void *sink_context;

static struct {
    pthread_mutex_t lock;
    fy_list_t lines;
    size_t count, dropped;
    int64_t flush_until;
    pthread_t thread;
    bool joinable, writing;
    atomic_bool unflushed;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .lines = {&queue.lines, &queue.lines}};

/* The parent writes the lines that are queued. */
FY_IN_FORKED_CHILD(forget_lines)
{
    pthread_mutex_init(&sink_lock, NULL);
    pthread_mutex_init(&queue.lock, NULL);
    fy_list_init(&queue.lines);
    queue.count = queue.dropped = 0;
    queue.joinable = queue.writing = false;
}

void ferry_set_log_callback(ferry_log_fn callback, void *context)
{
    fy_log_flush();
    pthread_mutex_lock(&sink_lock);
    sink = callback;
    sink_context = context;
    pthread_mutex_unlock(&sink_lock);
}

void fy_log_set_level(ferry_log_level_t level)
{
    atomic_store(&threshold, (int)level);
}

static bool is_wanted(ferry_log_level_t level)
{
    return (int)level <= atomic_load_explicit(&threshold, memory_order_relaxed);
}

void fy_log(ferry_log_level_t level, const char *format, ...)
{
    static const char *const names[] = {"", "error", "warning", "info", "debug"};
    if (!is_wanted(level))
        return;

    char line[FY_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&sink_lock);
    if (sink)
        sink(sink_context, level, line);
    else if (fy_stdio_takes_text(STDERR_FILENO))
        fprintf(stderr, "ferry[%d] %s: %s\n", (int)getpid(), names[level], line);
    pthread_mutex_unlock(&sink_lock);
}

static void *write_queue(void *writing)
{
    pthread_mutex_lock(&queue.lock);
    for (fy_list_t *node; (node = fy_list_pop(&queue.lines));) {
        line_t *line = FY_OWNER(node, line_t, node);
        size_t dropped = queue.dropped;
        queue.dropped = 0;
        queue.count--;
        pthread_mutex_unlock(&queue.lock);
        fy_log(line->level, "%s", line->text);
        if (dropped)
            fy_log(FERRY_LOG_WARN, "%zu lines were dropped while the log was blocked", dropped);
        free(line);
        pthread_mutex_lock(&queue.lock);
    }
    if (writing)
        *(bool *)writing = false;
    pthread_mutex_unlock(&queue.lock);
    return NULL;
}

static bool writer_is_busy(void)
{
    if (queue.writing)
        return true;
    if (queue.joinable)
        pthread_join(queue.thread, NULL);
    queue.joinable = false;
    return false;
}

void fy_log_later(ferry_log_level_t level, const char *format, ...)
{
    line_t *line = is_wanted(level) ? malloc(sizeof *line) : NULL;
    if (!line)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line->text, sizeof line->text, format, arguments);
    va_end(arguments);
    line->level = level;

    pthread_mutex_lock(&queue.lock);
    if (queue.count < QUEUED_MAX) {
        fy_list_append(&queue.lines, &line->node);
        queue.count++;
        queue.flush_until = fy_now() + FLUSH_TIME;
    } else {
        free(line);
        queue.dropped++;
    }
    if (!writer_is_busy() &&
        fy_thread_start(&queue.thread, "ferry-log", write_queue, &queue.writing) == FERRY_OK)
        queue.joinable = queue.writing = true;
    queue.unflushed = true;
    pthread_mutex_unlock(&queue.lock);
}

/* If no thread could be had, the caller writes the lines. */
__attribute__((destructor)) void fy_log_flush(void)
{
    if (!atomic_load_explicit(&queue.unflushed, memory_order_relaxed))
        return;
    pthread_mutex_lock(&queue.lock);
    int64_t until = queue.flush_until;
    while (writer_is_busy() && fy_now() < until) {
        pthread_mutex_unlock(&queue.lock);
        fy_sleep(20 * FY_US);
        pthread_mutex_lock(&queue.lock);
    }
    bool orphaned = !queue.joinable && queue.count;
    queue.unflushed = queue.joinable;
    pthread_mutex_unlock(&queue.lock);
    if (orphaned)
        write_queue(NULL);
}
