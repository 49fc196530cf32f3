/* The threads over which a CPU stream spreads a task. The stream's own thread is the first. */
#ifndef FERRY_CPU_THREAD_POOL_H
#define FERRY_CPU_THREAD_POOL_H

#include <ferry/device.h>

typedef struct fy_team fy_team_t;

typedef struct {
    ferry_part_fn task;
    void *argument;
    size_t parts;
} fy_spread_t;

/* The first thread calls these two. `cpus` may be NULL, and so may the team that runs. */
ferry_status_t fy_team_create(int threads, const int *cpus, fy_team_t **team);
void fy_team_run(fy_team_t *team, fy_spread_t spread);

/* Also lets the first thread run where it could before. */
void fy_team_destroy(fy_team_t *team);

#endif
