#include "comm/stream/release.h"

#include "comm/request/op_pool.h"
#include "comm/request/op_state.h"
#include "comm/request/route.h"
#include "comm/stream/copy.h"
#include "device/flag.h"
#include "device/reclaim.h"

#include <stdlib.h>

static void schedule(fy_wait_t *wait)
{
    if (!wait->private)
        fy_core_schedule(wait->core, FY_QUEUE_WAITS, &wait->queue_node);
}

static bool has_started(const fy_wait_t *wait)
{
    return wait->arrived || fy_flag_reached(&fy_wait_mailbox(wait)->arrived, fy_wait_seq(wait, 0));
}

/* ---- Grants ---- */

static fy_copy_desc_t *desc_of(const fy_wait_entry_t *entry)
{
    return &fy_wait_mailbox(entry->wait)->descs[entry - entry->wait->entries];
}

void fy_wait_grant(fy_wait_entry_t *entry, size_t bytes, uint32_t seq)
{
    fy_copy_desc_t desc = fy_copy_desc(entry->op, bytes);
    fy_copy_desc_t *posted = desc_of(entry);
    posted->to = desc.to;
    posted->from = desc.from;
    posted->bytes = desc.bytes;
    posted->remote = desc.remote;
    posted->scattered = desc.scattered;
    posted->offset = desc.offset;
    posted->shift = desc.shift;
    __atomic_store_n(&posted->seq, seq, __ATOMIC_RELEASE);
    entry->granted = bytes;
    entry->op->stream.runner = entry;
    entry->wait->running++;
    entry->wait->running_seq = seq;
    fy_op_count_access(entry->op, 1);
}

static void end_grant(fy_wait_entry_t *entry, bool copied)
{
    fy_op_t *op = entry->op;
    op->copy.done += copied ? entry->granted : 0;
    op->stream.runner = NULL;
    entry->granted = 0;
    entry->wait->running--;
    fy_op_count_access(op, -1);
    fy_op_schedule(op);
}

/* False if the kernel may have seen the grant. It then ends when it is known what that did. */
static bool withdraw_grant(fy_wait_entry_t *entry)
{
    fy_flag_write(&desc_of(entry)->seq, FY_NO_SEQ);
    if (has_started(entry->wait))
        return false;
    end_grant(entry, false);
    return true;
}

void fy_wait_on_change(fy_waiter_t *waiter)
{
    fy_wait_entry_t *entry = FY_OWNER(waiter, fy_wait_entry_t, waiter);
    if (entry->granted && fy_op_ended(entry->op))
        withdraw_grant(entry);
    schedule(entry->wait);
}

bool fy_copy_recall(fy_op_t *op)
{
    fy_wait_entry_t *runner = op->stream.runner;
    return !runner ||
           (runner->wait->private && !has_started(runner->wait) && withdraw_grant(runner));
}

bool fy_copy_verify(fy_op_t *op)
{
    return !fy_op_ended(op) && (!op->route->verify_copy || op->route->verify_copy(op));
}

static bool peer_may_release(const fy_wait_t *wait)
{
    return wait->count == 1 && wait->steps <= 1 && !wait->params.rewinds;
}

fy_park_t fy_copy_prime(fy_op_t *op)
{
    fy_wait_entry_t *entry = op->stream.copier;
    fy_wait_t *wait = entry->wait;
    if (!peer_may_release(wait) || wait->step || wait->running)
        return (fy_park_t){0};
    fy_wait_grant(entry, op->length, fy_wait_seq(wait, 0));
    entry->served = wait->primed = true;
    return (fy_park_t){wait->watch.slot, fy_wait_seq(wait, 0) - FY_SEQ_STEP};
}

fy_park_t fy_wait_last_park(const fy_op_t *op)
{
    const fy_wait_t *wait = op->stream.copier ? op->stream.copier->wait : NULL;
    if (!wait || !peer_may_release(wait))
        return (fy_park_t){0};
    return (fy_park_t){wait->watch.slot, fy_wait_seq(wait, wait->steps) - FY_SEQ_STEP};
}

