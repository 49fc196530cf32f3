/* What a transfer is and how it will travel. It is settled before anything is started. */
#ifndef FERRY_COMM_REQUEST_PLAN_H
#define FERRY_COMM_REQUEST_PLAN_H

#include "comm/memory/buffer.h"

/* Ferry's own traffic has tags below FERRY_ANY_TAG, which no wildcard sees. */
enum {
    FY_TAG_SPLIT = FERRY_ANY_TAG - 1,
    FY_TAG_COLLECTIVE = FERRY_ANY_TAG - 2,
    /* Tags from here down are signatures. They all match each other, in order, and a receive whose
     * message has another signature fails as if the size were wrong. */
    FY_TAG_SIGNATURES = FERRY_ANY_TAG - 3
};

typedef struct fy_route fy_route_t;

typedef struct {
    int64_t tag;
    int peer;
    bool sends, exact, has_key;
    uint64_t claim;
    const fy_route_t *route; /* if the other side's memory is of the same kind */
    fy_buffer_t buffer;
    /* The route's own, for what it got from the driver. Only with `has_key` is it set or copied. */
    _Alignas(8) char key[2 * FY_HANDLE_BYTES];
} fy_plan_t;

static inline void fy_plan_init(fy_plan_t *plan, bool sends, const void *data, size_t bytes,
                                int peer, int64_t tag, bool exact)
{
    plan->tag = tag;
    plan->peer = peer;
    plan->sends = sends;
    plan->exact = exact;
    plan->has_key = false;
    plan->claim = 0;
    plan->route = NULL;
    plan->buffer = (fy_buffer_t){.data = (char *)data, .bytes = bytes};
}

/* Checks the buffers, finds the device of each, and resolves the stream. Reserves nothing. */
ferry_status_t fy_plans_locate_unlocked(fy_plan_t *plans, size_t count, ferry_stream_t stream,
                                        fy_stream_t *on);

/* Equal for two handles of one stream, and not for one handle in two contexts. Zero for none. */
static inline uint64_t fy_stream_key(const fy_stream_t *on)
{
    return on->identity ? on->identity : (uintptr_t)on->handle ^ (uintptr_t)on->device;
}

#endif
