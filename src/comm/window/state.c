#include "comm/window/state.h"

#include "comm/transport/channel.h"

#include <stdlib.h>

ferry_status_t fy_windows_open(ferry_comm_t *comm)
{
    if (comm->windows)
        return FERRY_OK;
    fy_windows_t *made = calloc(1, sizeof *made + (size_t)comm->size * sizeof *made->peers);
    if (!made)
        return fy_fail_memory("windows");
    made->comm = comm;
    fy_list_t *lists[] = {&made->own, &made->due, &made->eps, &made->rkeys};
    for (size_t i = 0; i < FY_COUNT(lists); i++)
        fy_list_init(lists[i]);
    fy_table_init(&made->grants_by_key);
    fy_table_init(&made->rkeys_by_key);
    pthread_mutex_init(&made->setup_lock, NULL);
    comm->windows = made;
    return FERRY_OK;
}

void fy_windows_update_polling(fy_windows_t *windows)
{
    fy_engine_t *engine = fy_engine_of(windows->comm);
    bool wanted = windows->queues || !fy_list_empty(&windows->due);
    if (wanted == fy_list_linked(&windows->node))
        return;
    engine->core.polled += wanted ? 1 : (size_t)-1;
    if (wanted)
        fy_list_append(&engine->windows.polled, &windows->node);
    else
        fy_list_remove(&windows->node);
}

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
    return whole;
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
