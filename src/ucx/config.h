/* What Ferry asks of UCX, wherever the user has set nothing. docs/networks.md has the list. */
#ifndef FERRY_UCX_CONFIG_H
#define FERRY_UCX_CONFIG_H

#include "base/error.h"
#include "ucx/options.h"

#include <ucp/api/ucp.h>

/* The caller releases `config`. */
ferry_status_t fy_config_make(const fy_worker_options_t *options, ucp_config_t **config);

#endif
