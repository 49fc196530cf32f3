/* A program sends the same strided regions again and again, so the layouts of the latest stay on
 * their device. These calls need the lock. */
#ifndef FERRY_COMM_REGIONS_H
#define FERRY_COMM_REGIONS_H

#include "comm/plan.h"
#include "device/layout.h"

enum {
    FY_REGIONS = 128
};

typedef struct {
    size_t seen;
    const char *bases[FY_REGIONS]; /* apart from the rest, so that a search reads little */
    fy_layout_t layouts[FY_REGIONS];
    fy_block_t *blocks[FY_REGIONS];
} fy_regions_t;

/* Gives the plan one of them as its layout, if it can. */
bool fy_region_recall(fy_engine_t *engine, fy_plan_t *plan);

/* Takes in the layout that a stream has just put on the device. */
void fy_region_remember(fy_engine_t *engine, const fy_plan_t *plan);

void fy_regions_forget(fy_engine_t *engine);

#endif
