/* What the files of this folder share: the configured context, and UCX's log. */
#ifndef FERRY_UCX_CONTEXT_H
#define FERRY_UCX_CONTEXT_H

#include "ucx/worker.h"

#include <ucp/api/ucp.h>

ferry_status_t fy_context_create(const fy_worker_options_t *options, ucp_context_h *context);
bool fy_context_takes_gpu_memory(ucp_context_h context);

/* Adds a space and "transport/device" for each. */
void fy_context_list_resources(ucp_context_h context, fy_text_t *text);
bool fy_context_relies_on_tcp(ucp_context_h context, bool remote_peers);

/* While this is above zero, what UCX logs on this thread goes to Ferry's log and not to stdout. */
extern _Thread_local int fy_ucx_depth;

/* Forgets what UCX has logged on this thread, so that the next failure quotes only its own. */
void fy_ucx_clear_error(void);

/* Records a failure, with the first error that UCX has logged for it and a remedy. */
ferry_status_t fy_ucx_fail(ucs_status_t result, const char *doing);

#endif