/* ---- Releasing the stream ---- */

/* A receive that is ready only here can be granted before the stream arrives: it runs in order. */
static size_t next_part(const fy_wait_t *wait, const fy_op_t *op)
{
    bool may_grant = (wait->arrived && op->ready) || ((op->waits & FY_FUSED) && !op->plan.sends);
    return may_grant ? fy_copy_next(op, wait->step + 1 == wait->steps) : 0;
}

static bool may_request(const fy_op_t *op)
{
    return op->route && op->route->may_request_copy && op->route->may_request_copy(op);
}

/* Whether it is known what the next kernel does for every entry. A wait claims no copy while
 * another of its entries holds it up, since the peer's wait would then wait for that too. */
static bool decide(fy_wait_t *wait)
{
    bool must_request = false;
    for (unsigned n = 0, start = wait->laggard; n < wait->copiers; n++) {
        wait->laggard = (start + n) % wait->copiers;
        const fy_op_t *op = wait->entries[wait->laggard].op;
        if (fy_needs_no_kernel(op))
            continue;
        /* Recalling the other entries' launches would only have them launched again. */
        if (op->stream.runner && has_started(op->stream.runner->wait))
            return false;
        if (next_part(wait, op))
            continue;
        if (!wait->arrived || !may_request(op))
            return false;
        must_request = true;
    }
    for (unsigned i = 0; i < wait->copiers; i++) {
        fy_op_t *op = wait->entries[i].op;
        if (fy_needs_no_kernel(op))
            continue;
        if (must_request && may_request(op))
            op->route->request_copy(op);
        else if (!must_request && (!fy_copy_recall(op) || !fy_copy_verify(op)))
            return false;
    }
    return !must_request;
}

/* False if the kernel has work, or the caller has got as far as launching it. */
static bool drop_kernel(fy_wait_t *wait)
{
    if (!wait->params.optional)
        return false;
    for (unsigned i = 0; i < wait->copiers; i++) {
        if (!fy_needs_no_kernel(wait->entries[i].op))
            return false;
    }
    if (!fy_slot_take_option(wait->watch.slot, fy_wait_seq(wait, 0)))
        return false;
    wait->steps = 0;
    return true;
}

static void release_step(fy_wait_t *wait)
{
    uint32_t seq = fy_wait_seq(wait, wait->step);
    bool more = false;
    for (unsigned i = 0; i < wait->copiers; i++) {
        fy_wait_entry_t *entry = &wait->entries[i];
        size_t bytes = fy_needs_no_kernel(entry->op) ? 0 : next_part(wait, entry->op);
        if (!bytes)
            continue;
        fy_wait_grant(entry, bytes, seq);
        entry->served = entry->op->copy.final;
        more |= !entry->served;
    }
    wait->step = more ? wait->step + 1 : wait->steps;
    fy_flag_raise(&fy_wait_mailbox(wait)->go, fy_wait_seq(wait, wait->step - 1));
    for (unsigned i = 0; i < wait->copiers; i++) {
        fy_op_t *op = wait->entries[i].op;
        if (wait->entries[i].granted && op->route->claim_copy)
            op->route->claim_copy(op, wait->count == 1);
    }
}

static bool all_served(const fy_wait_t *wait)
{
    for (size_t i = 0; i < wait->count; i++) {
        if (!wait->entries[i].served && !fy_op_ended(wait->entries[i].op))
            return false;
    }
    return true;
}

static void set_released(fy_wait_t *wait)
{
    /* A replay's flag must not be raised once the stream has passed it. */
    if (wait->params.last_park || wait->step < wait->steps)
        fy_flag_raise(&fy_wait_mailbox(wait)->go, fy_wait_seq(wait, wait->steps));
    wait->released = true;
    wait->core->parks--;
    fy_parks--;
}

