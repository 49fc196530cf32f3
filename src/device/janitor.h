/* Frees and unmaps device memory, on a thread that exists only while there is some.
 *
 * CUDA holds such calls while a stream is parked, and holds all later GPU work behind them. So no
 * other thread of Ferry's makes them, and the janitor waits for a moment without parks unless too
 * much memory is waiting. */
#ifndef FERRY_DEVICE_JANITOR_H
#define FERRY_DEVICE_JANITOR_H

#include "base/list.h"

#include <stdatomic.h>
#include <stdint.h>

typedef struct fy_chore {
    fy_list_t node;
    void (*run)(struct fy_chore *chore);
} fy_chore_t;

/* The stream waits of this process that are enqueued and not yet released. */
extern atomic_int fy_parks;

/* `bytes` is what the chore will give back. */
void fy_janitor_add(fy_chore_t *chore, size_t bytes);

/* Call it between counting a park and enqueuing it, if the caller's later CUDA calls may be needed
 * to end that park. It waits for a chore that began before the park was counted. */
void fy_janitor_let_pass(void);

/* Waits up to `limit` for the janitor to finish, unless a park holds it up. */
void fy_janitor_wait(int64_t limit);

#endif
