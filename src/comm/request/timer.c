#include "comm/request/timer.h"

static const int64_t delays[FY_DELAYS] = {[FY_DELAY_GRACE] = 100 * FY_US, [FY_DELAY_RETRY] = FY_MS};

void fy_op_sleep(fy_op_t *op, fy_delay_t delay, unsigned repeats)
{
    if (fy_list_linked(&op->timer.node))
        return;
    op->timer.expired = false;
    op->timer.repeats = repeats;
    op->timer.wake_at = delays[delay] ? fy_now() + delays[delay] : 0;
    op->requests->sleepers++;
    op->requests->core->polled++;
    fy_list_append(&op->requests->sleeping[delay], &op->timer.node);
}

bool fy_timers_poll(fy_requests_t *requests)
{
    int64_t now = fy_now();
    bool woke = false;
    for (int delay = 0; delay < FY_DELAYS; delay++) {
        fy_list_t *sleeping = &requests->sleeping[delay];
        while (!fy_list_empty(sleeping)) {
            fy_op_t *op = FY_OWNER(sleeping->next, fy_op_t, timer.node);
            if (op->timer.wake_at > now)
                break;
            fy_op_cancel_sleep(op);
            if (op->timer.repeats > 1) {
                fy_op_sleep(op, (fy_delay_t)delay, op->timer.repeats - 1);
                continue;
            }
            op->timer.expired = woke = true;
            fy_op_schedule(op);
        }
    }
    return woke;
}
