#include "comm/core/watch.h"

#include "device/flag.h"

void fy_watches_init(fy_watches_t *watches)
{
    for (unsigned i = 0; i < FY_WATCH_QUEUES; i++)
        fy_list_init(&watches->queues[i].watches);
    fy_list_init(&watches->all);
}

static fy_list_t *queue_for(fy_watches_t *watches, const void *stream)
{
    unsigned vacant = FY_MIN(watches->queues_used, FY_WATCH_QUEUES - 1);
    for (unsigned i = watches->queues_used; i-- > 0;) {
        if (watches->queues[i].stream == stream)
            return &watches->queues[i].watches;
        if (fy_list_empty(&watches->queues[i].watches))
            vacant = i;
    }
    watches->queues[vacant].stream = stream;
    watches->queues_used = FY_MAX(watches->queues_used, vacant + 1);
    return &watches->queues[vacant].watches;
}

void fy_watch_add(fy_watches_t *watches, fy_watch_t *watch, const uint32_t *flag, uint32_t value,
                  bool next)
{
    fy_list_t *queue = queue_for(watches, watch->stream);
    watch->flag = flag;
    watch->value = value;
    fy_list_append(next ? queue->next : queue, &watch->queue_node);
    fy_list_append(&watches->all, &watch->sweep_node);
}

void fy_watch_remove(fy_watch_t *watch)
{
    fy_list_remove(&watch->queue_node);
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

static bool poll_queues(fy_watches_t *watches)
{
    bool fired = false;
    for (unsigned i = 0; i < watches->queues_used; i++) {
        fy_list_t *queue = &watches->queues[i].watches;
        while (!fy_list_empty(queue) && try_watch(FY_OWNER(queue->next, fy_watch_t, queue_node)))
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
     * fired too. So a failed receive is known before a send behind it goes out. */
    while (poll_queues(watches))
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
