#include "comm/route/eager.h"

#include "comm/request/message.h"
#include "comm/transport/channel.h"

bool fy_eager_take_credit(fy_link_t *link, size_t bytes)
{
    const fy_settings_t *settings = &link->transport->core->settings;
    if (bytes > settings->eager_limit || settings->sync_sends ||
        link->credit < fy_eager_cost(bytes))
        return false;
    link->credit -= fy_eager_cost(bytes);
    return true;
}

bool fy_eager_send(const fy_member_t *member, const fy_plan_t *plan, uint64_t notify)
{
    fy_frame_t frame = {
        .type = FY_FRAME_EAGER,
        .subtype = plan->terms.label,
        .route = (uint8_t)member->link->routes[FY_HOST_MEMORY],
        .context = member->context,
        .tag = plan->tag,
    };
    return fy_link_send(member->link, &frame, plan->buffer.data, plan->buffer.bytes, notify);
}

bool fy_eager_send_at_once(ferry_comm_t *comm, const fy_plan_t *plan)
{
    fy_member_t *member = &comm->members[plan->peer];
    fy_link_t *link = member->link;
    size_t bytes = plan->buffer.bytes;
    if (comm->status != FERRY_OK || comm->closing || member->status != FERRY_OK ||
        !member->contacted || !link->ring.ring || !fy_list_empty(&link->backlog) ||
        bytes > FY_EAGER_MAX || !fy_ring_has_room(&link->ring, bytes) ||
        !fy_eager_take_credit(link, bytes) || !fy_eager_send(member, plan, 0))
        return false;
    fy_member_count(member, true, plan->tag, bytes);
    return true;
}
