/* Looks out for what UCX may run short of, since it reports that badly or not at all. */
#ifndef FERRY_UCX_SHORTAGE_H
#define FERRY_UCX_SHORTAGE_H

#include "base/error.h"

/* Fails if the process lacks the descriptors, the thread or the address space for a new worker.
 * UCX would abort without its thread, and may crash if malloc fails. */
ferry_status_t fy_ucx_check_start(void);

/* The same for so many new connections. UCX may abort or spin if it finds that out itself. */
ferry_status_t fy_ucx_check_room(int connections);

/* If an error that UCX has logged tells of a shortage, this says which, with the remedy. */
const char *fy_ucx_shortage_in(const char *line);

/* Keeps such an error in mind, from whichever thread, and warns of the first of its kind. */
void fy_ucx_note_shortage(const char *line);

/* One that was noted after the instant `since`, or NULL. */
const char *fy_ucx_shortage(int64_t since);

#endif
