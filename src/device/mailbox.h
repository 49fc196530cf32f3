/* The memory through which the host directs a stream. Kernels include this file too.
 *
 * A stream that waits does not yet know what it will copy. It writes `arrived`, parks until `go`
 * reaches its sequence number, and runs the copy descriptors that bear that number by then, if
 * any. Sequence numbers are even and only grow, so nothing left by an earlier user of the mailbox
 * can be taken for a later one's. */
#ifndef FERRY_DEVICE_MAILBOX_H
#define FERRY_DEVICE_MAILBOX_H

#include <stdint.h>

enum {
    FY_MAILBOX_DESCS = 64,
    FY_SEQ_STEP = 2,
    FY_NO_SEQ = 1,
    FY_TO_LAYOUT = 1,
    FY_FROM_LAYOUT = 2
};

/* Once a stream may be reading one that bears its sequence number, the host can withdraw it by
 * changing `seq`, but leaves the rest alone until the launch has finished. */
typedef struct {
    char *to;
    const char *from;
    uint64_t bytes;
    uint32_t seq;         /* written last */
    uint8_t remote;       /* `to` may lie outside the device that copies, as managed memory can */
    uint8_t acknowledges; /* see exchange.h */
    uint8_t lingers;      /* the same */
    uint8_t scattered;    /* which of the two sides point to a fy_layout_t */
    union {
        uint64_t offset;  /* in the message, for those sides */
        uint64_t *signal; /* if there are none; see exchange.h */
    };
    union {
        int64_t shift; /* from the addresses in the source's layout to where they are mapped here */
        uint64_t stamp;
    };
} fy_copy_desc_t;

/* A place in a stream's work, by the order of the posts. */
typedef struct {
    uint64_t stream, order;
} fy_position_t;

/* In pinned host memory. The device writes the first cache line and the host the rest. */
typedef struct {
    uint32_t arrived;
    uint32_t finished; /* a launch's `seq`; plus one if all of its descriptors ran */
    uint32_t started;  /* a put's `seq` */
    uint32_t device_padding[13];
    uint32_t go;
    uint32_t
        closed; /* set, it ends a polling launch, and lets a graph's replays pass their parks */
    uint32_t host_padding[10];
    fy_position_t position; /* of a put */
    fy_copy_desc_t descs[FY_MAILBOX_DESCS];
} fy_mailbox_t;

/* In device memory: one block reads the mailbox and passes the descriptors on to the others here.
 * Each word holds 32 bits of a descriptor beside the launch's stamp, so that it needs no fence. */
typedef struct {
    unsigned long long words[FY_MAILBOX_DESCS * sizeof(fy_copy_desc_t) / sizeof(uint32_t)];
    unsigned long long left;  /* counts the blocks that have finished, beside the stamp too */
    unsigned long long order; /* of a polling launch's round */
    unsigned long long put;   /* stamped once the launch's put has read its buffers */
    unsigned long long padding[13];
} fy_scratch_t;

typedef struct {
    fy_mailbox_t *mailbox;
    fy_scratch_t *scratch;
    uint32_t stamp; /* odd and random, unlike whatever the scratch memory held at first */
    uint32_t seq;
    uint32_t count;    /* of the descriptors to look at */
    uint32_t announce; /* write `arrived` first, for a launch that has no park before it */
} fy_launch_t;

#endif
