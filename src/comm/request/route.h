/* What a route provides. src/comm/route has the routes, and their list.
 *
 * A route keeps what it knows of an operation in fy_op_t.route_state, which starts as zeros, and
 * what it knows of the engine in fy_requests_t.route_states. Members may be NULL unless marked. */
#ifndef FERRY_COMM_REQUEST_ROUTE_H
#define FERRY_COMM_REQUEST_ROUTE_H

#include "comm/request/op.h"

/* Two ranks, as both of them see each other. */
typedef struct {
    const fy_rank_info_t *mine, *theirs;
    fy_locality_t locality;
    fy_gpu_path_t gpu_path;
} fy_pair_t;

struct fy_route {
    ferry_route_t id;
    ferry_route_t part_of; /* if set, the user knows the route by that name and cannot choose it */
    bool buffers;          /* a message is wholly at its receiver once it is ready */
    bool gpu_direct;       /* UCX gets device pointers, so the host does all waiting */

    /* Set if both sides must take this route. A message that cannot goes on by that one. */
    const fy_route_t *fallback;

    /* Required. Whether it carries that kind of memory between the pair, and if it knows, why. */
    bool (*reaches)(const fy_pair_t *pair, int kind, const char **reason);
    /* Required. Gets what a transfer needs. `fused`: its post and its stream wait are one step. */
    ferry_status_t (*reserve_unlocked)(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on,
                                       bool fused);
    /* Has the peer prepare for such a send. It may drop the lock. */
    void (*prepare_peer)(ferry_comm_t *comm, const fy_plan_t *plan);

    /* Required. The first sends the envelope; the second does what the operation's facts allow. */
    void (*start_send)(fy_op_t *op);
    void (*advance)(fy_op_t *op);
    /* These two record what the peer has sent. The operation is advanced afterwards. */
    void (*take_frame)(fy_op_t *op, const fy_frame_t *frame, const void *payload);
    void (*take_fragment)(fy_op_t *op, const fy_frame_t *frame, const fy_arrival_t *arrival,
                          bool may_unlock);
    /* The operation has failed; and nothing refers to its state any more, which may be said twice.
     */
    void (*abort)(fy_op_t *op);
    void (*release)(fy_op_t *op);
    /* What a matched operation is waiting for, or NULL. */
    const char *(*describe)(const fy_op_t *op);
    /* For a table that is in no list and carries no message: says what such an operation is. Its
     * maker puts it in the plan of an empty send, and it needs `describe`. */
    void (*name)(const fy_plan_t *plan, fy_text_t *text);

    /* For a route on which either side may make the copy. All four, or none. */
    bool (*verify_copy)(fy_op_t *op); /* ends it unless the peer's buffer is still good */
    void (*claim_copy)(fy_op_t *op, bool alone); /* a stream is about to make it */
    bool (*may_request_copy)(const fy_op_t *op); /* it lacks nothing but the right to */
    void (*request_copy)(fy_op_t *op);

    /* For a route with frames of its own, or a payload in its envelope. */
    bool (*is_well_formed)(const fy_frame_t *frame, size_t payload_bytes);

    /* The message with that envelope has been received or dropped. */
    void (*forget_message)(fy_requests_t *requests, fy_link_t *link, const void *envelope);

    /* For a route with state in the engine: the first three or none. `create` may return NULL. */
    void *(*create)(fy_requests_t *requests);
    void (*destroy)(void *state);
    void (*take_link_frame)(void *state, fy_link_t *link, const fy_frame_t *frame,
                            const void *payload);
    /* At start-up: before the ranks swap their infos, and before a link's routes are chosen. */
    void (*introduce_unlocked)(void *state, fy_device_t *gpu, fy_rank_info_t *mine);
    void (*meet_may_unlock)(void *state, fy_link_t *link, const fy_pair_t *pair);
    void (*tick)(void *state);
    void (*close_link)(void *state, fy_link_t *link);
    /* Clears the place of a dynamic peer's closed link for another. False asks for a later try. */
    bool (*forget_link)(void *state, fy_link_t *link);

    /* For a route that must find out whether it works. The first comes once the links have their
     * routes, and may pass them on to the fallback. The second begins what a first message would.
     * The third says why a link's messages take the fallback for now, or is NULL. */
    void (*open_unlocked)(void *state, const fy_rank_info_t *mine);
    void (*connect)(void *state, fy_link_t *link);
    const char *(*obstacle)(const void *state, const fy_link_t *link);
    /* Called while fy_core_t.polled counts anything. Returns whether anything happened. */
    bool (*poll)(void *state);
};

#define FY_ASSERT_ROUTE_STATE(type)                                                                \
    _Static_assert(sizeof(type) <= FY_ROUTE_STATE_BYTES, "raise FY_ROUTE_STATE_BYTES")

static inline ferry_route_t fy_route_name(const fy_route_t *route)
{
    return route->part_of ? route->part_of : route->id;
}

/* Whether FERRY_ROUTE has chosen a route that gives UCX device pointers. */
static inline bool fy_is_gpu_direct(const fy_requests_t *requests)
{
    const fy_route_t *chosen = requests->routes[requests->core->settings.route];
    return chosen && chosen->gpu_direct;
}

#endif
