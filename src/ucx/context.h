/* The UCP context, with Ferry's defaults wherever the user has set nothing. */
#ifndef FERRY_UCX_CONTEXT_H
#define FERRY_UCX_CONTEXT_H

#include "ucx/worker.h"

#include <ucp/api/ucp.h>

ferry_status_t fy_context_create(const fy_worker_options_t *options, ucp_context_h *context);
bool fy_context_takes_gpu_memory(ucp_context_h context);

#endif
