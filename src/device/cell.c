#include "device/cell.h"

#include "base/shm.h"
#include "base/thread.h"
#include "device/device.h"
#include "device/flag.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    size_t count, stride, scratch;
} layouts[FY_CELL_KINDS] = {
    [FY_CELL_FLAG] = {4096, offsetof(fy_desk_t, go), 0},
    [FY_CELL_DESK] = {FY_SLAB_DESKS, sizeof(fy_desk_t), sizeof(fy_scratch_t)},
};

void fy_cells_init(fy_cells_t *cells)
{
    pthread_mutex_init(&cells->lock, NULL);
    for (int kind = 0; kind < FY_CELL_KINDS; kind++)
        fy_list_init(&cells->free[kind]);
    fy_list_init(&cells->owing);
}

/* The first desks are made before any park can hold up their pinning. Peers can map those. */
static char *share_desks(fy_device_t *device, int *segment)
{
    size_t bytes = FY_SLAB_DESKS * sizeof(fy_desk_t);
    pthread_mutex_lock(&device->cells.lock);
    bool first = !device->cells.has_shared;
    device->cells.has_shared = true;
    pthread_mutex_unlock(&device->cells.lock);
    char *desks = first ? fy_shm_create(bytes, segment) : NULL;
    if (desks && device->ops->pin && device->ops->pin(device, desks, bytes) != FERRY_OK) {
        fy_shm_detach(desks);
        return NULL;
    }
    return desks;
}

static ferry_status_t make_desks(fy_device_t *device, fy_cell_kind_t kind, char **desks,
                                 int *segment)
{
    *desks = kind == FY_CELL_DESK ? share_desks(device, segment) : NULL;
    if (*desks)
        return FERRY_OK;
    /* The spare desk keeps a whole fy_desk_t in bounds behind the last flag. */
    fy_memory_t memory;
    size_t bytes = layouts[kind].count * layouts[kind].stride + sizeof(fy_desk_t);
    ferry_status_t status = fy_memory_alloc(device, FERRY_MEMORY_PINNED, bytes, &memory);
    if (status == FERRY_OK)
        *desks = memset(memory.base, 0, bytes);
    *segment = -1;
    return status;
}

static ferry_status_t grow(fy_device_t *device, fy_cell_kind_t kind)
{
    size_t count = layouts[kind].count;
    fy_memory_t scratch = {0};
    char *desks = NULL;
    int segment = -1;
    fy_cell_t *cells = calloc(count, sizeof *cells);
    if (!cells)
        return fy_fail_memory("stream flags");
    ferry_status_t status = FERRY_OK;
    if (layouts[kind].scratch && device->kind != FERRY_DEVICE_CPU)
        status =
            fy_memory_alloc(device, FERRY_MEMORY_DEVICE, count * layouts[kind].scratch, &scratch);
    if (status == FERRY_OK)
        status = make_desks(device, kind, &desks, &segment);
    if (status != FERRY_OK) {
        if (scratch.base)
            fy_memory_free(scratch.base);
        free(cells);
        return status;
    }

    uint32_t stamp = (uint32_t)fy_nonce() | 1;
    pthread_mutex_lock(&device->cells.lock);
    for (uint32_t i = 0; i < count; i++) {
        cells[i] = (fy_cell_t){
            .device = device, .kind = kind, .stamp = stamp, .segment = segment, .index = i};
        cells[i].desk = (fy_desk_t *)(void *)(desks + i * layouts[kind].stride);
        cells[i].scratch = scratch.base ? (fy_scratch_t *)(void *)scratch.base + i : NULL;
        fy_list_append(&device->cells.free[kind], &cells[i].node);
    }
    pthread_mutex_unlock(&device->cells.lock);
    return FERRY_OK;
}

static void reclaim(fy_cells_t *cells)
{
    FY_EACH (node, &cells->owing) {
        fy_cell_t *cell = FY_OWNER(node, fy_cell_t, node);
        if (!fy_flag_reached(cell->owed, cell->owed_value))
            continue;
        cell->owed = NULL;
        fy_cell_level(cell);
        fy_list_remove(node);
        fy_list_append(&cells->free[cell->kind], node);
    }
}

fy_cell_t *fy_cell_try(fy_device_t *device, fy_cell_kind_t kind)
{
    fy_cells_t *cells = &device->cells;
    pthread_mutex_lock(&cells->lock);
    if (fy_list_empty(&cells->free[kind]))
        reclaim(cells);
    fy_list_t *node = fy_list_pop(&cells->free[kind]);
    pthread_mutex_unlock(&cells->lock);
    return node ? FY_OWNER(node, fy_cell_t, node) : NULL;
}

ferry_status_t fy_cell_take(fy_device_t *device, fy_cell_kind_t kind, fy_cell_t **cell)
{
    while (!(*cell = fy_cell_try(device, kind))) {
        ferry_status_t status = grow(device, kind);
        if (status != FERRY_OK)
            return status;
    }
    return FERRY_OK;
}

void fy_cell_level(fy_cell_t *cell)
{
    __atomic_store_n(&cell->desk->arrived, cell->issued, __ATOMIC_RELAXED);
    __atomic_store_n(&cell->desk->finished, cell->issued, __ATOMIC_RELAXED);
    if (cell->kind == FY_CELL_DESK)
        __atomic_store_n(&cell->desk->go, cell->issued, __ATOMIC_RELEASE);
}

void fy_cell_give(fy_cell_t *cell)
{
    fy_cells_t *cells = &cell->device->cells;
    /* A flag that lags by half the range would seem to be ahead. */
    if (!cell->owed)
        fy_cell_level(cell);
    pthread_mutex_lock(&cells->lock);
    if (cell->owed)
        fy_list_append(&cells->owing, &cell->node);
    else if (cell->kind == FY_CELL_DESK && cell->segment < 0)
        fy_list_append(&cells->free[cell->kind], &cell->node);
    else
        fy_list_prepend(&cells->free[cell->kind], &cell->node);
    pthread_mutex_unlock(&cells->lock);
}
