#include "comm/window/record.h"

#include "comm/transport/channel.h"

#include <stdlib.h>

void fy_record_send(ferry_comm_t *comm, int peer, fy_record_kind_t kind, const void *record,
                    size_t bytes)
{
    const fy_member_t *member = &comm->members[peer];
    fy_member_contact(comm, peer);
    for (size_t offset = 0; offset < bytes; offset += FY_RING_FRAGMENT) {
        fy_frame_t frame = {.type = FY_FRAME_WINDOW,
                            .subtype = (uint8_t)kind,
                            .context = member->context,
                            .offset = offset,
                            .bytes = bytes};
        fy_link_send(member->link, &frame, (const char *)record + offset,
                     FY_MIN(bytes - offset, FY_RING_FRAGMENT), 0);
    }
}

static bool has_items(size_t bytes, size_t head, const uint64_t *count, size_t item)
{
    return bytes >= head && *count <= FERRY_BLOCKS_MAX && bytes == head + *count * item;
}

static bool is_well_formed(fy_record_kind_t kind, const void *record, size_t bytes)
{
    const fy_packed_rkey_t *packed = record;
    const fy_rma_request_t *rma = record;
    const fy_answer_t *answer = record;
    switch (kind) {
    case FY_RECORD_RKEY:
        return has_items(bytes, sizeof *packed, &packed->count, sizeof *packed->spans) &&
               packed->bytes == (packed->count ? packed->spans[packed->count - 1].end : 0);
    case FY_RECORD_FORGET:
        return bytes == sizeof packed->key;
    case FY_RECORD_REQUEST:
        return has_items(bytes, sizeof *rma, &rma->count, sizeof *rma->ranges) &&
               rma->tag <= FY_TAG_ACCESSES;
    case FY_RECORD_ANSWER:
        return bytes == sizeof *answer && !answer->why[sizeof answer->why - 1] &&
               answer->tag <= FY_TAG_ACCESSES;
    default:
        return false;
    }
}

/* The frames of one record follow each other. */
void *fy_record_assemble(fy_windows_t *windows, fy_link_t *link, const fy_frame_t *frame,
                         const void *payload, size_t bytes)
{
    int peer = windows->comm->rank_of[link->rank];
    char **record = &windows->peers[peer].record;
    size_t *length = &windows->peers[peer].record_bytes;
    if (!*record)
        *length = frame->bytes;
    if (!bytes || frame->bytes != *length || *length > FY_RECORD_MAX || frame->offset > *length ||
        bytes > *length - frame->offset || !*record != !frame->offset) {
        fy_warn_malformed();
        return NULL;
    }
    if (!*record && !(*record = malloc(*length))) {
        fy_link_fail(link, FERRY_ERR_NOMEM, "out of host memory for a window's record");
        return NULL;
    }
    memcpy(*record + frame->offset, payload, bytes);
    if (frame->offset + bytes < *length)
        return NULL;
    char *whole = *record;
    *record = NULL;
    if (is_well_formed(frame->subtype, whole, *length))
        return whole;
    fy_warn_malformed();
    free(whole);
    return NULL;
}

static uint64_t start_of(const fy_packed_rkey_t *packed, size_t span)
{
    return span ? packed->spans[span - 1].end : 0;
}

ferry_segment_t fy_packed_rkey_search(const fy_packed_rkey_t *packed, size_t offset, size_t most,
                                      size_t *span)
{
    *span += offset >= packed->spans[*span].end;
    if (offset < start_of(packed, *span) || offset >= packed->spans[*span].end) {
        *span = 0;
        for (size_t high = packed->count - 1; *span < high;) {
            size_t middle = (*span + high) / 2;
            if (packed->spans[middle].end <= offset)
                *span = middle + 1;
            else
                high = middle;
        }
    }
    const fy_span_t *found = &packed->spans[*span];
    return (ferry_segment_t){found->address + (offset - start_of(packed, *span)),
                             FY_MIN(found->end - offset, most)};
}
