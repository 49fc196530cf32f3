/* An rkey: a grant as its peer knows it, and the mapping of its window. */
#ifndef FERRY_COMM_WINDOW_RKEY_H
#define FERRY_COMM_WINDOW_RKEY_H

#include "comm/window/device_ep.h"
#include "comm/window/rma_op.h"

typedef struct {
    fy_entry_t entry;
    fy_list_t node;
    atomic_uint users; /* the table counts as one */
    int owner;
    fy_packed_rkey_t *packed;
    atomic_bool unmappable;

    /* Only one device gets to map it, as additions over PCIe are atomic within one GPU alone. */
    _Atomic(fy_device_ep_t *) ep; /* set last */
    fy_import_t *import;
    ferry_view_t view; /* its `base` is the window's */
} fy_rkey_t;

/* These two take the records of their kinds, and the first keeps it. */
void fy_rkey_unpack(ferry_comm_t *comm, int owner, fy_packed_rkey_t *packed);
void fy_rkey_forget(ferry_comm_t *comm, int owner, uint64_t key);

/* A key that has overtaken its packed rkey makes it wait for the owner's progress thread. */
ferry_status_t fy_rkey_find_may_unlock(ferry_comm_t *comm, int owner, uint64_t key,
                                       fy_rkey_t **rkey);
void fy_rkey_release_unlocked(ferry_comm_t *comm, fy_rkey_t *rkey);

/* Whether `ep` and `view` are set, and for that device. */
bool fy_rkey_map_unlocked(ferry_comm_t *comm, fy_rkey_t *rkey, fy_device_t *device);

/* Where the mapping has one of the owner's addresses. */
static inline char *fy_rkey_address(const fy_rkey_t *rkey, const void *address)
{
    return rkey->view.base + ((uintptr_t)address - rkey->packed->window.address);
}

#endif
