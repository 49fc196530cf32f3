/* A process's place on its host, before it has met any other rank. */
#ifndef FERRY_BOOTSTRAP_LOCAL_RANK_H
#define FERRY_BOOTSTRAP_LOCAL_RANK_H

#include "base/settings.h"

/* Contacts nobody. FERRY_PENDING if only PMIx can tell. */
ferry_status_t fy_local_rank_read(const fy_settings_t *settings, int *local_rank);

#endif
