/* The rendezvous protocol, which the host, staged and direct routes share: the data crosses the
 * link in fragments.
 *
 * The receiver says CTS once it has somewhere to put them, and FIN once it has them all and the
 * seal. The seal exists because a failed send gives its buffer up while UCX may still be reading
 * it: without one, what was read then would pass for the message. */
#ifndef FERRY_COMM_ROUTE_RNDV_H
#define FERRY_COMM_ROUTE_RNDV_H

#include "comm/request/route.h"
#include "comm/transport/channel.h"

typedef struct {
    enum {
        FY_RNDV_WAIT_CTS,
        FY_RNDV_PREPAID, /* a send that needs no CTS */
        FY_RNDV_MOVING,
        FY_RNDV_SEALED
    } state;
    bool gpu_at_peer;
    unsigned in_flight;
    size_t moved; /* sent, or landed without a gap */
    char *landing;
    struct fy_range *ahead; /* what has landed beyond a gap */
    fy_stall_t stall;
} fy_rndv_t;

FY_ASSERT_ROUTE_STATE(fy_rndv_t);

static inline fy_rndv_t *fy_rndv(fy_op_t *op)
{
    return (fy_rndv_t *)(void *)op->route_state;
}

/* The two routes that others build on, or fall back to. */
extern const fy_route_t fy_route_host, fy_route_staged;

/* For any route. FY_FLAG_READY is added if it holds. */
void fy_envelope_send(fy_op_t *op, unsigned flags, const void *payload, size_t bytes);

/* After the CTS, sends what it can of the first `available` bytes. */
void fy_rndv_send(fy_op_t *op, const char *source, size_t available);

/* Whether a receive should now be given its landing, and giving it one. */
bool fy_rndv_wants_landing(fy_op_t *op);
void fy_rndv_accept(fy_op_t *op, char *landing);

/* Marks a receive that has all of its data as delivered, and tells the sender. */
void fy_rndv_finish(fy_op_t *op);

/* For the routes' tables. */
void fy_rndv_take_frame(fy_op_t *op, const fy_frame_t *frame, const void *payload);
void fy_rndv_take_fragment(fy_op_t *op, const fy_frame_t *frame, const fy_arrival_t *arrival,
                           bool may_unlock);
void fy_rndv_release(fy_op_t *op);

#endif
