/* A communicator's guard (device/exchange.h), which tells its puts whether their streams may have
 * run on with bad data. Such a put leaves it to the hosts to release the receiver. Its
 * alarm tells reductions the same. */
#ifndef FERRY_COMM_REQUEST_GUARD_H
#define FERRY_COMM_REQUEST_GUARD_H

#include "comm/transport/link.h"
#include "device/reduce.h"

/* A copy that a stream may run past before the host has verified it. */
typedef struct {
    fy_list_t node; /* unlinked if it is not on the guard's stream */
    uint64_t order;
} fy_doubt_t;

typedef struct {
    _Atomic(fy_slot_t *) flags[FY_MEMORY_KINDS]; /* each made for the first put of its kind */
    uint64_t stream;
    fy_list_t doubts; /* on that stream, in order */
    size_t others;
    uint64_t alarm; /* a value that no other guard of the process has */
    bool failed;
} fy_guard_t;

/* On zeroed memory. */
void fy_guard_init(fy_guard_t *guard);

ferry_status_t fy_guard_get_unlocked(fy_guard_t *guard, fy_core_t *core, fy_device_t *device,
                                     const fy_position_t **published);

/* It can still be read once the guard has been freed, and is then raised by no other. */
ferry_status_t fy_guard_alarm_unlocked(fy_guard_t *guard, fy_core_t *core, fy_device_t *device,
                                       fy_alarm_t *alarm);

/* These two come before any stream can pass the wait that they are about. */
void fy_guard_add(fy_guard_t *guard, fy_doubt_t *doubt, fy_position_t at);
void fy_guard_fail(fy_guard_t *guard);

void fy_guard_remove(fy_guard_t *guard, fy_doubt_t *doubt);

/* For a communicator whose puts have all been withdrawn. */
void fy_guard_free(fy_guard_t *guard);

#endif
