/* Keeps UCX off the application's stdout and signals, and turns its log into error messages. */
#ifndef FERRY_UCX_LOG_H
#define FERRY_UCX_LOG_H

#include "base/error.h"

#include <ucs/type/status.h>

/* While this is above zero, what UCX logs on this thread goes to Ferry's log and not to stdout. */
extern _Thread_local int fy_ucx_depth;

/* Forgets what UCX has logged on this thread, so that the next failure quotes only its own. */
void fy_ucx_clear_error(void);

/* Records a failure, with the first error that UCX has logged for it and a remedy. */
ferry_status_t fy_ucx_fail(ucs_status_t result, const char *doing);

#endif
