#include "comm/request/guard.h"

static fy_position_t *words_of(const fy_slot_t *flag)
{
    return (fy_position_t *)(void *)flag->mailbox;
}

/* No other user of the flag writes here. */
static uint64_t *alarm_of(const fy_slot_t *flag)
{
    return (uint64_t *)(void *)(words_of(flag) + 1);
}

void fy_guard_init(fy_guard_t *guard)
{
    static atomic_uint_fast64_t guards;
    fy_list_init(&guard->doubts);
    guard->alarm = ++guards;
}

/* A put may read one word before a change and one after. That is harmless: while a doubt lasts
 * that its stream could have run past, no combination lets it signal. */
static void write_words(const fy_guard_t *guard, const fy_slot_t *flag)
{
    uint64_t order = guard->others ? 0 : UINT64_MAX;
    if (order && !fy_list_empty(&guard->doubts))
        order = FY_OWNER(guard->doubts.next, fy_doubt_t, node)->order;
    __atomic_store_n(&words_of(flag)->stream, guard->stream, __ATOMIC_RELEASE);
    __atomic_store_n(&words_of(flag)->order, order, __ATOMIC_RELEASE);
    if (guard->failed)
        __atomic_store_n(alarm_of(flag), guard->alarm, __ATOMIC_RELEASE);
}

static void publish(fy_guard_t *guard)
{
    for (size_t kind = 0; kind < FY_COUNT(guard->flags); kind++) {
        if (guard->flags[kind])
            write_words(guard, guard->flags[kind]);
    }
}

ferry_status_t fy_guard_get_unlocked(fy_guard_t *guard, fy_core_t *core, fy_device_t *device,
                                     const fy_position_t **published)
{
    if (!guard->flags[device->kind]) {
        fy_slot_t *flag;
        ferry_status_t status = fy_slot_take(device, FY_SLOT_FLAG, &flag);
        if (status != FERRY_OK)
            return status;
        fy_lock(core);
        if (guard->flags[device->kind]) {
            fy_slot_give(flag);
        } else {
            write_words(guard, flag);
            guard->flags[device->kind] = flag;
        }
        fy_unlock(core);
    }
    *published = words_of(guard->flags[device->kind]);
    return FERRY_OK;
}

ferry_status_t fy_guard_alarm_unlocked(fy_guard_t *guard, fy_core_t *core, fy_device_t *device,
                                       fy_alarm_t *alarm)
{
    const fy_position_t *published;
    ferry_status_t status = fy_guard_get_unlocked(guard, core, device, &published);
    if (status == FERRY_OK)
        *alarm = (fy_alarm_t){alarm_of(guard->flags[device->kind]), guard->alarm};
    return status;
}

void fy_guard_add(fy_guard_t *guard, fy_doubt_t *doubt, fy_position_t at)
{
    *doubt = (fy_doubt_t){.order = at.order};
    if (fy_list_empty(&guard->doubts))
        guard->stream = at.stream;
    /* They nearly always come in order. One that does not counts as another stream's. */
    if (guard->stream == at.stream &&
        (fy_list_empty(&guard->doubts) ||
         FY_OWNER(guard->doubts.prev, fy_doubt_t, node)->order <= at.order))
        fy_list_append(&guard->doubts, &doubt->node);
    else
        guard->others++;
    if (guard->doubts.prev != &doubt->node || guard->doubts.next == &doubt->node)
        publish(guard);
}

void fy_guard_fail(fy_guard_t *guard)
{
    guard->others++;
    guard->failed = true;
    publish(guard);
}

void fy_guard_remove(fy_guard_t *guard, fy_doubt_t *doubt)
{
    guard->others -= !fy_list_linked(&doubt->node);
    fy_list_remove(&doubt->node);
    publish(guard);
}

void fy_guard_free(fy_guard_t *guard)
{
    for (size_t kind = 0; kind < FY_COUNT(guard->flags); kind++) {
        if (guard->flags[kind])
            fy_slot_give(guard->flags[kind]);
    }
}
