/* The kernels of device/window_task.h. Each may start while the one before it is ending. */
#include "cuda/kernel_parts.h"
#include "device/window_steps.h"

namespace
{

__device__ void finish_copy(const fy_window_task_t &task, unsigned outcome)
{
    fy_task_report(&task, outcome == FERRY_IMPL_DONE ? fy_task_leave(&task) : outcome);
}

/* The first block to run enters for all, so a copy is either whole or not begun. */
__device__ unsigned enter_together(const fy_window_task_t &task)
{
    volatile uint32_t &known = shared_word(task.tally->outcome);
    uint32_t outcome = known;
    if (!outcome && atomicAdd(&task.tally->arrived, 1) == 0)
        known = outcome = fy_task_enter(&task, fy_task_is_wanted(&task)) + 1;
    while (!outcome)
        outcome = known;
    return outcome - 1;
}

} // namespace

/* One block. No wait of Ferry's lets its successor start early, so the pair's status is up to date
 * at once. */
extern "C" __global__ void __launch_bounds__(FY_BLOCK_THREADS)
    ferry_window_task(const __grid_constant__ fy_window_task_t task)
{
    const bool leads = threadIdx.x == 0;
    if (task.kind != FY_TASK_COPY) {
        await_predecessor();
        if (leads)
            fy_task_report(&task,
                           task.kind == FY_TASK_WAIT ? fy_task_wait(&task) : fy_task_close(&task));
        return;
    }
    const bool wanted = leads && fy_task_is_wanted(&task);
    await_predecessor();
    const unsigned outcome = leads ? fy_task_enter(&task, wanted) : FERRY_IMPL_DONE;
    if (!__syncthreads_or(outcome)) {
        fy_copy_desc_t desc = {};
        desc.to = task.run.to;
        desc.from = task.run.from;
        desc.bytes = task.run.bytes;
        copy<2>(desc, threadIdx.x, blockDim.x);
    }
    __syncthreads();
    if (leads)
        finish_copy(task, outcome);
}

/* A block for each run, or for each `share` bytes. */
extern "C" __global__ void __launch_bounds__(FY_WINDOW_THREADS)
    ferry_window_copy(const __grid_constant__ fy_window_task_t task, unsigned share)
{
    await_predecessor();
    const uint64_t start = uint64_t{blockIdx.x} * share;
    fy_run_t run = task.run;
    if (task.runs) {
        const auto *words = reinterpret_cast<const unsigned long long *>(task.runs + blockIdx.x);
        run = {reinterpret_cast<char *>(__ldcg(words)),
               reinterpret_cast<const char *>(__ldcg(words + 1)), __ldcg(words + 2)};
    } else {
        run = {run.to + start, run.from + start, min(run.bytes - start, uint64_t{share})};
    }
    const unsigned outcome = threadIdx.x == 0 ? enter_together(task) : FERRY_IMPL_DONE;
    if (!__syncthreads_or(outcome))
        copy_run(run.to, run.from, run.bytes, threadIdx.x, blockDim.x);
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    fence(!(task.view.flags & FERRY_IMPL_NEAR));
    if (atomicInc(&task.tally->left, gridDim.x - 1) != gridDim.x - 1)
        return;
    fence(false);
    shared_word(task.tally->arrived) = 0;
    shared_word(task.tally->outcome) = 0;
    fence(false);
    finish_copy(task, outcome);
}
