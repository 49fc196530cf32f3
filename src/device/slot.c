#include "device/slot.h"

#include "base/shm.h"
#include "base/thread.h"
#include "device/flag.h"
#include "device/registry.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    size_t count, stride, scratch;
} layouts[FY_SLOT_KINDS] = {
    [FY_SLOT_FLAG] = {4096, offsetof(fy_mailbox_t, go), 0},
    [FY_SLOT_MAILBOX] = {FY_SLAB_MAILBOXES, sizeof(fy_mailbox_t), sizeof(fy_scratch_t)},
};

void fy_slots_init(fy_slots_t *slots)
{
    pthread_mutex_init(&slots->lock, NULL);
    for (int kind = 0; kind < FY_SLOT_KINDS; kind++)
        fy_list_init(&slots->free[kind]);
    fy_list_init(&slots->owing);
}

/* The first mailboxes are made before any park can hold up their pinning. Peers can map those. */
static char *share_mailboxes(fy_device_t *device, int *segment)
{
    size_t bytes = FY_SLAB_MAILBOXES * sizeof(fy_mailbox_t);
    pthread_mutex_lock(&device->slots.lock);
    bool first = !device->slots.has_shared;
    device->slots.has_shared = true;
    pthread_mutex_unlock(&device->slots.lock);
    char *mailboxes = first ? fy_shm_create(bytes, segment) : NULL;
    if (mailboxes && device->ops->pin && device->ops->pin(device, mailboxes, bytes) != FERRY_OK) {
        fy_shm_detach(mailboxes);
        return NULL;
    }
    return mailboxes;
}

static ferry_status_t make_mailboxes(fy_device_t *device, fy_slot_kind_t kind, char **mailboxes,
                                     int *segment)
{
    *mailboxes = kind == FY_SLOT_MAILBOX ? share_mailboxes(device, segment) : NULL;
    if (*mailboxes)
        return FERRY_OK;
    /* The spare mailbox keeps a whole fy_mailbox_t in bounds behind the last flag. */
    fy_memory_t memory;
    size_t bytes = layouts[kind].count * layouts[kind].stride + sizeof(fy_mailbox_t);
    ferry_status_t status = fy_memory_alloc(device, FERRY_MEMORY_PINNED, bytes, &memory);
    if (status == FERRY_OK)
        *mailboxes = memset(memory.base, 0, bytes);
    *segment = -1;
    return status;
}

static ferry_status_t grow(fy_device_t *device, fy_slot_kind_t kind)
{
    size_t count = layouts[kind].count;
    fy_memory_t scratch = {0};
    char *mailboxes = NULL;
    int segment = -1;
    fy_slot_t *slots = calloc(count, sizeof *slots);
    if (!slots)
        return fy_fail_memory("stream flags");
    ferry_status_t status = FERRY_OK;
    if (layouts[kind].scratch && device->kind != FERRY_DEVICE_CPU)
        status =
            fy_memory_alloc(device, FERRY_MEMORY_DEVICE, count * layouts[kind].scratch, &scratch);
    if (status == FERRY_OK)
        status = make_mailboxes(device, kind, &mailboxes, &segment);
    if (status != FERRY_OK) {
        if (scratch.base)
            fy_memory_free(scratch.base);
        free(slots);
        return status;
    }

    uint32_t stamp = (uint32_t)fy_nonce() | 1;
    pthread_mutex_lock(&device->slots.lock);
    for (uint32_t i = 0; i < count; i++) {
        slots[i] = (fy_slot_t){
            .device = device, .kind = kind, .stamp = stamp, .segment = segment, .index = i};
        slots[i].mailbox = (fy_mailbox_t *)(void *)(mailboxes + i * layouts[kind].stride);
        slots[i].scratch = scratch.base ? (fy_scratch_t *)(void *)scratch.base + i : NULL;
        fy_list_append(&device->slots.free[kind], &slots[i].node);
    }
    pthread_mutex_unlock(&device->slots.lock);
    return FERRY_OK;
}

static void collect_owed(fy_slots_t *slots)
{
    FY_EACH (node, &slots->owing) {
        fy_slot_t *slot = FY_OWNER(node, fy_slot_t, node);
        if (!fy_flag_reached(slot->owed, slot->owed_value))
            continue;
        slot->owed = NULL;
        fy_slot_reset(slot);
        fy_list_remove(node);
        fy_list_append(&slots->free[slot->kind], node);
    }
}

fy_slot_t *fy_slot_try(fy_device_t *device, fy_slot_kind_t kind)
{
    fy_slots_t *slots = &device->slots;
    pthread_mutex_lock(&slots->lock);
    if (fy_list_empty(&slots->free[kind]))
        collect_owed(slots);
    fy_list_t *node = fy_list_pop(&slots->free[kind]);
    pthread_mutex_unlock(&slots->lock);
    fy_slot_t *slot = node ? FY_OWNER(node, fy_slot_t, node) : NULL;
    if (slot && kind == FY_SLOT_MAILBOX)
        fy_prefetch(&slot->mailbox->go,
                    offsetof(fy_mailbox_t, descs[2]) - offsetof(fy_mailbox_t, go));
    return slot;
}

ferry_status_t fy_slot_take(fy_device_t *device, fy_slot_kind_t kind, fy_slot_t **slot)
{
    while (!(*slot = fy_slot_try(device, kind))) {
        ferry_status_t status = grow(device, kind);
        if (status != FERRY_OK)
            return status;
    }
    return FERRY_OK;
}

void fy_slot_reset(fy_slot_t *slot)
{
    __atomic_store_n(&slot->mailbox->arrived, slot->issued, __ATOMIC_RELAXED);
    __atomic_store_n(&slot->mailbox->finished, slot->issued, __ATOMIC_RELAXED);
    if (slot->kind != FY_SLOT_MAILBOX)
        return;
    __atomic_store_n(&slot->mailbox->started, slot->issued, __ATOMIC_RELAXED);
    __atomic_store_n(&slot->mailbox->closed, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&slot->mailbox->go, slot->issued, __ATOMIC_RELEASE);
}

void fy_slot_give(fy_slot_t *slot)
{
    fy_slots_t *slots = &slot->device->slots;
    /* A flag that lags by half the range would seem to be ahead. */
    if (!slot->owed)
        fy_slot_reset(slot);
    pthread_mutex_lock(&slots->lock);
    if (slot->owed)
        fy_list_append(&slots->owing, &slot->node);
    else if (slot->kind == FY_SLOT_MAILBOX && slot->segment < 0)
        fy_list_append(&slots->free[slot->kind], &slot->node);
    else
        fy_list_prepend(&slots->free[slot->kind], &slot->node);
    pthread_mutex_unlock(&slots->lock);
}

ferry_status_t fy_slot_signal(const fy_stream_t *on, fy_slot_t *slot)
{
    fy_flag_value_t set = {.flag = &slot->mailbox->arrived, .value = slot->issued + 1};
    ferry_status_t status =
        on->device->ops->signal(on->device, on->handle, set, (fy_flag_value_t){0});
    if (status == FERRY_OK)
        slot->issued = set.value;
    return status;
}

void fy_flag_slot_give(fy_slot_t *slot)
{
    if (!fy_flag_reached(&slot->mailbox->arrived, slot->issued)) {
        slot->owed = &slot->mailbox->arrived;
        slot->owed_value = slot->issued;
    }
    fy_slot_give(slot);
}
