/* The flags that an engine expects streams to set.
 *
 * A stream sets its flags in order, so each stream has a queue and only the head of that is polled.
 * A slow sweep over all flags covers the cases where that order does not hold. */
#ifndef FERRY_COMM_CORE_WATCH_H
#define FERRY_COMM_CORE_WATCH_H

#include "runtime/backends.h"

enum {
    FY_WATCH_QUEUES = 64
};

typedef struct fy_watch {
    fy_list_t queue_node, sweep_node;
    fy_slot_t *slot;
    const void *stream;
    const uint32_t *flag;
    uint32_t value;
    /* Called once, with the watch removed. `reached` is false if the flag has been given up. */
    void (*fire)(struct fy_watch *watch, bool reached);
} fy_watch_t;

typedef struct {
    fy_list_t all;
    unsigned queues_used;
    struct {
        const void *stream;
        fy_list_t watches;
    } queues[FY_WATCH_QUEUES];
} fy_watches_t;

void fy_watches_init(fy_watches_t *watches);

/* `next` says that the stream has nothing to set before this flag. */
void fy_watch_add(fy_watches_t *watches, fy_watch_t *watch, const uint32_t *flag, uint32_t value,
                  bool next);
void fy_watch_remove(fy_watch_t *watch);

/* Fires the watches whose flags are set, having swept `sweep` others. Returns whether any fired. */
bool fy_watches_poll(fy_watches_t *watches, unsigned sweep);

/* Gives up on a flag, or on all those of a device (NULL: of every device). */
void fy_watch_abandon(fy_watch_t *watch);
void fy_watches_abandon(fy_watches_t *watches, const fy_device_t *device);

static inline bool fy_watches_pending(const fy_watches_t *watches)
{
    return !fy_list_empty(&watches->all);
}

#endif
