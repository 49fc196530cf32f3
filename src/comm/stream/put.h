/* The put of a post: the kernel that copies its short sends into their receivers' slots, and whose
 * flag serves as the post's ready signal (device/exchange.h).
 *
 * Its copies are in a mailbox, so that a send that fails can take its own back. The kernel spares
 * itself the fence between setting `started` and reading them. So only a while after a withdrawal
 * does an unset `started` prove that it has not seen the copy. */
#ifndef FERRY_COMM_STREAM_PUT_H
#define FERRY_COMM_STREAM_PUT_H

#include "comm/request/op.h"

typedef struct fy_put {
    unsigned room; /* descriptors that the kernel looks at; zero for no put */
    size_t bytes;
    const fy_position_t *guard;

    fy_launch_t launch;
    unsigned count;
    fy_op_t **ops;   /* those of the post */
    size_t op_count; /* up to the last that has a descriptor */
    fy_list_t withdrawn_node;
    int64_t withdrawn_at;
} fy_put_t;

/* Whether a stream has nothing more to wait for, since the send's put is on it already. */
static inline bool fy_put_precedes(const fy_op_t *op, uint64_t stream_key)
{
    return fy_plan_is_put(&op->plan) && op->stream.key == stream_key;
}

/* It needs no lock. */
static inline bool fy_put_has_room(const fy_put_t *put, size_t bytes)
{
    /* One block makes all of its copies. */
    return put->room < FY_MAILBOX_DESCS && put->bytes + bytes <= (size_t)256 << 10;
}

/* Gives it an empty mailbox, and the array of operations. It needs no lock. */
void fy_put_bind(fy_put_t *put, const fy_slot_t *slot, fy_op_t **ops);

/* Adds the copy of the operation at that index, if it has a slot. */
void fy_put_add(fy_put_t *put, size_t index);

/* Gives back the buffers of sends that were withdrawn in time. */
void fy_puts_review(fy_requests_t *requests, int64_t now);

/* Empties the mailbox of a put that has run or has been given up. */
void fy_put_release(fy_put_t *put);

#endif
