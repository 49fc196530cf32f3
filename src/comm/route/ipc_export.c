#include "comm/route/ipc_export.h"

#include "comm/transport/channel.h"
#include "device/span.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ANSWER_PAUSE (250 * FY_US) /* between two looks for one */
#define OFFER_PAUSE FY_SECOND      /* after a shortage */

enum {
    REVIEWS_PER_EXPORT = 16,
    REVIEWS_PER_TICK = 1024,
    REVIEWS_AT_ONCE = 64,
    MOST_SPANS = 4096,
    MOST_OFFERS = 16 /* that have no answer yet; each holds a descriptor, and its memory */
};

typedef enum {
    UNOFFERED,
    OFFERING,
    OFFERED,
    MAPPED,
    REFUSED
} span_state_t;

typedef struct {
    fy_entry_t entry;
    fy_list_t node;
    fy_link_t *link;
    fy_memory_t memory;
    bool told;      /* the peer has a record of it */
    unsigned holds; /* keep it from being withdrawn */

    /* The rest is a span's. */
    fy_entry_t by_pieces;
    span_state_t state;
    int connection; /* while it is OFFERED */
    int64_t next_try;
    unsigned count;
    fy_piece_t pieces[];
} export_t;

static export_t *look_up(const fy_ipc_cache_t *cache, const fy_link_t *link, uint64_t number)
{
    fy_entry_t *entry = fy_table_find(&cache->exports.by_number, (uint64_t)link->rank, number);
    return entry ? FY_OWNER(entry, export_t, entry) : NULL;
}

static void tell_to_forget(export_t *export)
{
    fy_frame_t forget = fy_ipc_frame(FY_IPC_FORGET, export->entry.minor);
    if (export->told)
        fy_link_send(export->link, &forget, NULL, 0, 0);
    export->told = false;
}

static void discard(fy_exports_t *exports, export_t *export)
{
    if (export->state == OFFERED) {
        close(export->connection);
        exports->offers--;
    }
    fy_table_remove(&exports->by_number, &export->entry);
    fy_table_remove(&exports->spans, &export->by_pieces);
    fy_list_remove(&export->node);
    export->link->holds--;
    free(export);
}

/* ---- A span's answer ---- */

static void conclude_offer(fy_exports_t *exports, export_t *span, ferry_status_t status)
{
    exports->offers--;
    span->state = status == FERRY_OK ? MAPPED : status == FERRY_ERR_NOMEM ? UNOFFERED : REFUSED;
    span->next_try = fy_now() + OFFER_PAUSE;
    if (span->state == REFUSED)
        fy_warn_once_later("pool or VMM memory cannot be shared with rank %d, so it takes a second "
                           "copy, through a bounce buffer: %s",
                           span->link->rank, ferry_last_error());
    if (span->state != MAPPED)
        tell_to_forget(span);
}

static void look_for_answer(fy_exports_t *exports, export_t *span)
{
    if (span->state != OFFERED || fy_now() < span->next_try)
        return;
    ferry_status_t status = fy_span_answer(span->connection);
    span->next_try = fy_now() + ANSWER_PAUSE;
    if (status == FERRY_PENDING)
        return;
    close(span->connection);
    conclude_offer(exports, span, status);
}

/* ---- Noticing frees ---- */

static bool exists_unlocked(const export_t *export)
{
    fy_device_t *device = export->memory.device;
    return export->count ? fy_span_exists(device, export->pieces, export->count)
                         : device->ops->exists(&export->memory);
}

/* Only this removes exports, and `reviews_due` keeps it from running twice at once. */
static void review_may_unlock(fy_work_t *work)
{
    fy_ipc_cache_t *cache = FY_OWNER(work, fy_ipc_cache_t, exports.review);
    fy_exports_t *exports = &cache->exports;
    fy_core_t *core = cache->requests->core;
    export_t *batch[REVIEWS_AT_ONCE];
    bool exists[REVIEWS_AT_ONCE];
    size_t count = core->exiting ? 0 : FY_MIN(exports->reviews_due, REVIEWS_AT_ONCE);
    count = FY_MIN(count, exports->by_number.count);
    for (size_t i = 0; i < count; i++) {
        batch[i] = FY_OWNER(fy_list_pop(&exports->by_age), export_t, node);
        fy_list_append(&exports->by_age, &batch[i]->node);
    }
    fy_unlock(core);
    for (size_t i = 0; i < count; i++)
        exists[i] = exists_unlocked(batch[i]);
    fy_lock(core);
    for (size_t i = 0; i < count; i++) {
        if (batch[i]->holds || (exists[i] && !batch[i]->link->closed)) {
            look_for_answer(exports, batch[i]);
        } else {
            tell_to_forget(batch[i]);
            discard(exports, batch[i]);
        }
    }
    exports->reviews_due = count ? exports->reviews_due - count : 0;
    if (exports->reviews_due)
        fy_work_add(core, FY_WORK_HOST, work);
}

