#include "comm/window/hooks.h"

#include "comm/engine/progress.h"
#include "comm/window/counter.h"
#include "comm/window/queue.h"
#include "comm/window/revoke.h"
#include "comm/window/rkey.h"
#include "comm/window/rma_request.h"
#include "comm/window/serve.h"

#include <stdlib.h>

/* Past the deadline, for the refcounts of a window whose operations have just been failed. */
#define LAST_TRY (2 * FY_SECOND)

enum {
    GRANTS_PER_POLL = 64
};

/* ---- Records ---- */

static void take_frame(ferry_comm_t *comm, fy_link_t *link, const fy_frame_t *frame,
                       const void *payload, size_t bytes)
{
    int peer = comm->rank_of[link->rank];
    if (fy_windows_open(comm) != FERRY_OK) {
        fy_link_fail(link, FERRY_ERR_NOMEM, "%s", ferry_last_error());
        return;
    }
    void *record = fy_record_assemble(comm->windows, link, frame, payload, bytes);
    if (!record)
        return;
    switch ((fy_record_kind_t)frame->subtype) {
    case FY_RECORD_RKEY:
        fy_rkey_unpack(comm, peer, record);
        return;
    case FY_RECORD_REQUEST:
        fy_serve_take_request(comm, peer, record);
        return;
    case FY_RECORD_ANSWER:
        fy_rma_request_take_answer(comm, peer, record);
        break;
    case FY_RECORD_FORGET:
        fy_rkey_forget(comm, peer, *(const uint64_t *)record);
        break;
    }
    free(record);
}

/* ---- Progress ---- */

/* Returns whether anything happened. */
static bool advance(fy_windows_t *windows, fy_grant_t *grant)
{
    const fy_list_t *serving = grant->serving.next;
    const fy_list_t *waiting = grant->waits.next;
    bool polls = fy_serve_advance(grant);
    polls |= fy_counter_advance(grant);
    if (grant->revocation.begun && fy_revoke_advance(grant, &polls)) {
        fy_revoke_conclude(grant);
        return true;
    }
    if (polls && !fy_list_linked(&grant->due_node))
        fy_list_append(&windows->due, &grant->due_node);
    return serving != grant->serving.next || waiting != grant->waits.next;
}

static bool poll_one(fy_windows_t *windows)
{
    bool events = false;
    const fy_list_t *last = windows->due.prev;
    for (int i = 0; i < GRANTS_PER_POLL && !fy_list_empty(&windows->due); i++) {
        fy_list_t *node = fy_list_pop(&windows->due);
        bool is_last = node == last;
        events |= advance(windows, FY_OWNER(node, fy_grant_t, due_node));
        if (is_last)
            break;
    }
    if (windows->queues) {
        FY_EACH (node, &windows->eps)
            events |= fy_queue_poll(FY_OWNER(node, fy_device_ep_t, node));
    }
    fy_windows_update_polling(windows);
    return events;
}

static bool poll_all(fy_list_t *polled)
{
    bool events = false;
    FY_EACH (node, polled)
        events |= poll_one(FY_OWNER(node, fy_windows_t, node));
    return events;
}

static void mark_failed(fy_grant_t *grant)
{
    ferry_impl_store(&grant->pad->on_host->owner_failed, 1);
}

static void fail(ferry_comm_t *comm)
{
    fy_grants_visit(comm->windows, mark_failed);
}

static void schedule_if_awaited(fy_grant_t *grant)
{
    if (!fy_list_empty(&grant->waits))
        fy_grant_schedule(grant);
}

static void review(ferry_comm_t *comm)
{
    fy_windows_t *windows = comm->windows;
    FY_EACH (node, &windows->eps)
        fy_device_ep_review(FY_OWNER(node, fy_device_ep_t, node));
    if (windows->lost != comm->lost)
        fy_grants_visit(windows, schedule_if_awaited);
    windows->lost = comm->lost;
}

static void catch_up_may_unlock(ferry_comm_t *comm)
{
    FY_EACH (node, &comm->windows->eps)
        fy_queue_catch_up_may_unlock(FY_OWNER(node, fy_device_ep_t, node));
}

/* ---- The end ---- */

static void revoke_all(ferry_comm_t *comm)
{
    comm->windows->closing = true;
    FY_EACH (node, &comm->windows->own)
        fy_revoke_all(FY_OWNER(node, ferry_window_t, node));
}

/* Nothing is launched or posted for it from here on. */
static void give_up(fy_grant_t *grant)
{
    fy_serve_withdraw(grant);
    fy_list_remove(&grant->revocation.launch.node);
    grant->revocation.refcount = FY_REFCOUNT_STUCK;
    grant->revocation.begun = false;
}

static ferry_status_t close_may_unlock(ferry_comm_t *comm, int64_t deadline)
{
    fy_windows_t *windows = comm->windows;
    ferry_status_t status = FERRY_OK;
    deadline = FY_MAX(deadline, fy_uptime_after(comm->core, LAST_TRY));
    FY_EACH (node, &windows->own) {
        ferry_status_t revoked =
            fy_revoke_await_may_unlock(FY_OWNER(node, ferry_window_t, node), deadline);
        status = revoked == FERRY_OK ? status : revoked;
    }
    fy_grants_visit(windows, give_up);
    FY_EACH (node, &windows->eps)
        fy_list_remove(&FY_OWNER(node, fy_device_ep_t, node)->queue.work.node);
    windows->queues = 0;
    return status;
}

static void drop_grant(fy_grant_t *grant)
{
    fy_serve_drop(grant);
    fy_grant_free(grant);
}

static void free_all(ferry_comm_t *comm)
{
    fy_windows_t *windows = comm->windows;
    fy_grants_visit(windows, drop_grant);
    FY_EACH (node, &windows->own)
        fy_window_free(FY_OWNER(node, ferry_window_t, node));
    FY_EACH (node, &windows->rkeys) {
        const fy_rkey_t *rkey = FY_OWNER(node, fy_rkey_t, node);
        fy_rkey_forget(comm, rkey->owner, rkey->packed->key);
    }
    FY_EACH (node, &windows->eps)
        fy_device_ep_free(FY_OWNER(node, fy_device_ep_t, node));
    for (int peer = 0; peer < comm->size; peer++)
        free(windows->peers[peer].record);
    fy_windows_update_polling(windows);
    fy_table_free(&windows->grants_by_key);
    fy_table_free(&windows->rkeys_by_key);
    pthread_mutex_destroy(&windows->setup_lock);
    free(windows);
    comm->windows = NULL;
}

const fy_window_hooks_t fy_window_hooks = {
    .take_frame = take_frame,
    .poll = poll_all,
    .fail = fail,
    .review = review,
    .catch_up_may_unlock = catch_up_may_unlock,
    .revoke_all = revoke_all,
    .close_may_unlock = close_may_unlock,
    .free = free_all,
};