static void release_what_is_due(fy_wait_t *wait)
{
    if (wait->released || (wait->params.rewinds && !wait->arrived))
        return;
    if (wait->primed) {
        const fy_op_t *op = wait->entries[0].op;
        if (!fy_op_ended(op) && !op->copy.final && wait->running)
            return;
        wait->primed = false;
        wait->step = 1;
        fy_flag_raise(&fy_wait_mailbox(wait)->go, fy_wait_seq(wait, 0));
    }
    if (wait->step < wait->steps && !wait->running && decide(wait) && !drop_kernel(wait))
        release_step(wait);
    if (wait->step == wait->steps && all_served(wait))
        set_released(wait);
}

/* ---- Following the stream ---- */

void fy_wait_retire(fy_wait_t *wait)
{
    fy_list_remove(&wait->queue_node);
    for (size_t i = 0; i < wait->count; i++) {
        fy_wait_entry_t *entry = &wait->entries[i];
        fy_op_t *op = entry->op;
        if (entry->granted)
            end_grant(entry, false);
        if (op->stream.copier == entry)
            op->stream.copier = NULL;
        op->stream.launches -= wait->private;
        fy_list_remove(&entry->waiter.node);
        fy_op_schedule(op);
        fy_op_unref(op);
    }
    if (wait->replay) {
        fy_flag_write(&fy_wait_mailbox(wait)->finished, wait->watch.slot->issued);
        fy_replay_passed(wait->replay);
    } else {
        fy_slot_give(wait->watch.slot);
    }
    free(wait);
}

/* Watches for the stream's next write, or retires the wait if it has made its last. */
static void follow(fy_wait_t *wait)
{
    const uint32_t *finished = &fy_wait_mailbox(wait)->finished;
    if (fy_list_linked(&wait->watch.queue_node))
        return;
    bool all_sent = wait->steps && wait->step == wait->steps;
    uint32_t awaited = wait->running ? wait->running_seq : fy_wait_seq(wait, wait->steps - 1);
    if (wait->running || (all_sent && !fy_flag_reached(finished, awaited)))
        fy_watch_add(&wait->core->watches, &wait->watch, finished, awaited, true);
    else if (wait->released)
        fy_wait_retire(wait);
}

void fy_wait_advance(fy_wait_t *wait)
{
    release_what_is_due(wait);
    follow(wait);
}

void fy_copy_offer(fy_op_t *op)
{
    if (op->stream.copier && op->stream.copier->wait->count == 1)
        fy_wait_advance(op->stream.copier->wait);
}

static void take_results(fy_wait_t *wait)
{
    /* Only a private launch can be recalled while its operation lives. */
    bool copied =
        !wait->private || fy_flag_read(&fy_wait_mailbox(wait)->finished) == wait->running_seq + 1;
    for (unsigned i = 0; i < wait->copiers; i++) {
        fy_wait_entry_t *entry = &wait->entries[i];
        if (!entry->granted)
            continue;
        end_grant(entry, copied);
        if (!entry->op->plan.sends)
            fy_copy_verify(entry->op);
    }
}

static void give_up(fy_wait_t *wait)
{
    fy_slot_t *slot = wait->watch.slot;
    for (unsigned i = 0; i < wait->copiers; i++)
        fy_flag_write(&slot->mailbox->descs[i].seq, FY_NO_SEQ);
    if (!wait->released)
        set_released(wait);
    if (!wait->replay) {
        slot->owed = wait->steps ? &slot->mailbox->finished : &slot->mailbox->arrived;
        slot->owed_value = fy_wait_seq(wait, wait->steps ? wait->steps - 1 : 0);
    }
    fy_wait_retire(wait);
}

void fy_wait_on_flag(fy_watch_t *watch, bool reached)
{
    fy_wait_t *wait = FY_OWNER(watch, fy_wait_t, watch);
    fy_op_t *first = wait->entries[0].op;
    if (!reached) {
        give_up(wait);
        return;
    }
    if (watch->flag == &fy_wait_mailbox(wait)->finished) {
        take_results(wait);
    } else {
        wait->arrived = true;
        if (wait->replay)
            fy_flag_write(&fy_wait_mailbox(wait)->arrived, watch->slot->issued);
        if ((first->waits & FY_FUSED) && !first->plan.buffer.preload)
            fy_op_set_ready(first);
    }
    schedule(wait);
    follow(wait);
}
