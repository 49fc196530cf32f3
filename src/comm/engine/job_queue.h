/* A communicator's job queue: its jobs (request/job.h) that have yet to run, the thread that runs
 * them, and their streams. The job queues of a process share a lock, which is never held with an
 * engine's. */
#ifndef FERRY_COMM_ENGINE_JOB_QUEUE_H
#define FERRY_COMM_ENGINE_JOB_QUEUE_H

#include "comm/request/comm.h"

/* How many jobs of the process have work that their streams have yet to be given. */
extern atomic_size_t fy_jobs_to_hurry;

static inline bool fy_jobs_need_hurry(void)
{
    return atomic_load_explicit(&fy_jobs_to_hurry, memory_order_acquire) && !fy_in_job;
}

/* Hurries those, in the order of their posts, and returns when their streams have all of them. */
void fy_jobs_hurry_unlocked(void);

/* Makes the job queue if need be, and gives its stream on `device`, or none for NULL. */
ferry_status_t fy_job_queue_open_unlocked(ferry_comm_t *comm, fy_device_t *device, fy_stream_t *on);

/* Takes over the reference to the job's operation, unless it fails. */
ferry_status_t fy_job_queue_add_unlocked(fy_job_t *job);

/* The rest are for a communicator that has a job queue. */

/* Waits until its jobs have run. */
void fy_job_queue_drain_unlocked(ferry_comm_t *comm);

/* After that: keeps what is posted on `on` next, or on the host, behind their messages. */
void fy_job_queue_follow_unlocked(ferry_comm_t *comm, const fy_stream_t *on);

/* For a drained job queue: ends its thread, and frees it. */
void fy_job_queue_close_unlocked(ferry_comm_t *comm);

#endif