/* Has up to `count` exports looked at, and withdrawn if they have been freed or lost their link. */
static void review(fy_ipc_cache_t *cache, size_t count)
{
    fy_exports_t *exports = &cache->exports;
    count = FY_MIN(count, exports->by_number.count);
    if (count && !exports->reviews_due)
        fy_work_add(cache->requests->core, FY_WORK_HOST, &exports->review);
    exports->reviews_due = FY_MAX(exports->reviews_due, count);
}

/* NULL without memory. */
static export_t *add(fy_ipc_cache_t *cache, fy_link_t *link, const fy_memory_t *memory,
                     uint64_t number, unsigned pieces)
{
    export_t *export = malloc(sizeof *export + pieces * sizeof *export->pieces);
    if (!export)
        return NULL;
    *export = (export_t){.link = link, .memory = *memory, .count = pieces};
    link->holds++;
    fy_table_add(&cache->exports.by_number, &export->entry, (uint64_t)link->rank, number);
    fy_list_prepend(&cache->exports.by_age, &export->node);
    /* A program that exports something new has often just freed something. */
    if (cache->exports.by_number.count > 1)
        review(cache, REVIEWS_PER_EXPORT);
    return export;
}

static void tell(export_t *export, const fy_handle_t *handle, unsigned flags)
{
    const fy_memory_t *memory = &export->memory;
    fy_export_t payload = {*handle, (uintptr_t)memory->base, memory->device->kind,
                           memory->device->uuid};
    fy_frame_t frame = fy_ipc_frame(FY_IPC_EXPORT, export->entry.minor);
    frame.flags = (uint8_t)flags;
    frame.bytes = memory->bytes;
    export->told = true;
    fy_link_send(export->link, &frame, &payload, sizeof payload, 0);
}

/* ---- Allocations ---- */

static uint64_t number_of(const fy_memory_t *memory)
{
    return memory->id * FY_MEMORY_KINDS + memory->device->kind;
}

bool fy_ipc_would_crowd_unlocked(fy_ipc_cache_t *cache, const fy_link_t *link,
                                 const fy_memory_t *memory)
{
    if (!fy_crowded_peers)
        return false;
    if (!link)
        return true;
    fy_lock(cache->requests->core);
    bool crowds = cache->peers[link->rank].crowded && !look_up(cache, link, number_of(memory));
    fy_unlock(cache->requests->core);
    return crowds;
}

uint64_t fy_ipc_export(fy_ipc_cache_t *cache, fy_link_t *link, const fy_memory_t *memory,
                       const fy_handle_t *handle, unsigned flags)
{
    uint64_t number = number_of(memory);
    if (look_up(cache, link, number))
        return number;
    export_t *export = add(cache, link, memory, number, 0);
    if (!export)
        return 0;
    tell(export, handle, flags);
    return number;
}

/* ---- Spans ---- */

static uint64_t hash_of(const fy_piece_t *pieces, unsigned count)
{
    uint64_t hash = 0;
    for (const fy_piece_t *piece = pieces; piece < pieces + count; piece++)
        hash = (hash ^ piece->base) * UINT64_C(0x9e3779b97f4a7c15) + (piece->id << 32) +
               piece->backing;
    return hash;
}

/* Its number is one that no kind of device has. NULL if there is no room. */
static export_t *add_span(fy_ipc_cache_t *cache, fy_link_t *link, fy_device_t *device,
                          const fy_piece_t *pieces, unsigned count)
{
    fy_exports_t *exports = &cache->exports;
    fy_memory_t memory = {.device = device,
                          .base = (char *)(uintptr_t)pieces->base,
                          .bytes = pieces[count - 1].base + pieces[count - 1].bytes - pieces->base};
    if (exports->spans.count >= MOST_SPANS)
        return NULL;
    export_t *span = add(cache, link, &memory, ++exports->spans_made * FY_MEMORY_KINDS, count);
    if (!span)
        return NULL;
    memcpy(span->pieces, pieces, count * sizeof *pieces);
    fy_table_add(&exports->spans, &span->by_pieces, (uint64_t)link->rank, hash_of(pieces, count));
    return span;
}

