/* ferry_copy, which chooses a way by the kinds of memory, and the transferer. */
#include "runtime/check.h"
#include "runtime/pageable.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum {
    PLACE_PAGEABLE, /* as CUDA sees it, so also the memory of the CPU device */
    PLACE_PINNED,
    PLACE_GPU
} place_t;

static ferry_status_t check_bounds(const char *name, const void *pointer, size_t bytes,
                                   const void *base, size_t size)
{
    uintptr_t offset = (uintptr_t)pointer - (uintptr_t)base;
    if (offset >= size || bytes <= size - offset)
        return FERRY_OK;
    return fy_fail(FERRY_ERR_INVALID,
                   "the copy has %zu bytes, but the allocation at `%s` ends after %zu bytes", bytes,
                   name, (size_t)(size - offset));
}

static ferry_status_t locate(const char *name, const void *pointer, size_t bytes, place_t *place)
{
    if (!pointer)
        return fy_fail(FERRY_ERR_INVALID, "%s is NULL", name);
    if (bytes > UINTPTR_MAX - (uintptr_t)pointer)
        return fy_fail(FERRY_ERR_INVALID, "%zu bytes at `%s` exceed the address space", bytes,
                       name);
    ferry_memory_info_t info = {0};
    fy_gpus_locate(pointer, bytes, &info);
    *place = info.kind == FERRY_MEMORY_DEVICE   ? PLACE_GPU
             : info.kind == FERRY_MEMORY_PINNED ? PLACE_PINNED
                                                : PLACE_PAGEABLE;
    fy_memory_t ours;
    if (fy_memory_lookup(pointer, &ours))
        return check_bounds(name, pointer, bytes, ours.base, ours.bytes);
    return FERRY_OK;
}

