/* Pooled flags and mailboxes. Their memory is never freed, because a stream may read a flag that
 * was raised long ago, even after its communicator is gone. */
#ifndef FERRY_DEVICE_SLOT_H
#define FERRY_DEVICE_SLOT_H

#include "device/interface.h"

enum {
    FY_SLAB_MAILBOXES = 1024
};

typedef struct {
    fy_list_t node;
    fy_device_t *device;
    fy_slot_kind_t kind;
    fy_mailbox_t *mailbox;
    fy_scratch_t *scratch;
    uint32_t stamp;
    int segment;    /* of the shared memory that holds the mailbox, or -1 */
    uint32_t index; /* of the mailbox there */

    uint32_t issued;      /* the highest value that anyone was told to write or wait for */
    const uint32_t *owed; /* the flag of a write that a stream has yet to make, or NULL */
    uint32_t owed_value;
    /* The sequence number of a kernel that may yet be left out, plus one. */
    _Atomic uint64_t option;
} fy_slot_t;

void fy_slots_init(fy_slots_t *slots);

/* May allocate, so it is not for the progress thread. */
ferry_status_t fy_slot_take(fy_device_t *device, fy_slot_kind_t kind, fy_slot_t **slot);

/* NULL rather than allocate. */
fy_slot_t *fy_slot_try(fy_device_t *device, fy_slot_kind_t kind);

/* Puts all of its flags at `issued`. */
void fy_slot_reset(fy_slot_t *slot);

/* With `owed` set, the slot is not used again until that write has come. */
void fy_slot_give(fy_slot_t *slot);

/* Has the stream raise the slot's flag to its next value, which is then `issued`. */
ferry_status_t fy_slot_signal(const fy_stream_t *on, fy_slot_t *slot);

/* Gives back a flag that a stream may yet raise to `issued`. */
void fy_flag_slot_give(fy_slot_t *slot);

/* The thread that would launch a kernel races one that may learn that it has nothing to do. Only
 * the first to take the option gets true, even if the slot has passed to another user by then. */
static inline void fy_slot_open_option(fy_slot_t *slot, uint32_t seq)
{
    atomic_store_explicit(&slot->option, seq + UINT64_C(1), memory_order_relaxed);
}

static inline bool fy_slot_option_is_open(fy_slot_t *slot, uint32_t seq)
{
    return slot->option == seq + UINT64_C(1);
}

static inline bool fy_slot_take_option(fy_slot_t *slot, uint32_t seq)
{
    uint64_t open = seq + UINT64_C(1);
    return atomic_compare_exchange_strong(&slot->option, &open, 0);
}

#endif
