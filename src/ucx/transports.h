/* Which transports a context has. Those of an endpoint are declared in worker.h. */
#ifndef FERRY_UCX_TRANSPORTS_H
#define FERRY_UCX_TRANSPORTS_H

#include "base/text.h"

#include <stdbool.h>
#include <ucp/api/ucp.h>

/* Adds a space and "transport/device" for each. */
void fy_context_list_resources(ucp_context_h context, fy_text_t *text);

/* The set of those that kinds.h knows. */
uint32_t fy_context_transports(ucp_context_h context);
bool fy_context_relies_on_tcp(ucp_context_h context, bool remote_peers);

#endif
