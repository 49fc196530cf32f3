/* Makes communicators from addresses: turns the link info of an agreement into links and members.
 */
#ifndef FERRY_COMM_ENGINE_FORM_H
#define FERRY_COMM_ENGINE_FORM_H

#include "bootstrap/agreement.h"
#include "comm/engine/engine.h"

/* The engine's own address. It listens there from the first call on. */
ferry_status_t fy_form_address_unlocked(fy_engine_t *engine, fy_address_t *address);

/* As ferry_comm_form. `agreement` has what that call says, and gets the rest here. */
ferry_status_t fy_form_unlocked(ferry_comm_t *base, fy_agreement_t *agreement, ferry_comm_t **comm);

#endif
