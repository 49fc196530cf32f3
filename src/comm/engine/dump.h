/* The socket through which `ferry-info --dump` asks a running job what it waits for. */
#ifndef FERRY_COMM_ENGINE_DUMP_H
#define FERRY_COMM_ENGINE_DUMP_H

#include "comm/engine/engine.h"

/* Failing to make it costs only the dump. */
void fy_dump_listen(fy_engine_t *engine);
void fy_dump_serve(fy_engine_t *engine);

#endif
