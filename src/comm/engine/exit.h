/* A process may exit without destroying its communicators. These calls need no lock. */
#ifndef FERRY_COMM_ENGINE_EXIT_H
#define FERRY_COMM_ENGINE_EXIT_H

#include "comm/engine/engine.h"

/* The threads of a registered engine are stopped before UCX's destructors run. */
void fy_exit_register(fy_engine_t *engine);
void fy_exit_unregister(fy_engine_t *engine);

/* CUDA's own exit handler may unmap the flags, so one of ours must run before it. */
void fy_exit_watch_gpus(void);

/* That handler. */
void fy_exit_leave_gpus(void);

#endif
