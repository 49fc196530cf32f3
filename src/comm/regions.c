#include "comm/regions.h"

#include "comm/engine.h"
#include "comm/shape.h"

#include <string.h>

static fy_block_t *find(const fy_regions_t *regions, const fy_layout_t *layout,
                        const fy_device_t *device)
{
    for (size_t i = 0; i < FY_MIN(regions->seen, FY_REGIONS); i++) {
        if (regions->bases[i] == layout->base &&
            !memcmp(&regions->layouts[i], layout, sizeof *layout) &&
            regions->blocks[i]->memory->device == device)
            return regions->blocks[i];
    }
    return NULL;
}

bool fy_region_recall(fy_engine_t *engine, fy_plan_t *plan)
{
    fy_layout_t layout = fy_shape_region(plan->shape);
    plan->layout = find(&engine->regions, &layout, plan->memory.device);
    if (plan->layout) {
        plan->layout->users++;
        plan->shape = NULL;
    }
    return plan->layout;
}

void fy_region_remember(fy_engine_t *engine, const fy_plan_t *plan)
{
    fy_regions_t *regions = &engine->regions;
    const fy_layout_t *layout = (const fy_layout_t *)(const void *)plan->draft->data;
    if (layout->span_count || find(regions, layout, plan->memory.device))
        return;
    size_t slot = regions->seen++ % FY_REGIONS;
    fy_block_drop(engine, &regions->blocks[slot]);
    regions->bases[slot] = layout->base;
    regions->layouts[slot] = *layout;
    regions->blocks[slot] = plan->layout;
    plan->layout->users++;
}

void fy_regions_forget(fy_engine_t *engine)
{
    for (size_t i = 0; i < FY_REGIONS; i++)
        fy_block_drop(engine, &engine->regions.blocks[i]);
}
