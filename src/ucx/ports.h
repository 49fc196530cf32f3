/* Finds a port for a worker in UCX_TCP_PORT_RANGE. */
#ifndef FERRY_UCX_PORTS_H
#define FERRY_UCX_PORTS_H

#include "base/error.h"

#include <stdbool.h>

typedef struct {
    int first, last;
    int choice;
    bool is_free; /* the choice was, a moment ago; if not, neither was any other */
} fy_ports_t;

/* False if no range is set. */
bool fy_ports_survey(fy_ports_t *ports);

/* The error for a range that is used up. */
ferry_status_t fy_ports_fail(const fy_ports_t *ports);

#endif
