#include "base/log.h"
#include "ucx/log.h"

#include "base/descriptors.h"
#include "base/list.h"
#include "ucx/shortage.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

_Thread_local int fy_ucx_depth;
static _Thread_local char first_error[256];
static bool user_reads_log;

/* UCX's own thread accepts and drops Ferry's connections. */
static bool on_ucx_thread(void)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return !strcmp(name, "async");
}

/* Returns whether the line has gone to Ferry's log. */
static bool take_line(ucs_log_level_t level, const char *format, va_list arguments)
{
    char text[sizeof first_error];
    if (level > UCS_LOG_LEVEL_DIAG || level == UCS_LOG_LEVEL_FATAL ||
        (!fy_ucx_depth && !on_ucx_thread()))
        return false;
    vsnprintf(text, sizeof text, format, arguments);
    if (level <= UCS_LOG_LEVEL_WARN)
        fy_ucx_note_shortage(text);
    if (level <= UCS_LOG_LEVEL_WARN && !first_error[0])
        memcpy(first_error, text, sizeof text);
    if (!user_reads_log)
        fy_log_later(FERRY_LOG_INFO, "UCX: %s", text);
    return !user_reads_log;
}

static ucs_log_func_rc_t on_ucx_log(const char *file, unsigned line, const char *function,
                                    ucs_log_level_t level,
                                    const ucs_log_component_config_t *component, const char *format,
                                    va_list arguments)
{
    (void)file, (void)line, (void)function, (void)component;
    int number = errno; /* for the %m of the next handler */
    va_list copy;
    va_copy(copy, arguments);
    bool passes = !take_line(level, format, copy) && fy_stdio_takes_text(STDOUT_FILENO) &&
                  fy_stdio_takes_text(STDERR_FILENO);
    va_end(copy);
    errno = number;
    return passes ? UCS_LOG_FUNC_RC_CONTINUE : UCS_LOG_FUNC_RC_STOP;
}

/* libucs takes these signals when it is loaded, which linking Ferry would otherwise cause. */
static void return_signals(void)
{
    static const int faults[] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE};
    if (!getenv("UCX_DEBUG_SIGNO"))
        ucs_debug_disable_signal(SIGHUP);
    if (getenv("UCX_HANDLE_ERRORS") || getenv("UCX_ERROR_SIGNALS"))
        return;
    for (size_t i = 0; i < FY_COUNT(faults); i++)
        ucs_debug_disable_signal(faults[i]);
}

__attribute__((constructor)) static void install_handlers(void)
{
    ucs_log_push_handler(on_ucx_log);
    fy_ucx_depth++;
    return_signals();
    fy_ucx_depth--;
    fy_ucx_clear_error();
    user_reads_log = getenv("UCX_LOG_LEVEL") || getenv("UCX_LOG_FILE");
}

void fy_ucx_clear_error(void)
{
    first_error[0] = '\0';
}

ferry_status_t fy_ucx_fail(ucs_status_t result, const char *doing)
{
    ferry_status_t status = FERRY_ERR_NOMEM;
    const char *remedy = "";
    const char *shortage = fy_ucx_shortage_in(first_error);
    if (strstr(first_error, "/dev/shm") || strstr(first_error, "No space left") ||
        (result == UCS_ERR_NO_MEMORY && !shortage)) {
        remedy = "free memory or enlarge /dev/shm, or set UCX_TLS=tcp";
    } else if (shortage) {
        remedy = shortage;
    } else {
        status = FERRY_ERR_TRANSPORT;
        if (result == UCS_ERR_UNREACHABLE || result == UCS_ERR_NO_DEVICE)
            remedy = "check UCX_NET_DEVICES and UCX_TLS";
    }
    bool quote = first_error[0];
    fy_set_error("UCX failed %s: %s%s%s%s%s%s", doing, ucs_status_string(result), quote ? " (" : "",
                 first_error, quote ? ")" : "", remedy[0] ? "; " : "", remedy);
    fy_ucx_clear_error();
    return status;
}
