/* The calling thread's latest failure, as ferry_last_error returns it. */
#ifndef FERRY_BASE_ERROR_H
#define FERRY_BASE_ERROR_H

#include <ferry.h>
#include <stdbool.h>

#define FY_PRINTF(string, first) __attribute__((format(printf, string, first)))

enum {
    FY_ERROR_MAX = 2048
};

/* False for FERRY_OK, FERRY_PENDING and a number that is no status. */
bool fy_status_is_error(ferry_status_t status);

/* The arguments may include ferry_last_error(), to put a cause in context. */
void fy_set_error(const char *format, ...) FY_PRINTF(1, 2);

/* Records why a call fails and yields `status`: return fy_fail(FERRY_ERR_INVALID, "tag %d", tag).
 * It is a macro so that the compiler and the analyser can see the result. */
#define fy_fail(status, ...) (fy_set_error(__VA_ARGS__), (status))

/* Records a failed system call: what was being done, errno's text and, where `number` means that
 * a resource ran out, the limit to raise. Those cases yield FERRY_ERR_NOMEM, others `status`. */
ferry_status_t fy_fail_errno(ferry_status_t status, int number, const char *format, ...)
    FY_PRINTF(3, 4);

#define fy_fail_memory(what) fy_fail(FERRY_ERR_NOMEM, "out of host memory for %s", what)

#endif
