/* The kinds of transport that carry active messages between workers. A set has a bit for each. */
#ifndef FERRY_UCX_KINDS_H
#define FERRY_UCX_KINDS_H

#include "base/text.h"

typedef enum {
    FY_MEDIUM_OTHER, /* a fabric, or the way to the worker itself */
    FY_MEDIUM_SHARED_MEMORY,
    FY_MEDIUM_TCP
} fy_medium_t;

/* By the start of a transport's name. Zero for one that is unknown. */
uint32_t fy_transport_bit(const char *name);
uint32_t fy_transports_of(fy_medium_t medium);

/* Adds the names of the set, separated by commas. */
void fy_transports_name(uint32_t transports, fy_text_t *text);

#endif
