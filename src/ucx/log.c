#include "base/log.h"
#include "ucx/log.h"

#include "base/list.h"

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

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

static ucs_log_func_rc_t on_ucx_log(const char *file, unsigned line, const char *function,
                                    ucs_log_level_t level,
                                    const ucs_log_component_config_t *component, const char *format,
                                    va_list arguments)
{
    (void)file, (void)line, (void)function, (void)component;
    if (level > UCS_LOG_LEVEL_DIAG || level == UCS_LOG_LEVEL_FATAL)
        return UCS_LOG_FUNC_RC_CONTINUE;
    if (!fy_ucx_depth && (user_reads_log || !on_ucx_thread()))
        return UCS_LOG_FUNC_RC_CONTINUE;

    char text[sizeof first_error];
    va_list copy;
    va_copy(copy, arguments);
    vsnprintf(text, sizeof text, format, copy);
    va_end(copy);
    if (level <= UCS_LOG_LEVEL_WARN && !first_error[0])
        memcpy(first_error, text, sizeof text);
    if (user_reads_log)
        return UCS_LOG_FUNC_RC_CONTINUE;
    fy_log_later(FERRY_LOG_INFO, "UCX: %s", text);
    return UCS_LOG_FUNC_RC_STOP;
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
    if (strstr(first_error, "Too many open files") || strstr(first_error, "descriptors")) {
        remedy = "; raise the descriptor limit (ulimit -n)";
    } else if (strstr(first_error, "/dev/shm") || strstr(first_error, "No space left") ||
               result == UCS_ERR_NO_MEMORY) {
        remedy = "; free memory or enlarge /dev/shm, or set UCX_TLS=tcp";
    } else {
        status = FERRY_ERR_TRANSPORT;
        if (result == UCS_ERR_UNREACHABLE || result == UCS_ERR_NO_DEVICE)
            remedy = "; check UCX_NET_DEVICES and UCX_TLS";
    }
    bool quote = first_error[0];
    fy_set_error("UCX failed %s: %s%s%s%s%s", doing, ucs_status_string(result), quote ? " (" : "",
                 first_error, quote ? ")" : "", remedy);
    fy_ucx_clear_error();
    return status;
}
