/* Posts jobs (request/job.h), and makes their transfers. batch.h has the calls for their makers. */
#ifndef FERRY_COMM_ENGINE_JOBS_H
#define FERRY_COMM_ENGINE_JOBS_H

#include "comm/engine/job_queue.h"

/* fy_batch_run for a stream, while jobs need to be hurried. The transfers are posted before those
 * park, since the peer may need one of them before it joins a job. */
ferry_status_t fy_enqueue_past_jobs_unlocked(ferry_comm_t *comm, fy_plan_t *plans,
                                             ferry_request_t *requests, size_t count,
                                             ferry_stream_t stream);

#endif
