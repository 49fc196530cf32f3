/* The IPC route's own frames. */
#ifndef FERRY_COMM_ROUTE_IPC_FRAME_H
#define FERRY_COMM_ROUTE_IPC_FRAME_H

#include "comm/transport/frame.h"
#include "device/device.h"

typedef enum {
    /* FY_FRAME_TO_RECEIVER */
    FY_IPC_READY,   /* the data is in place */
    FY_IPC_REQUEST, /* the sender could copy now */
    FY_IPC_YIELD,   /* it could not after all */
    FY_IPC_PUSHED,  /* it has copied */

    /* FY_FRAME_TO_SENDER */
    FY_IPC_PULL,  /* the receiver will copy */
    FY_IPC_OFFER, /* the sender may request to copy to the fy_ipc_address_t in the payload */
    FY_IPC_GRANT, /* the answer to that request */

    /* FY_FRAME_TO_ROUTE */
    FY_IPC_EXPORT, /* `id` names the allocation of `bytes` that the fy_export_t payload describes */
    FY_IPC_FORGET, /* that allocation has been freed */
    FY_IPC_CROWDED,   /* `id` says whether its sender wants no new exports for now */
    FY_IPC_DECLINE,   /* the span `id` is of no use to its sender after all */
    FY_IPC_UNMAPPABLE /* nor is any memory of the kind of device that `id` is */
} fy_ipc_frame_t;

enum {
    FY_FLAG_UNMAPPED = FY_FLAG_ROUTE,  /* REQUEST: the sender cannot map it, so ask for fragments */
    FY_FLAG_MAP = FY_FLAG_ROUTE,       /* EXPORT: map it now */
    FY_FLAG_SPAN = FY_FLAG_ROUTE << 1, /* EXPORT: its keys wait at the IPC socket */
    FY_FLAG_DOORBELL = FY_FLAG_ROUTE,  /* PULL, READY: context, offset and bytes name a doorbell */
    FY_FLAG_SLEEPER = FY_FLAG_ROUTE << 1, /* a thread sleeps on that */
    FY_FLAG_ACKNOWLEDGES = FY_FLAG_ROUTE
                           << 2 /* PULL: its kernel says in the slot when it is done */
};

/* A buffer inside an exported allocation, by its address in the exporter. Allocation 0 is none.
 * An envelope carries two: of the data, and of its layout if it is scattered. */
typedef struct {
    uint64_t allocation;
    uint64_t address;
} fy_ipc_address_t;

typedef struct {
    fy_handle_t handle;
    uint64_t base;
    uint64_t device_kind;
    fy_uuid_t uuid;
} fy_export_t;

static inline fy_frame_t fy_ipc_frame(fy_ipc_frame_t subtype, uint64_t id)
{
    bool from_sender = subtype < FY_IPC_PULL;
    return (fy_frame_t){
        .type = from_sender               ? FY_FRAME_TO_RECEIVER
                : subtype < FY_IPC_EXPORT ? FY_FRAME_TO_SENDER
                                          : FY_FRAME_TO_ROUTE,
        .subtype = (uint8_t)subtype,
        .route = FERRY_ROUTE_IPC,
        .flags = from_sender ? FY_FLAG_READY : 0,
        .id = id,
    };
}

#endif
