/* Makes an engine with its first communicator, and destroys it. */
#ifndef FERRY_COMM_ENGINE_LIFECYCLE_H
#define FERRY_COMM_ENGINE_LIFECYCLE_H

#include "comm/engine/engine.h"

/* `config` is complete. If `mine` is an error, the other ranks are told, and it is returned. */
ferry_status_t fy_engine_create_unlocked(const ferry_config_t *config,
                                         const fy_settings_t *settings, ferry_status_t mine,
                                         bool expects_dynamic_peers,
                                         const fy_window_hooks_t *windows, ferry_comm_t **world);

/* Once its last communicator is gone. */
void fy_engine_destroy_unlocked(fy_engine_t *engine);

#endif
