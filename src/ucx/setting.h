/* Asks UCX how a transport is set: by its defaults, ucx.conf and the environment together. */
#ifndef FERRY_UCX_SETTING_H
#define FERRY_UCX_SETTING_H

#include <stdbool.h>
#include <stddef.h>

/* As for "tcp" and "PORT_RANGE". False if this UCX lacks either. */
bool fy_ucx_setting(const char *transport, const char *key, char *value, size_t capacity);

#endif
