#include "device/cell.h"

#include "base/thread.h"
#include "device/device.h"
#include "device/flag.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    size_t count, stride, scratch;
} layouts[FY_CELL_KINDS] = {
    [FY_CELL_FLAG] = {4096, offsetof(fy_desk_t, go), 0},
    [FY_CELL_DESK] = {512, sizeof(fy_desk_t), sizeof(fy_scratch_t)},
};

void fy_cells_init(fy_cells_t *cells)
{
    pthread_mutex_init(&cells->lock, NULL);
    for (int kind = 0; kind < FY_CELL_KINDS; kind++)
        fy_list_init(&cells->free[kind]);
    fy_list_init(&cells->owing);
}

static ferry_status_t grow(fy_device_t *device, fy_cell_kind_t kind)
{
    size_t count = layouts[kind].count;
    size_t stride = layouts[kind].stride;
    fy_memory_t desks;
    fy_memory_t scratch = {0};
    /* The spare desk keeps a whole fy_desk_t in bounds behind the last flag. */
    ferry_status_t status =
        fy_memory_alloc(device, FERRY_MEMORY_PINNED, count * stride + sizeof(fy_desk_t), &desks);
    if (status != FERRY_OK)
        return status;
    if (layouts[kind].scratch && device->kind != FERRY_DEVICE_CPU)
        status =
            fy_memory_alloc(device, FERRY_MEMORY_DEVICE, count * layouts[kind].scratch, &scratch);
    if (status != FERRY_OK)
        goto free_desks;
    fy_cell_t *cells = calloc(count, sizeof *cells);
    if (!cells) {
        status = fy_fail_memory("stream flags");
        goto free_scratch;
    }

    memset(desks.base, 0, desks.bytes);
    uint64_t nonce = fy_nonce() | 1;
    pthread_mutex_lock(&device->cells.lock);
    for (size_t i = 0; i < count; i++) {
        cells[i] = (fy_cell_t){.device = device, .kind = kind, .nonce = nonce};
        cells[i].desk = (fy_desk_t *)(void *)(desks.base + i * stride);
        cells[i].scratch = scratch.base ? (fy_scratch_t *)(void *)scratch.base + i : NULL;
        fy_list_append(&device->cells.free[kind], &cells[i].node);
    }
    pthread_mutex_unlock(&device->cells.lock);
    return FERRY_OK;

free_scratch:
    if (scratch.base)
        fy_memory_free(scratch.base);
free_desks:
    fy_memory_free(desks.base);
    return status;
}

static void reclaim(fy_cells_t *cells)
{
    FY_EACH (node, &cells->owing) {
        fy_cell_t *cell = FY_OWNER(node, fy_cell_t, node);
        if (!fy_flag_reached(cell->owed, cell->owed_value))
            continue;
        cell->owed = NULL;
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

void fy_cell_give(fy_cell_t *cell)
{
    fy_cells_t *cells = &cell->device->cells;
    /* A flag that lags by half the range would seem to be ahead, so keep them all level. */
    if (!cell->owed) {
        cell->desk->arrived = cell->issued;
        cell->desk->finished = cell->issued;
        if (cell->kind == FY_CELL_DESK)
            fy_flag_write(&cell->desk->go, cell->issued);
    }
    pthread_mutex_lock(&cells->lock);
    fy_list_prepend(cell->owed ? &cells->owing : &cells->free[cell->kind], &cell->node);
    pthread_mutex_unlock(&cells->lock);
}
