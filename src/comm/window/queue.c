#include "comm/window/queue.h"

#include "comm/engine/progress.h"
#include "comm/request/handle.h"
#include "comm/request/op_state.h"
#include "comm/window/rma_request.h"
#include "device/registry.h"

static ferry_impl_queue_t *queue_of(const fy_device_ep_t *ep)
{
    return (ferry_impl_queue_t *)(void *)ep->queue.memory.base;
}

/* NULL unless a kernel has written it. */
static const ferry_impl_entry_t *entry_at(const fy_device_ep_t *ep, uint64_t ticket)
{
    const ferry_impl_entry_t *entry = &queue_of(ep)->entries[ticket % FERRY_IMPL_ENTRIES];
    return ferry_impl_load(&entry->stamp) == ticket + 1 ? entry : NULL;
}

/* The entries under one key that follow each other become one put, with all of their signals. */
static void gather(const fy_device_ep_t *ep, fy_access_t *access, ferry_block_t *blocks)
{
    fy_rma_desc_t *desc = &access->desc;
    for (uint64_t ticket = ep->queue.posted; access->count < FERRY_IMPL_ENTRIES; ticket++) {
        const ferry_impl_entry_t *entry = entry_at(ep, ticket);
        if (!entry || (access->count && entry->key != desc->key) ||
            entry->signal > UINT32_MAX - desc->amount)
            return;
        size_t bytes = FY_MIN(entry->bytes, FERRY_IMPL_ENTRY_BYTES);
        blocks[access->count++] =
            (ferry_block_t){queue_of(ep)->data[ticket % FERRY_IMPL_ENTRIES], entry->offset, bytes};
        desc->key = entry->key;
        desc->amount += entry->signal;
        desc->bytes += bytes;
    }
}

/* A later signal would vouch for a put that is dropped, so that fails the pair. */
static void post_may_unlock(fy_work_t *work)
{
    fy_device_ep_t *ep = FY_OWNER(work, fy_device_ep_t, queue.work);
    ferry_comm_t *comm = ep->comm;
    ferry_block_t blocks[FERRY_IMPL_ENTRIES];
    ferry_request_t request = {0};
    fy_access_t access = {.comm = comm,
                          .desc = {.opcode = FY_RMA_PUT, .peer = ep->peer},
                          .blocks = blocks,
                          .form = FY_POST_ONLY,
                          .request = &request};
    fy_terms_t terms = fy_terms;
    bool in_job = fy_in_job;
    gather(ep, &access, blocks);
    comm->callers++;
    fy_unlock(comm->core);
    fy_terms = (fy_terms_t){0};
    fy_in_job = true;
    ferry_status_t status = fy_rma_request_unlocked(&access);
    fy_lock(comm->core);
    comm->callers--;
    if (status == FERRY_OK)
        fy_op_detach(fy_request_op(comm, request));
    else
        fy_rma_request_report(&access, status);
    fy_terms = terms;
    fy_in_job = in_job;
    if (status != FERRY_OK && comm->status == FERRY_OK && !comm->closing &&
        comm->members[ep->peer].status == FERRY_OK)
        fy_link_fail(comm->members[ep->peer].link, status, "a kernel's put could not be posted: %s",
                     ferry_last_error());
    for (size_t i = 0; i < access.count; i++)
        ep->queue.ops[ep->queue.posted++ % FERRY_IMPL_ENTRIES] = request.id;
    ep->queue.posting = false;
    fy_core_notify(comm->core);
}

ferry_status_t fy_queue_open_unlocked(fy_device_ep_t *ep, ferry_view_t *view)
{
    ferry_comm_t *comm = ep->comm;
    ferry_status_t status = FERRY_OK;
    fy_memory_t memory;
    pthread_mutex_lock(&comm->windows->setup_lock);
    if (!queue_of(ep) && (status = fy_memory_alloc(ep->device, FERRY_MEMORY_PINNED,
                                                   sizeof *view->queue, &memory)) == FERRY_OK) {
        memset(memory.base, 0, offsetof(ferry_impl_queue_t, data));
        fy_lock(comm->core);
        ep->queue.memory = memory;
        ep->queue.work.run_may_unlock = post_may_unlock;
        comm->windows->queues++;
        fy_windows_update_polling(comm->windows);
        fy_core_leave(comm->core);
    }
    view->queue = queue_of(ep);
    pthread_mutex_unlock(&comm->windows->setup_lock);
    return status;
}

typedef struct {
    const fy_device_ep_t *ep;
    uint64_t end;
} backlog_t;

static bool is_posted(void *argument)
{
    const backlog_t *backlog = argument;
    return backlog->ep->queue.posted >= backlog->end || !backlog->ep->comm->windows->queues;
}

void fy_queue_catch_up_may_unlock(fy_device_ep_t *ep)
{
    backlog_t backlog = {ep, ep->queue.posted};
    while (queue_of(ep) && entry_at(ep, backlog.end))
        backlog.end++;
    fy_progress_until_may_unlock(fy_engine_of(ep->comm), is_posted, &backlog, FY_NEVER);
}

bool fy_queue_poll(fy_device_ep_t *ep)
{
    uint64_t freed = ep->queue.freed;
    for (; ep->queue.freed < ep->queue.posted; ep->queue.freed++) {
        const fy_op_t *op =
            fy_op_find(ep->comm->requests, ep->queue.ops[ep->queue.freed % FERRY_IMPL_ENTRIES]);
        if (op && !fy_op_ended(op))
            break;
    }
    if (ep->queue.freed != freed)
        ferry_impl_store(&queue_of(ep)->freed, ep->queue.freed);
    if (ep->queue.posting || !queue_of(ep) || !entry_at(ep, ep->queue.posted))
        return ep->queue.freed != freed;
    ep->queue.posting = true;
    fy_work_add(ep->comm->core, FY_WORK_HOST, &ep->queue.work);
    return true;
}
