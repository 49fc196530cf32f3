/* Connects the layers: what each frame means, and what each run queue runs. */
#ifndef FERRY_COMM_ENGINE_DISPATCH_H
#define FERRY_COMM_ENGINE_DISPATCH_H

#include "comm/transport/link.h"

extern const fy_link_events_t fy_link_events;
extern const fy_handler_t fy_queue_handlers[FY_QUEUES];

#endif
