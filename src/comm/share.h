/* Allocations that ranks on one host export to each other. An allocation is described once, mapped
 * on first use, and unmapped when its owner notices that it has been freed. */
#ifndef FERRY_COMM_SHARE_H
#define FERRY_COMM_SHARE_H

#include "comm/link.h"
#include "comm/op.h"

/* Where the peer finds the operation's buffer or stand-in, and the layout of that if it has one. */
void fy_share_expose(fy_op_t *op, fy_place_t places[2]);

/* Has the peer map what the plan has exported. */
void fy_share_in_advance(fy_link_t *link, const fy_plan_t *plan);

/* Sets op->ipc.mapped to where the operation's device sees the peer's place. False if it cannot. */
bool fy_share_map(fy_op_t *op, fy_place_t place, fy_place_t layout);
void fy_import_drop(fy_import_t **held);

void fy_share_import(fy_link_t *link, const fy_frame_t *frame, const void *payload);
void fy_share_forget(fy_link_t *link, uint64_t allocation);
void fy_share_drop_link(fy_link_t *link);

/* Looks at up to `count` exports, and withdraws those that have been freed or lost their link. */
void fy_share_review(fy_engine_t *engine, size_t count);

#endif
