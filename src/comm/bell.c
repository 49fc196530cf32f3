#include "comm/bell.h"

#include "base/shm.h"
#include "comm/link.h"
#include "device/flag.h"

void fy_bell_attach(fy_frame_t *frame, const fy_slot_t *slot, uint32_t level)
{
    if (slot->segment < 0)
        return;
    frame->flags |= FY_FRAME_BELL | (slot->device->kind == FERRY_DEVICE_CPU ? FY_FRAME_SLEEPER : 0);
    frame->context = (uint32_t)slot->segment;
    frame->offset = slot->index;
    frame->bytes = level;
}

/* A segment's number may pass to another once its owner is dead, so that is ruled out afterwards.
 */
static fy_mailbox_t *mailboxes_in(fy_link_t *link, int segment)
{
    for (size_t i = 0; i < FY_BELL_TOWERS; i++) {
        fy_tower_t *tower = &link->towers[i];
        if (tower->mailboxes && tower->segment == segment)
            return tower->mailboxes;
        if (tower->mailboxes)
            continue;
        fy_mailbox_t *mailboxes = fy_shm_attach(segment, FY_SLAB_MAILBOXES * sizeof *mailboxes);
        if (mailboxes && !fy_board_alive(link->board)) {
            fy_shm_detach(mailboxes);
            mailboxes = NULL;
        }
        *tower = (fy_tower_t){segment, mailboxes};
        return mailboxes;
    }
    return NULL;
}

fy_bell_t fy_bell_take(fy_link_t *link, const fy_frame_t *frame)
{
    bool usable =
        (frame->flags & FY_FRAME_BELL) && link->board && frame->offset < FY_SLAB_MAILBOXES;
    fy_mailbox_t *mailboxes = usable ? mailboxes_in(link, (int)frame->context) : NULL;
    if (!mailboxes)
        return (fy_bell_t){0};
    return (fy_bell_t){&mailboxes[frame->offset].go, (uint32_t)frame->bytes,
                       frame->flags & FY_FRAME_SLEEPER};
}

void fy_bell_ring(const fy_link_t *link, fy_bell_t bell)
{
    if (bell.flag && link->status == FERRY_OK && !link->cut)
        fy_flag_raise_remote(bell.flag, bell.level, bell.level + FY_SEQ_STEP, bell.wake);
}

void fy_bells_close(fy_link_t *link)
{
    for (size_t i = 0; i < FY_BELL_TOWERS; i++) {
        if (link->towers[i].mailboxes)
            fy_shm_detach(link->towers[i].mailboxes);
        link->towers[i].mailboxes = NULL;
    }
}
