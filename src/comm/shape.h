/* Turns the segments or the strides of a ferry_op_t into a layout. */
#ifndef FERRY_COMM_SHAPE_H
#define FERRY_COMM_SHAPE_H

#include "comm/plan.h"
#include "device/layout.h"

/* Checks the shape, and sets the plan's length. A shape that is contiguous after all leaves the
 * plan without one. */
ferry_status_t fy_shape_read(const ferry_op_t *op, fy_plan_t *plan);

/* Finds the memory of all of its blocks. That is `exportable` only if one allocation holds them. */
ferry_status_t fy_shape_locate(fy_plan_t *plan, fy_device_t *hint);

/* The layout of a shape that has strides. */
fy_layout_t fy_shape_region(const ferry_op_t *op);

size_t fy_shape_layout_bytes(const fy_plan_t *plan);

/* Fills the plan's draft. */
void fy_shape_write_layout(fy_plan_t *plan);

/* For host memory: gathers the first `bytes` of a send to its staging, or scatters a receive's. */
void fy_shape_move(const fy_plan_t *plan, size_t bytes);

#endif
