/* A station at work: deciding what its kernels do, releasing its stream, and following that.
 * Other files use the calls that station.h declares; these are for station.c. */
#ifndef FERRY_COMM_RELEASE_H
#define FERRY_COMM_RELEASE_H

#include "comm/station.h"

static inline fy_desk_t *fy_station_desk(const fy_station_t *station)
{
    return station->itinerary.launch.desk;
}

static inline uint32_t fy_station_ticket(const fy_station_t *station, unsigned step)
{
    return station->itinerary.launch.ticket + step * FY_TICKET_STEP;
}

bool fy_needs_no_kernel(const fy_op_t *op);
void fy_seat_grant(fy_seat_t *seat, const fy_job_t *job, uint32_t ticket);
void fy_station_on_flag(fy_watch_t *watch, bool reached);

#endif
