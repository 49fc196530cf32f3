/* What the layers below call in this one. */
#ifndef FERRY_COMM_WINDOW_HOOKS_H
#define FERRY_COMM_WINDOW_HOOKS_H

#include "comm/request/window_hooks.h"

extern const fy_window_hooks_t fy_window_hooks;

#endif
