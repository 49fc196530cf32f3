/* Captures job.stream into a graph: CUDA's own on a GPU, and an imitation on the CPU device, so
 * that Ferry's side of a replay is tested without a GPU too. The imitation records Ferry's work
 * and ferry_copy, and no host tasks. */
#ifndef UNIT_RECORDER_H
#define UNIT_RECORDER_H

typedef struct recording recording_t;

void record_begin(void);
recording_t *record_end(void);

/* Launches it on job.stream. */
void replay(recording_t *recording);

/* Waits for job.stream first. */
void recording_destroy(recording_t *recording);

#endif
