#include "comm/watch.h"

#include "device/flag.h"

void fy_watches_init(fy_watches_t *watches)
{
    for (unsigned i = 0; i < FY_LANES; i++)
        fy_list_init(&watches->lanes[i].watches);
    fy_list_init(&watches->all);
}

static fy_list_t *lane_for(fy_watches_t *watches, const void *stream)
{
    unsigned vacant = FY_MIN(watches->lanes_used, FY_LANES - 1);
    for (unsigned i = watches->lanes_used; i-- > 0;) {
        if (watches->lanes[i].stream == stream)
            return &watches->lanes[i].watches;
        if (fy_list_empty(&watches->lanes[i].watches))
            vacant = i;
    }
    watches->lanes[vacant].stream = stream;
    watches->lanes_used = FY_MAX(watches->lanes_used, vacant + 1);
    return &watches->lanes[vacant].watches;
}

void fy_watch_add(fy_watches_t *watches, fy_watch_t *watch, fy_flag_value_t mark, bool next)
{
    fy_list_t *lane = lane_for(watches, watch->stream);
    watch->flag = mark.flag;
    watch->value = mark.value;
    fy_list_append(next ? lane->next : lane, &watch->lane_node);
    fy_list_append(&watches->all, &watch->sweep_node);
}

void fy_watch_remove(fy_watch_t *watch)
{
    fy_list_remove(&watch->lane_node);
    fy_list_remove(&watch->sweep_node);
}

static bool try_watch(fy_watch_t *watch)
{
    if (!fy_flag_reached(watch->flag, watch->value))
        return false;
    fy_watch_remove(watch);
    watch->fire(watch, true);
    return true;
}

static bool poll_lanes(fy_watches_t *watches)
{
    bool fired = false;
    for (unsigned i = 0; i < watches->lanes_used; i++) {
        fy_list_t *lane = &watches->lanes[i].watches;
        while (!fy_list_empty(lane) && try_watch(FY_OWNER(lane->next, fy_watch_t, lane_node)))
            fired = true;
    }
    return fired;
}

bool fy_watches_poll(fy_watches_t *watches, unsigned sweep)
{
    bool fired = false;
    for (fy_list_t *node; sweep-- > 0 && (node = fy_list_pop(&watches->all));) {
        fy_list_append(&watches->all, node);
        fired |= try_watch(FY_OWNER(node, fy_watch_t, sweep_node));
    }
    /* Ending on a pass that finds nothing means that every flag set before one that has fired has
     * fired too. So a spoilt receive is known before a send behind it goes out. */
    while (poll_lanes(watches))
        fired = true;
    return fired;
}

void fy_watch_abandon(fy_watch_t *watch)
{
    fy_watch_remove(watch);
    watch->fire(watch, false);
}

void fy_watches_abandon(fy_watches_t *watches, const fy_device_t *device)
{
    FY_EACH (node, &watches->all) {
        fy_watch_t *watch = FY_OWNER(node, fy_watch_t, sweep_node);
        if (!device || watch->slot->device == device)
            fy_watch_abandon(watch);
    }
}
