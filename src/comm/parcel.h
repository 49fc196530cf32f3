/* Memory that UCX holds while it sends or fetches something on a link. */
#ifndef FERRY_COMM_PARCEL_H
#define FERRY_COMM_PARCEL_H

#include "base/list.h"
#include "comm/types.h"
#include "ucx/worker.h"

/* The start of a block from malloc, which is freed when UCX lets go of it. */
typedef struct fy_parcel {
    fy_completion_t completion;
    fy_list_t node;
    fy_link_t *link;
    void (*settle)(struct fy_parcel *parcel, const char *failure); /* called once */
} fy_parcel_t;

/* Call it before the parcel's completion goes to UCX, and fy_parcel_follow with UCX's answer. */
void fy_parcel_begin(fy_parcel_t *parcel, fy_link_t *link,
                     void (*settle)(fy_parcel_t *parcel, const char *failure));
void fy_parcel_follow(fy_parcel_t *parcel, fy_outcome_t outcome);

/* What its completion does, unless that has been replaced. */
void fy_parcel_end(fy_parcel_t *parcel, const char *failure);

/* UCX never completes what was in flight on a closed link if the peer's queue stays full. This
 * fails those parcels, and keeps their memory until fy_parcels_free, after the worker is gone. */
void fy_parcels_write_off(fy_engine_t *engine, fy_list_t *parcels);
void fy_parcels_free(fy_engine_t *engine);

#endif
