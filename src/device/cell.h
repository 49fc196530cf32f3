/* Pooled flags and desks. Their memory is never freed, because a stream may read a flag that was
 * raised long ago, even after its communicator is gone. */
#ifndef FERRY_DEVICE_CELL_H
#define FERRY_DEVICE_CELL_H

#include "base/list.h"
#include "device/desk.h"
#include "device/memory.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    FY_SLAB_DESKS = 1024
};

typedef enum {
    FY_CELL_FLAG, /* has only the `arrived` of a desk */
    FY_CELL_DESK,
    FY_CELL_KINDS
} fy_cell_kind_t;

typedef struct {
    fy_list_t node;
    fy_device_t *device;
    fy_cell_kind_t kind;
    fy_desk_t *desk;
    fy_scratch_t *scratch;
    uint32_t stamp;
    int segment;    /* of the shared memory that holds the desk, or -1 */
    uint32_t index; /* of the desk there */

    uint32_t issued;      /* the highest value that anyone was told to write or wait for */
    const uint32_t *owed; /* the flag of a write that a stream has yet to make, or NULL */
    uint32_t owed_value;
    _Atomic uint64_t option; /* the ticket of a kernel that may yet be left out, plus one */
} fy_cell_t;

typedef struct {
    pthread_mutex_t lock;
    fy_list_t free[FY_CELL_KINDS];
    fy_list_t owing;
    bool has_shared;
} fy_cells_t;

void fy_cells_init(fy_cells_t *cells);

/* May allocate, so it is not for the progress thread. */
ferry_status_t fy_cell_take(fy_device_t *device, fy_cell_kind_t kind, fy_cell_t **cell);

/* NULL rather than allocate. */
fy_cell_t *fy_cell_try(fy_device_t *device, fy_cell_kind_t kind);

/* Puts all of its flags at `issued`. */
void fy_cell_level(fy_cell_t *cell);

/* With `owed` set, the cell is not used again until that write has come. */
void fy_cell_give(fy_cell_t *cell);

/* The thread that would launch a kernel races one that may learn that it has nothing to do. Only
 * the first to take the option gets true, even if the cell has passed to another user by then. */
static inline void fy_cell_open_option(fy_cell_t *cell, uint32_t ticket)
{
    atomic_store_explicit(&cell->option, ticket + UINT64_C(1), memory_order_relaxed);
}

static inline bool fy_cell_option_is_open(fy_cell_t *cell, uint32_t ticket)
{
    return cell->option == ticket + UINT64_C(1);
}

static inline bool fy_cell_take_option(fy_cell_t *cell, uint32_t ticket)
{
    uint64_t open = ticket + UINT64_C(1);
    return atomic_compare_exchange_strong(&cell->option, &open, 0);
}

#endif
