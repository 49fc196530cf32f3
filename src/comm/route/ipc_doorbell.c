#include "comm/route/ipc_doorbell.h"

#include "base/shm.h"
#include "device/flag.h"

void fy_doorbell_attach(fy_frame_t *frame, fy_park_t park)
{
    if (!park.slot || park.slot->segment < 0)
        return;
    frame->flags |=
        FY_FLAG_DOORBELL | (park.slot->device->kind == FERRY_DEVICE_CPU ? FY_FLAG_SLEEPER : 0);
    frame->context = (uint32_t)park.slot->segment;
    frame->offset = park.slot->index;
    frame->bytes = park.level;
}

/* A segment's number may pass to another once its owner is dead, which is ruled out afterwards. */
static fy_mailbox_t *mailboxes_in(fy_doorbell_pages_t *pages, const fy_link_t *link, int segment)
{
    for (size_t i = 0; i < FY_DOORBELL_PAGES; i++) {
        if (pages->each[i].mailboxes && pages->each[i].segment == segment)
            return pages->each[i].mailboxes;
        if (pages->each[i].mailboxes)
            continue;
        fy_mailbox_t *mailboxes = fy_shm_attach(segment, FY_SLAB_MAILBOXES * sizeof *mailboxes);
        if (mailboxes && !fy_control_alive(link->control)) {
            fy_shm_detach(mailboxes);
            mailboxes = NULL;
        }
        pages->each[i].segment = segment;
        return pages->each[i].mailboxes = mailboxes;
    }
    return NULL;
}

fy_doorbell_t fy_doorbell_take(fy_doorbell_pages_t *pages, const fy_link_t *link,
                               const fy_frame_t *frame)
{
    bool usable =
        (frame->flags & FY_FLAG_DOORBELL) && link->control && frame->offset < FY_SLAB_MAILBOXES;
    fy_mailbox_t *mailboxes = usable ? mailboxes_in(pages, link, (int)frame->context) : NULL;
    if (!mailboxes)
        return (fy_doorbell_t){0};
    return (fy_doorbell_t){&mailboxes[frame->offset].go, (uint32_t)frame->bytes,
                           frame->flags & FY_FLAG_SLEEPER};
}

void fy_doorbell_ring(const fy_link_t *link, fy_doorbell_t doorbell)
{
    if (doorbell.flag && fy_link_is_good(link))
        fy_flag_raise_remote(doorbell.flag, doorbell.level, doorbell.level + FY_SEQ_STEP,
                             doorbell.wake);
}

void fy_doorbell_pages_close(fy_doorbell_pages_t *pages)
{
    for (size_t i = 0; i < FY_DOORBELL_PAGES; i++) {
        if (pages->each[i].mailboxes)
            fy_shm_detach(pages->each[i].mailboxes);
        pages->each[i].mailboxes = NULL;
    }
}
