#include "comm/bell.h"

#include "base/shm.h"
#include "comm/link.h"
#include "device/flag.h"

void fy_bell_attach(fy_frame_t *frame, const fy_cell_t *cell, uint32_t level)
{
    if (cell->segment < 0)
        return;
    frame->flags |= FY_FRAME_BELL | (cell->device->kind == FERRY_DEVICE_CPU ? FY_FRAME_SLEEPER : 0);
    frame->context = (uint32_t)cell->segment;
    frame->offset = cell->index;
    frame->bytes = level;
}

/* A segment's number may pass to another once its owner is dead, so that is ruled out afterwards.
 */
static fy_desk_t *desks_in(fy_link_t *link, int segment)
{
    for (size_t i = 0; i < FY_BELL_TOWERS; i++) {
        fy_tower_t *tower = &link->towers[i];
        if (tower->desks && tower->segment == segment)
            return tower->desks;
        if (tower->desks)
            continue;
        fy_desk_t *desks = fy_shm_attach(segment, FY_SLAB_DESKS * sizeof *desks);
        if (desks && !fy_board_alive(link->board)) {
            fy_shm_detach(desks);
            desks = NULL;
        }
        *tower = (fy_tower_t){segment, desks};
        return desks;
    }
    return NULL;
}

fy_bell_t fy_bell_take(fy_link_t *link, const fy_frame_t *frame)
{
    bool usable = (frame->flags & FY_FRAME_BELL) && link->board && frame->offset < FY_SLAB_DESKS;
    fy_desk_t *desks = usable ? desks_in(link, (int)frame->context) : NULL;
    if (!desks)
        return (fy_bell_t){0};
    return (fy_bell_t){&desks[frame->offset].go, (uint32_t)frame->bytes,
                       frame->flags & FY_FRAME_SLEEPER};
}

void fy_bell_ring(const fy_link_t *link, fy_bell_t bell)
{
    if (bell.flag && link->status == FERRY_OK && !link->cut)
        fy_flag_ring(bell.flag, bell.level, bell.level + FY_TICKET_STEP, bell.wake);
}

void fy_bells_close(fy_link_t *link)
{
    for (size_t i = 0; i < FY_BELL_TOWERS; i++) {
        if (link->towers[i].desks)
            fy_shm_detach(link->towers[i].desks);
        link->towers[i].desks = NULL;
    }
}
