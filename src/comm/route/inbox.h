/* The memory of the slot route. A receiver gives a sender on its host an inbox in device memory,
 * and the sender, to which it is an outbox, cuts it into slots. A slot is a run of units. It is
 * free again once its put has run and the receiver has returned it, in either order. */
#ifndef FERRY_COMM_ROUTE_INBOX_H
#define FERRY_COMM_ROUTE_INBOX_H

#include "comm/route/ipc_cache.h"

enum {
    FY_ROUTE_SLOTS = FY_ROUTES_MAX - 1,
    FY_INBOX_BYTES = 2 << 20, /* CUDA exports no less */
    FY_UNIT_BYTES = 1 << 10,
    FY_INBOX_UNITS = FY_INBOX_BYTES / FY_UNIT_BYTES,
    FY_SLOT_LIMIT = 32 << 10,
    FY_RETURNS_AT_ONCE = 32
};

typedef enum {
    FY_SLOTS_FILLED, /* FY_FRAME_TO_RECEIVER: the put has run */
    FY_SLOTS_OFFER,  /* FY_FRAME_TO_ROUTE: the payload is the fy_ipc_address_t of an inbox */
    FY_SLOTS_RETURN  /* FY_FRAME_TO_ROUTE: the payload is the first unit of each slot, in 16 bits */
} fy_slots_frame_t;

/* In an envelope. No units: no slot. */
typedef struct {
    uint64_t stamp;
    uint32_t unit, units;
} fy_slot_address_t;

typedef struct fy_inbox fy_inbox_t;
typedef struct fy_outbox fy_outbox_t;

/* The route's state in an engine. Boxes last as long as their link, so they are found without a
 * lock. */
typedef struct {
    fy_requests_t *requests;
    unsigned inboxes;
    struct {
        _Atomic(fy_inbox_t *) inbox;
        _Atomic(fy_outbox_t *) outbox;
    } peers[]; /* by the link's place */
} fy_boxes_t;

static inline fy_boxes_t *fy_boxes(const fy_requests_t *requests)
{
    return requests->route_states[FY_ROUTE_SLOTS];
}

static inline uint32_t fy_slot_units(size_t bytes)
{
    return (uint32_t)((bytes + FY_SIGNAL_BYTES + FY_UNIT_BYTES - 1) / FY_UNIT_BYTES);
}

static inline fy_frame_t fy_slots_frame(fy_slots_frame_t subtype, uint64_t id)
{
    bool filled = subtype == FY_SLOTS_FILLED;
    return (fy_frame_t){
        .type = filled ? FY_FRAME_TO_RECEIVER : FY_FRAME_TO_ROUTE,
        .subtype = (uint8_t)subtype,
        .route = FY_ROUTE_SLOTS,
        .flags = filled ? FY_FLAG_READY : 0,
        .id = id,
    };
}

/* Gives the peer an inbox on that device, if it has none and one can be had. */
void fy_inbox_offer_unlocked(fy_boxes_t *boxes, fy_link_t *link, fy_device_t *device);

/* NULL if the peer has none. */
const fy_memory_t *fy_inbox_memory(const fy_boxes_t *boxes, const fy_link_t *link);

/* The signal of a slot with that many bytes of data. NULL if the inbox has no such slot. */
uint64_t *fy_inbox_signal(const fy_memory_t *inbox, const fy_slot_address_t *slot, size_t bytes);

void fy_inbox_return(fy_boxes_t *boxes, fy_link_t *link, const fy_slot_address_t *slot);
void fy_inbox_free(fy_boxes_t *boxes, fy_inbox_t *inbox);

#endif
