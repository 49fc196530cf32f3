#include "comm/parcel.h"

#include "comm/engine.h"

#include <stdlib.h>

static void settle_once(fy_parcel_t *parcel, const char *failure)
{
    fy_link_t *link = parcel->link;
    fy_list_remove(&parcel->node);
    if (!parcel->settle)
        return;
    parcel->settle(parcel, failure);
    parcel->settle = NULL;
    link->engine->parcels--;
}

void fy_parcel_end(fy_parcel_t *parcel, const char *failure)
{
    settle_once(parcel, failure);
    free(parcel);
}

static void complete(fy_completion_t *completion, const char *failure)
{
    fy_parcel_end(FY_OWNER(completion, fy_parcel_t, completion), failure);
}

void fy_parcel_begin(fy_parcel_t *parcel, fy_link_t *link,
                     void (*settle)(fy_parcel_t *parcel, const char *failure))
{
    *parcel = (fy_parcel_t){.completion.done = complete, .link = link, .settle = settle};
    fy_list_append(&link->parcels, &parcel->node);
    link->engine->parcels++;
}

void fy_parcel_follow(fy_parcel_t *parcel, fy_outcome_t outcome)
{
    if (outcome != FY_STARTED)
        fy_parcel_end(parcel, outcome == FY_FINISHED ? NULL : ferry_last_error());
}

void fy_parcels_write_off(fy_engine_t *engine, fy_list_t *parcels)
{
    FY_EACH (node, parcels) {
        settle_once(FY_OWNER(node, fy_parcel_t, node), "the connection is closed");
        fy_list_append(&engine->written_off, node);
    }
}

void fy_parcels_free(fy_engine_t *engine)
{
    for (fy_list_t *node; (node = fy_list_pop(&engine->written_off));)
        free(FY_OWNER(node, fy_parcel_t, node));
}
