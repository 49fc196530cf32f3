/* Finds the other ranks of the job and exchanges a few bytes with them, before UCX is up. */
#ifndef FERRY_BOOTSTRAP_BOOTSTRAP_H
#define FERRY_BOOTSTRAP_BOOTSTRAP_H

#include "base/settings.h"
#include "bootstrap/record.h"

typedef struct fy_bootstrap fy_bootstrap_t;

/* Uses config->allgather if it is set, and the launcher otherwise. `config` is complete and
 * valid. settings->bootstrap_timeout bounds the open and all of the exchanges together. */
ferry_status_t fy_bootstrap_open(const ferry_config_t *config, const fy_settings_t *settings,
                                 fy_bootstrap_t **bootstrap);
void fy_bootstrap_close(fy_bootstrap_t *bootstrap);

int fy_bootstrap_rank(const fy_bootstrap_t *bootstrap);
int fy_bootstrap_size(const fy_bootstrap_t *bootstrap);

/* Gathers blobs whose lengths may differ, up to 1 MiB each. A rank whose set-up has failed passes
 * that status as `mine` and no blob: it gets `mine` back with ferry_last_error unchanged, and
 * every other rank gets FERRY_ERR_BOOTSTRAP with that rank's number and message. */
ferry_status_t fy_bootstrap_exchange(fy_bootstrap_t *bootstrap, ferry_status_t mine,
                                     const void *blob, size_t bytes, fy_gathered_t *all);

/* As ferry_launcher_local_rank. */
ferry_status_t fy_bootstrap_local_rank(const fy_settings_t *settings, int *local_rank);

/* Says which launcher would be used, and the rank and size that it gives. Contacts nobody. */
void fy_bootstrap_describe(const fy_settings_t *settings, fy_text_t *text);

#endif
