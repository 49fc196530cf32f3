#include "cpu/window.h"

#include "cpu/stream.h"
#include "device/window_steps.h"

#include <stdlib.h>

typedef struct {
    fy_cpu_task_t queued;
    fy_window_task_t task;
} step_t;

static unsigned copy(const fy_window_task_t *task)
{
    unsigned outcome = fy_task_enter(task, fy_task_is_wanted(task));
    if (outcome != FERRY_IMPL_DONE)
        return outcome;
    const fy_run_t *runs = task->runs ? task->runs : &task->run;
    for (uint32_t i = 0; i < (task->runs ? task->run_count : 1); i++)
        ferry_impl_copy(FERRY_SCOPE_THREAD, runs[i].to, runs[i].from, runs[i].bytes);
    return fy_task_leave(task);
}

static void run(fy_cpu_task_t *queued)
{
    static unsigned (*const steps[])(const fy_window_task_t *) = {
        [FY_TASK_COPY] = copy, [FY_TASK_WAIT] = fy_task_wait, [FY_TASK_CLOSE] = fy_task_close};
    const fy_window_task_t *task = &FY_OWNER(queued, step_t, queued)->task;
    fy_task_report(task, steps[task->kind](task));
}

ferry_status_t fy_cpu_run_window(fy_device_t *device, void *stream, const fy_window_task_t *task)
{
    (void)device;
    step_t *step = malloc(sizeof *step);
    if (!step)
        return fy_fail_memory("a stream task");
    *step = (step_t){.queued.run = run, .task = *task};
    return fy_cpu_stream_submit(stream, &step->queued);
}
