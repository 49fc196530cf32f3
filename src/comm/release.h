/* A station at work: deciding what its kernels do, releasing its stream, and following that.
 * Other files use the calls that station.h declares; these are for station.c. */
#ifndef FERRY_COMM_RELEASE_H
#define FERRY_COMM_RELEASE_H

#include "comm/station.h"

static inline fy_mailbox_t *fy_station_mailbox(const fy_station_t *station)
{
    return station->itinerary.launch.mailbox;
}

static inline uint32_t fy_station_seq(const fy_station_t *station, unsigned step)
{
    return station->itinerary.launch.seq + step * FY_SEQ_STEP;
}

bool fy_needs_no_kernel(const fy_op_t *op);
void fy_seat_grant(fy_seat_t *seat, const fy_copy_desc_t *job, uint32_t seq);
void fy_station_on_flag(fy_watch_t *watch, bool reached);

#endif
