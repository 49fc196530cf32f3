#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[FY_ERROR_MAX];

const char *ferry_last_error(void)
{
    return last_error;
}

void fy_set_error(const char *format, ...)
{
    char line[FY_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    memcpy(last_error, line, strlen(line) + 1);
}

static const char *remedy_for(int number)
{
    switch (number) {
    case EMFILE:
    case ENFILE:
        return "raise the descriptor limit (ulimit -n)";
    case ENOMEM:
        return "free memory or raise the memory limits (ulimit -v, ulimit -l)";
    case ENOSPC:
        return "enlarge /dev/shm or raise kernel.shmmni and kernel.shmall";
    default:
        return NULL;
    }
}

ferry_status_t fy_fail_errno(ferry_status_t status, int number, const char *format, ...)
{
    char doing[FY_ERROR_MAX];
    char scratch[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(doing, sizeof doing, format, arguments);
    va_end(arguments);

    const char *cause = strerror_r(number, scratch, sizeof scratch);
    const char *remedy = remedy_for(number);
    if (remedy)
        return fy_fail(FERRY_ERR_NOMEM, "%s: %s; %s", doing, cause, remedy);
    return fy_fail(status, "%s: %s", doing, cause);
}
