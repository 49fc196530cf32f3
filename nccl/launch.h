/* Gives the calls of a group to Ferry.
 *
 * A stream wait can hold all later work of its process. So everything is posted before anything
 * waits, unless one call of Ferry's does both. */
#ifndef FERRY_NCCL_LAUNCH_H
#define FERRY_NCCL_LAUNCH_H

#include "comm.h"

enum {
    NL_FEW_CALLS = 8 /* in a group, need no memory from malloc */
};

/* A checked call, in Ferry's terms. */
typedef struct {
    const char *name;
    ncclComm_t comm;
    ferry_stream_t stream;
    bool is_transfer;
    union {
        ferry_op_t op;
        ferry_collective_t collective; /* a broadcast's root first copies `send` to `recv` */
    };
} nl_call_t;

ncclResult_t nl_launch_one(nl_call_t *call);

/* Clears each call's `comm` on the way. */
ncclResult_t nl_launch(nl_call_t *calls, size_t count);

#endif
