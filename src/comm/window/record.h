/* The records that ranks send each other about windows. */
#ifndef FERRY_COMM_WINDOW_RECORD_H
#define FERRY_COMM_WINDOW_RECORD_H

#include "comm/route/ipc_frame.h"
#include "comm/window/state.h"
#include "device/layout.h"

typedef enum {
    FY_RECORD_RKEY,    /* a fy_packed_rkey_t */
    FY_RECORD_FORGET,  /* the key of a grant that has been revoked */
    FY_RECORD_REQUEST, /* a fy_rma_request_t */
    FY_RECORD_ANSWER   /* a fy_answer_t */
} fy_record_kind_t;

/* A grant, as its owner describes it to the peer. Addresses are the owner's. */
typedef struct {
    uint64_t key, bytes;
    uint32_t rights, generation;
    uint64_t device;         /* zero unless the peer may map it */
    fy_ipc_address_t window; /* these two name no allocation within one process */
    fy_ipc_address_t refcount;
    uint64_t window_bytes, raised;
    int32_t segment; /* of the host's pads */
    uint32_t pad;
    uint64_t count;
    fy_span_t spans[];
} fy_packed_rkey_t;

/* An access that the owner is to serve. Its data is a message with that tag. */
typedef struct {
    uint64_t key, op;
    int64_t tag;
    uint32_t puts, signal;
    uint64_t count;
    ferry_range_t ranges[]; /* none is empty */
} fy_rma_request_t;

/* To each put, and to a get that has failed. */
typedef struct {
    uint64_t op;
    int64_t tag;
    uint32_t status, route;
    char why[104];
} fy_answer_t;

#define FY_RECORD_MAX (sizeof(fy_packed_rkey_t) + FERRY_BLOCKS_MAX * sizeof(fy_span_t))

void fy_record_send(ferry_comm_t *comm, int peer, fy_record_kind_t kind, const void *record,
                    size_t bytes);

/* Returns the record, from malloc, once its last frame has come, unless it is malformed. */
void *fy_record_assemble(fy_windows_t *windows, fy_link_t *link, const fy_frame_t *frame,
                         const void *payload, size_t bytes);

/* ---- A grant's bytes ---- */

static inline bool fy_packed_rkey_covers(const fy_packed_rkey_t *packed, size_t offset,
                                         size_t bytes)
{
    return offset <= packed->bytes && bytes <= packed->bytes - offset;
}

/* The contiguous bytes from `offset`, up to `most`, all of which the grant covers. `span` is where
 * the search begins, and is left where it ends. It needs no lock. */
ferry_segment_t fy_packed_rkey_search(const fy_packed_rkey_t *packed, size_t offset, size_t most,
                                      size_t *span);

static inline ferry_segment_t fy_packed_rkey_run(const fy_packed_rkey_t *packed, size_t offset,
                                                 size_t most, size_t *span)
{
    return packed->count == 1 ? (ferry_segment_t){packed->spans->address + offset, most}
                              : fy_packed_rkey_search(packed, offset, most, span);
}

#endif
