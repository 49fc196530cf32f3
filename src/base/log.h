/* Log lines, to stderr or to the user's callback. */
#ifndef FERRY_BASE_LOG_H
#define FERRY_BASE_LOG_H

#include "base/error.h"

#include <stdatomic.h>

void fy_log_set_level(ferry_log_level_t level);
void fy_log(ferry_log_level_t level, const char *format, ...) FY_PRINTF(2, 3);

/* Warns the first time that the process passes this line. */
#define fy_warn_once(...)                                                                          \
    do {                                                                                           \
        static atomic_flag warned = ATOMIC_FLAG_INIT;                                              \
        if (!atomic_flag_test_and_set(&warned))                                                    \
            fy_log(FERRY_LOG_WARN, __VA_ARGS__);                                                   \
    } while (0)

#endif