static ferry_status_t copy_on(const fy_stream_t *on, void *to, const void *from, size_t bytes)
{
    place_t target;
    place_t source;
    if (locate("to", to, bytes, &target) != FERRY_OK ||
        locate("from", from, bytes, &source) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if ((uintptr_t)to - (uintptr_t)from < bytes || (uintptr_t)from - (uintptr_t)to < bytes)
        return fy_fail(FERRY_ERR_INVALID, "the %zu bytes at `to` and at `from` overlap", bytes);

    bool on_gpu = on->device->kind != FERRY_DEVICE_CPU;
    bool on_host = target != PLACE_GPU && source != PLACE_GPU;
    if (!on_gpu && !on_host)
        return fy_fail(FERRY_ERR_INVALID, "`%s` is GPU memory, which takes a CUDA stream",
                       target == PLACE_GPU ? "to" : "from");
    if (!on_gpu || (!on_host && target != PLACE_PAGEABLE && source != PLACE_PAGEABLE))
        return on->device->ops->copy(on->device, on->handle, to, from, bytes);
    if (on_host) {
        /* CUDA would make this copy on the caller's thread, even between pinned ranges. */
        ferry_status_t status = fy_stream_refuse_capture(on, "a copy within host memory");
        return status == FERRY_OK ? fy_copy_on_host(on, to, from, bytes) : status;
    }
    bool upload = target == PLACE_GPU;
    return fy_copy_pageable(on, (fy_pageable_t){.device = upload ? to : (char *)from,
                                                .host = upload ? (char *)from : to,
                                                .bytes = bytes,
                                                .upload = upload});
}

ferry_status_t ferry_copy(void *to, const void *from, size_t bytes, ferry_stream_t stream)
{
    fy_stream_t on;
    ferry_status_t status = fy_stream_use(stream, &on);
    return status == FERRY_OK && bytes ? copy_on(&on, to, from, bytes) : status;
}

/* ---- The transferer. A ticket is the id of an event behind its copy. ---- */

typedef struct {
    fy_entry_t entry;
    fy_list_t node;
    ferry_event_t event;
} ticket_t;

struct ferry_transferer {
    ferry_device_t device;
    ferry_stream_t stream;
    pthread_mutex_t lock;
    fy_table_t by_id;
    fy_list_t tickets;
};

ferry_status_t ferry_transferer_create(ferry_device_t device, ferry_transferer_t **transferer)
{
    if (!transferer)
        return fy_fail(FERRY_ERR_INVALID, "transferer is NULL");
    ferry_transferer_t *made = calloc(1, sizeof *made);
    if (!made)
        return fy_fail_memory("a transferer");
    ferry_status_t status = ferry_stream_create(device, &made->stream);
    if (status != FERRY_OK) {
        free(made);
        return status;
    }
    made->device = device;
    pthread_mutex_init(&made->lock, NULL);
    fy_table_init(&made->by_id);
    fy_list_init(&made->tickets);
    *transferer = made;
    return FERRY_OK;
}

static void free_ticket(ticket_t *ticket)
{
    ferry_event_destroy(ticket->event);
    free(ticket);
}

ferry_status_t ferry_transferer_destroy(ferry_transferer_t *transferer)
{
    if (!transferer)
        return FERRY_OK;
    ferry_status_t status = ferry_stream_destroy(transferer->stream);
    FY_EACH (node, &transferer->tickets)
        free_ticket(FY_OWNER(node, ticket_t, node));
    fy_table_free(&transferer->by_id);
    pthread_mutex_destroy(&transferer->lock);
    free(transferer);
    return status;
}

ferry_status_t ferry_transferer_copy(ferry_transferer_t *transferer, void *to, const void *from,
                                     size_t bytes, ferry_stream_t after, ferry_ticket_t *ticket)
{
    if (!transferer || !ticket)
        return fy_fail(FERRY_ERR_INVALID, "%s is NULL", transferer ? "ticket" : "transferer");
    ticket_t *made = calloc(1, sizeof *made);
    if (!made)
        return fy_fail_memory("a ticket");
    ferry_status_t status = ferry_event_create(transferer->device, 0, &made->event);
    if (status == FERRY_OK)
        status = ferry_stream_wait(transferer->stream, after);
    if (status == FERRY_OK)
        status = ferry_copy(to, from, bytes, transferer->stream);
    if (status == FERRY_OK)
        status = ferry_event_record(made->event, transferer->stream);
    if (status != FERRY_OK) {
        free_ticket(made);
        return status;
    }
    ticket->id = made->event.id;
    pthread_mutex_lock(&transferer->lock);
    fy_table_add(&transferer->by_id, &made->entry, ticket->id, 0);
    fy_list_append(&transferer->tickets, &made->node);
    pthread_mutex_unlock(&transferer->lock);
    return FERRY_OK;
}

static ferry_status_t find_ticket(ferry_transferer_t *transferer, ferry_ticket_t ticket,
                                  bool use_up)
{
    pthread_mutex_lock(&transferer->lock);
    fy_entry_t *entry = fy_table_find(&transferer->by_id, ticket.id, 0);
    ticket_t *used = entry && use_up ? FY_OWNER(entry, ticket_t, entry) : NULL;
    if (used) {
        fy_table_remove(&transferer->by_id, entry);
        fy_list_remove(&used->node);
    }
    pthread_mutex_unlock(&transferer->lock);
    if (!entry)
        return fy_fail(FERRY_ERR_INVALID,
                       "ticket %" PRIu64 " was used already, or is unknown to this transferer",
                       ticket.id);
    if (used)
        free_ticket(used);
    return FERRY_OK;
}

ferry_status_t ferry_transferer_wait(ferry_transferer_t *transferer, ferry_ticket_t ticket,
                                     int64_t timeout_ms)
{
    if (!transferer)
        return fy_fail(FERRY_ERR_INVALID, "transferer is NULL");
    if (timeout_ms < FERRY_FOREVER)
        return fy_fail(FERRY_ERR_INVALID, "timeout_ms %" PRId64 " is negative", timeout_ms);
    if (find_ticket(transferer, ticket, false) != FERRY_OK)
        return FERRY_ERR_INVALID;
    ferry_status_t status = ferry_event_wait((ferry_event_t){ticket.id}, timeout_ms);
    if (status != FERRY_PENDING && find_ticket(transferer, ticket, true) != FERRY_OK)
        return FERRY_ERR_INVALID;
    return status;
}
