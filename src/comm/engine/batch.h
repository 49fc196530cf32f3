/* All that the collectives see of the engine: batches of transfers, and jobs. None of it needs
 * the lock. */
#ifndef FERRY_COMM_ENGINE_BATCH_H
#define FERRY_COMM_ENGINE_BATCH_H

#include "comm/request/comm.h"
#include "comm/request/signature.h"

/* One transfer of a batch, with exactly that many bytes. */
void fy_batch_plan(fy_plan_t *plan, bool sends, const void *data, size_t bytes, int peer,
                   int64_t tag);

/* Checks the buffers, finds the device of each, and resolves the stream. */
ferry_status_t fy_batch_locate(fy_plan_t *plans, size_t count, ferry_stream_t stream,
                               fy_stream_t *on);

/* Posts the transfers, and has the stream wait for them, or else this thread until all have ended
 * or one has failed. `requests` is room for `count`. */
ferry_status_t fy_batch_run(ferry_comm_t *comm, fy_plan_t *plans, ferry_request_t *requests,
                            size_t count, ferry_stream_t stream);

/* The same on a stream, whose wait also runs the epilogue; see fy_post_joint_unlocked. After
 * FERRY_PENDING the plans are as they were. */
ferry_status_t fy_batch_run_joint(ferry_comm_t *comm, fy_plan_t *plans, ferry_request_t *requests,
                                  size_t count, ferry_stream_t stream,
                                  const fy_epilogue_t *epilogue);

/* Whether a post may copy a message that long to its receiver, and so leave its buffer free. */
bool fy_batch_may_put(const ferry_comm_t *comm, size_t bytes);

/* Loads the device's kernels, and gives the engine's own stream on it. */
ferry_status_t fy_batch_stream(ferry_comm_t *comm, fy_device_t *device, void **stream);

/* By which that device's kernels see that the communicator has failed. */
ferry_status_t fy_batch_alarm(ferry_comm_t *comm, fy_device_t *device, fy_alarm_t *alarm);

/* For a stream that is being captured. The first starts nothing, and tells whether batches can be.
 * The second is fy_graph_scratch_unlocked. */
ferry_status_t fy_batch_check_capture(ferry_comm_t *comm, const fy_stream_t *on);
ferry_status_t fy_batch_captured_scratch(ferry_comm_t *comm, const fy_stream_t *on, unsigned number,
                                         size_t bytes, void **memory);

/* Fails the communicator, with the thread's last error. Outside a job, the program counts as having
 * seen that. */
void fy_batch_fail(ferry_comm_t *comm, ferry_status_t status);

/* After that: whether, within a second, nothing can touch the batches' buffers any more. */
bool fy_batch_quiesce(ferry_comm_t *comm);

/* ---- jobs.c ---- */

/* The job runs on `device`, if any, after what is on `after` now. In a capture it runs at once. The
 * job is the engine's from here on, and is freed without running if it cannot start. */
ferry_status_t fy_job_post_unlocked(ferry_comm_t *comm, fy_job_t *job, const fy_stream_t *after,
                                    fy_device_t *device, ferry_request_t *request);

/* For `run`: fy_batch_run, with the host waiting unless the job is hurried. */
ferry_status_t fy_job_step_unlocked(fy_job_t *job, fy_plan_t *plans, ferry_request_t *requests,
                                    size_t count);

/* Before other work whose messages must come after the jobs', and for which `on` will wait. */
ferry_status_t fy_jobs_make_way_unlocked(ferry_comm_t *comm, const fy_stream_t *on);

#endif
