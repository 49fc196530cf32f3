/* Decides how a transfer will travel and reserves what it needs, before anything is started.
 * This may call the device, so the engine is unlocked. */
#ifndef FERRY_COMM_PLAN_H
#define FERRY_COMM_PLAN_H

#include "comm/helper.h"

typedef struct {
    /* What the caller asked for */
    char *buffer;
    size_t bytes; /* a receive's capacity */
    int64_t tag;
    int peer;
    bool sends;
    bool exact;
    const ferry_op_t *shape; /* segments or strides, until the layout has been written */
    uint64_t claim;

    bool ipc;      /* a send takes the IPC route; a receive may meet one that does */
    bool staged;   /* likewise for the staged route */
    bool exported; /* `handle` is that of the stand-in if there is one, else of the buffer */
    bool preload;  /* the post copies the buffer to its staging or stand-in */
    bool borrowed; /* an earlier operation uses the same block until the stream reaches this post */
    ferry_route_t route; /* if the other side is of the same kind */
    fy_port_t *port;     /* NULL for memory that the host treats as its own */
    union {
        struct {
            fy_block_t *staging, *stand_in;
            fy_block_t
                *draft; /* the layout of a scattered buffer. On the host, `staging` stands for it */
            fy_block_t *layout; /* on a device, the copy that the post makes of that there */
        };
        fy_block_t *blocks[4];
    };
    size_t layout_bytes;
    fy_memory_t memory;
    fy_handle_t handle, layout_handle;
} fy_plan_t;

/* Sets what the caller asked for. The rest is left for fy_plan_locate. */
static inline void fy_plan_init(fy_plan_t *plan, bool sends, const void *buffer, size_t bytes,
                                int peer, int64_t tag, bool exact)
{
    plan->buffer = (char *)buffer;
    plan->bytes = bytes;
    plan->tag = tag;
    plan->peer = peer;
    plan->sends = sends;
    plan->exact = exact;
    plan->shape = NULL;
    plan->claim = 0;
}

/* For the calls that take a peer and a tag from the user. */
ferry_status_t fy_check_address(const ferry_comm_t *comm, int peer, int64_t tag, bool wildcards);

/* Checks the buffers, finds the device of each, and resolves the stream. Reserves nothing. */
ferry_status_t fy_plan_locate(fy_plan_t *plans, size_t count, ferry_stream_t stream,
                              fy_stream_t *on);

/* `fused` says that the post and its stream wait are one step. After any outcome the plan goes to
 * an operation or to fy_plan_release. */
ferry_status_t fy_plan_route(ferry_comm_t *comm, fy_plan_t *plan, const fy_stream_t *on,
                             bool fused);

/* These need the lock. */
void fy_block_drop(fy_engine_t *engine, fy_block_t **held);
void fy_plan_release(fy_engine_t *engine, fy_plan_t *plan);
void fy_plan_adopt(fy_engine_t *engine, fy_block_t *block);

/* Whether later posts may borrow the plan's block, and offering it to them. The operation, if it
 * still exists, has had its wait put on the stream; that needs the lock. */
bool fy_plan_can_lend(const fy_plan_t *plan);
void fy_plan_lend(fy_op_t *op, const fy_stream_t *on);

/* Whether a stream wait on this device, or none, is served by blocking the host. */
bool fy_host_must_wait(const fy_engine_t *engine, const fy_device_t *device);

/* Equal for two handles of one stream, and not for one handle in two contexts. Zero for none. */
static inline uint64_t fy_stream_key(const fy_stream_t *on)
{
    return on->identity ? on->identity : (uintptr_t)on->handle ^ (uintptr_t)on->device;
}

/* Whether the post has to put the layout on the device. */
static inline bool fy_plan_uploads(const fy_plan_t *plan)
{
    return plan->layout && plan->draft;
}

/* How a job names the user's memory. */
static inline char *fy_plan_own(const fy_plan_t *plan)
{
    return plan->layout ? plan->layout->data : plan->buffer;
}

/* What a peer copies from or to on the IPC route. */
static inline char *fy_plan_exposed(const fy_plan_t *plan)
{
    return plan->stand_in ? plan->stand_in->data : fy_plan_own(plan);
}

#endif
