/* The slot route: the eager protocol of devices on one host. No pair of ranks has it as its route.
 * It takes single short messages off the IPC route, for as long as there are slots. */
#ifndef FERRY_COMM_ROUTE_SLOTS_H
#define FERRY_COMM_ROUTE_SLOTS_H

#include "comm/request/route.h"

extern const fy_route_t fy_route_slots;

/* For a located plan with a named peer. Prepares for such messages, and says what that stream could
 * use a slot for. `signals`: the message is alone in a polling wait. */
fy_slot_use_t fy_slots_prepare_unlocked(ferry_comm_t *comm, const fy_plan_t *plan,
                                        const fy_stream_t *on, bool signals);

/* With the lock or without. Gives a send its slot if one is free, and with one for its data, this
 * route. */
bool fy_slots_take(ferry_comm_t *comm, fy_plan_t *plan);

/* The longest message of a collective that a slot may carry. It needs no lock. */
size_t fy_slots_step_limit(const ferry_comm_t *comm);

#endif