static void offer_may_unlock(fy_ipc_cache_t *cache, export_t *span)
{
    fy_core_t *core = cache->requests->core;
    const fy_ipc_peer_t *peer = &cache->peers[span->link->rank];
    if (span->state != UNOFFERED || peer->crowded || cache->exports.offers >= MOST_OFFERS ||
        !fy_link_is_good(span->link) || fy_now() < span->next_try)
        return;
    fy_ticket_t ticket = {span->link->alias, span->entry.minor};
    span->state = OFFERING;
    span->holds++;
    cache->exports.offers++;
    fy_core_leave(core);
    ferry_status_t status = fy_span_send(span->memory.device, span->pieces, span->count,
                                         peer->ipc_socket, ticket, &span->connection);
    fy_lock(core);
    span->holds--;
    if (status != FERRY_OK) {
        conclude_offer(&cache->exports, span, status);
        return;
    }
    span->state = OFFERED;
    tell(span, &(fy_handle_t){0}, FY_FLAG_SPAN);
}

/* A pool's allocation is often sent once and freed, so it is offered when it comes again. As the
 * target of a receive it would be needed after such a free, with nothing to hold it until then. */
ferry_status_t fy_span_export_unlocked(fy_ipc_cache_t *cache, fy_link_t *link,
                                       const fy_plan_t *plan, uint64_t *number)
{
    fy_piece_t pieces[FY_SPAN_PIECES];
    fy_device_t *device = plan->buffer.memory.device;
    unsigned count = cache->peers[link->rank].ipc_socket
                         ? fy_span_find(device, plan->buffer.data, plan->buffer.bytes, pieces)
                         : 0;
    if (!count)
        return FERRY_ERR_UNSUPPORTED;
    if (pieces->pool && !plan->sends)
        return FERRY_PENDING;

    fy_lock(cache->requests->core);
    fy_entry_t *entry =
        fy_table_find(&cache->exports.spans, (uint64_t)link->rank, hash_of(pieces, count));
    export_t *span =
        entry ? FY_OWNER(entry, export_t, by_pieces) : add_span(cache, link, device, pieces, count);
    ferry_status_t status = FERRY_ERR_UNSUPPORTED;
    if (span && span->count == count && !memcmp(span->pieces, pieces, count * sizeof *pieces)) {
        look_for_answer(&cache->exports, span);
        if (entry || !pieces->pool)
            offer_may_unlock(cache, span);
        *number = span->entry.minor;
        status = span->state == MAPPED ? FERRY_OK : span->state == REFUSED ? status : FERRY_PENDING;
    }
    fy_core_leave(cache->requests->core);
    return status;
}

bool fy_span_hold(fy_ipc_cache_t *cache, const fy_link_t *link, uint64_t number)
{
    export_t *span = look_up(cache, link, number);
    if (span)
        span->holds++;
    return span;
}

void fy_span_release(fy_ipc_cache_t *cache, const fy_link_t *link, uint64_t number)
{
    look_up(cache, link, number)->holds--;
}

void fy_span_withdraw(fy_ipc_cache_t *cache, const fy_link_t *link, uint64_t number)
{
    export_t *span = look_up(cache, link, number);
    if (span && span->state == MAPPED)
        span->state = REFUSED;
}

/* ---- Life cycle ---- */

void fy_exports_init(fy_exports_t *exports)
{
    exports->review.run_may_unlock = review_may_unlock;
    fy_table_init(&exports->by_number);
    fy_table_init(&exports->spans);
    fy_list_init(&exports->by_age);
}

void fy_exports_tick(fy_ipc_cache_t *cache)
{
    review(cache, REVIEWS_PER_TICK);
}

void fy_exports_free(fy_exports_t *exports)
{
    FY_EACH (node, &exports->by_age)
        discard(exports, FY_OWNER(node, export_t, node));
    fy_table_free(&exports->by_number);
    fy_table_free(&exports->spans);
}
