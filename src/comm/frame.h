/* What ranks say to each other. A frame is a header and a payload. */
#ifndef FERRY_COMM_FRAME_H
#define FERRY_COMM_FRAME_H

#include "runtime/backends.h"

typedef enum {
    /* From a sender to its receiver. `id` names the send. */
    FY_EAGER,    /* context, tag; the payload is the whole message */
    FY_ENVELOPE, /* context, tag, bytes, route; on the IPC route the payload is two fy_place_t */
    FY_PAYLOAD,  /* the whole of a prepaid message */
    FY_READY,    /* IPC: the data is in place */
    FY_ASK,      /* IPC: the sender could copy now */
    FY_YIELD,    /* IPC: it could not after all */
    FY_PUSHED,   /* IPC: it has copied */
    FY_PIECE,    /* the payload belongs at `offset`; it is outside the sequence */
    FY_SEAL,     /* every piece left the buffer while the send was still good */

    /* From a receiver to its sender. */
    FY_CLEAR,  /* route; send the pieces */
    FY_PULL,   /* IPC: the receiver will copy */
    FY_OFFER,  /* IPC: the sender may ask to copy to the fy_place_t in the payload */
    FY_GRANT,  /* IPC: the answer to FY_ASK */
    FY_DONE,   /* route; the receiver needs nothing more */
    FY_REFUSE, /* the receiver is closing */

    /* About a communicator. */
    FY_WATCH, /* answer with FY_BYE to the context `id` if this context is gone */
    FY_BYE, /* the sender has left this context; `id` is the status that made it, `tag` the culprit
             */

    /* About the pair of ranks. */
    FY_CREDIT, /* `bytes` of eager payload have been consumed */
    FY_PING,
    FY_PONG,   /* `id` is that of the ping */
    FY_EXPORT, /* `id` names the allocation of `bytes` that the fy_export_t payload describes */
    FY_FORGET, /* that allocation has been freed */
    FY_CUT,    /* the sender has given this pair up */
    FY_WAKE,   /* through UCX and outside the sequence: there is something on the ring */

    /* About a trail. `id` is the number of its porters. */
    FY_PORTER,  /* the payload of `bytes` is the address of the sender's porter */
    FY_DECLINE, /* no trail will be made to it */
    FY_KNOCK,   /* on the trail, and outside the sequence */
    FY_ADMIT,   /* the answer to that */
    FY_FRAME_TYPES
} fy_frame_type_t;

enum {
    FY_FRAME_READY = 1,     /* FY_ENVELOPE: no FY_READY will follow */
    FY_FRAME_SEALED = 2,    /* FY_PIECE: no FY_SEAL will follow */
    FY_FRAME_UNMAPPED = 4,  /* FY_ASK: the sender cannot map the place, so ask for pieces */
    FY_FRAME_GPU = 8,       /* FY_CLEAR: the pieces land in GPU memory, which only UCX may write */
    FY_FRAME_BELL = 16,     /* FY_PULL, FY_READY: context, offset and bytes name a bell */
    FY_FRAME_SLEEPER = 32,  /* a thread sleeps on that bell */
    FY_FRAME_MAP = 64,      /* FY_EXPORT: map it now */
    FY_FRAME_PREPAID = 128, /* FY_ENVELOPE: FY_PAYLOAD will follow unasked, against credit */
    FY_FRAME_MUTUAL = 256   /* FY_PORTER: offer yours in return */
};

typedef struct {
    uint8_t type;
    uint8_t route;
    uint16_t flags;
    uint32_t from; /* rank in the job */
    uint32_t sequence;
    uint32_t context; /* the recipient's number for the communicator */
    union {
        int64_t tag;
        uint64_t offset;
    };
    /* FY_EAGER ends here. */
    uint64_t id;
    uint64_t bytes;
} fy_frame_t;

/* A buffer inside an exported allocation, by its address in the exporter. Allocation 0 is none. */
typedef struct {
    uint64_t allocation;
    uint64_t address;
} fy_place_t;

typedef struct {
    fy_handle_t handle;
    uint64_t base;
    uint64_t device_kind;
} fy_export_t;

enum {
    FY_EAGER_MAX = 64 << 10,
    FY_RING_PIECE = 32 << 10
};

static inline size_t fy_frame_bytes(const fy_frame_t *frame)
{
    return frame->type == FY_EAGER ? offsetof(fy_frame_t, id) : sizeof *frame;
}

/* Copies `header`, which may have any alignment, to `frame`. False unless it is a well-formed
 * frame from one of `ranks` ranks that may carry a payload of that length. */
bool fy_frame_parse(const void *header, size_t header_bytes, size_t payload_bytes, int ranks,
                    fy_frame_t *frame);

#endif
