/* Log lines, to stderr or to the user's callback. */
#ifndef FERRY_BASE_LOG_H
#define FERRY_BASE_LOG_H

#include "base/error.h"

#include <stdatomic.h>

void fy_log_set_level(ferry_log_level_t level);
void fy_log(ferry_log_level_t level, const char *format, ...) FY_PRINTF(2, 3);

/* For a thread that must not wait for the user's callback or for stderr. Another thread, which
 * exists only while there are such lines, writes it. */
void fy_log_later(ferry_log_level_t level, const char *format, ...) FY_PRINTF(2, 3);

/* Waits for those lines, but never beyond 0.1 s after the latest. */
void fy_log_flush(void);

/* These two warn the first time that the process passes their line. */
#define fy_warn_once(...) FY_WARN_ONCE(fy_log, __VA_ARGS__)
#define fy_warn_once_later(...) FY_WARN_ONCE(fy_log_later, __VA_ARGS__)
#define FY_WARN_ONCE(log, ...)                                                                     \
    do {                                                                                           \
        static atomic_flag warned = ATOMIC_FLAG_INIT;                                              \
        if (!atomic_flag_test_and_set(&warned))                                                    \
            log(FERRY_LOG_WARN, __VA_ARGS__);                                                      \
    } while (0)

#endif
