/* The parts of a window's task that one thread does, the same on every device. */
#ifndef FERRY_DEVICE_WINDOW_STEPS_H
#define FERRY_DEVICE_WINDOW_STEPS_H

#include "device/window_task.h"

#include <ferry/window_impl.h>

enum {
    FY_CLOSE_POLLS = 64
};

FERRY_IMPL void fy_task_set_flag(uint32_t *flag, uint32_t value)
{
#ifdef __CUDA_ARCH__
    *(volatile uint32_t *)flag = value;
#else
    __atomic_store_n(flag, value, __ATOMIC_SEQ_CST);
#endif
}

/* Once this is false the refcount may no longer be mapped. */
FERRY_IMPL bool fy_task_is_wanted(const fy_window_task_t *task)
{
    return ferry_impl_load(&task->view.pair->state) == task->view.pair_state;
}

FERRY_IMPL bool fy_task_comm_is_good(const fy_window_task_t *task)
{
    return (ferry_impl_load(&task->view.pair->state) & ~(uint64_t)FY_PAIR_IS_LOST) ==
           task->view.pair_state;
}

FERRY_IMPL unsigned fy_task_enter(const fy_window_task_t *task, bool wanted)
{
    if (!wanted)
        return FERRY_IMPL_LOST;
    return ferry_impl_enter(&task->view) ? FERRY_IMPL_DONE : FERRY_IMPL_REVOKED;
}

/* After a copy, while it holds a reference. */
FERRY_IMPL unsigned fy_task_leave(const fy_window_task_t *task)
{
    if (task->owner_failed)
        ferry_impl_fence(task->view.flags & FERRY_IMPL_NEAR);
    const bool good = !task->owner_failed || !ferry_impl_load(task->owner_failed);
    ferry_impl_leave(&task->view, good ? task->amount : 0);
    return good ? FERRY_IMPL_DONE : FERRY_IMPL_LOST;
}

/* It takes its count first, so that the store is long done when anybody learns of its end. */
FERRY_IMPL unsigned fy_task_wait(const fy_window_task_t *task)
{
    const ferry_view_t *view = &task->view;
    const uint64_t state = ferry_impl_load(&view->grant->state);
    const uint64_t total = ferry_impl_load(task->taken) + task->amount;
    const uint64_t served = ferry_impl_acquire(&view->grant->value);
    if (state != view->grant_state)
        return FERRY_IMPL_REVOKED;
    ferry_impl_store(task->taken, total);
    return ferry_impl_await(view, total, served);
}

FERRY_IMPL unsigned fy_task_close(const fy_window_task_t *task)
{
    uint64_t *refcount = task->view.refcount;
    const uint32_t next = task->view.generation + 1;
#ifdef __CUDA_ARCH__
    asm volatile("st.relaxed.sys.u32 [%0+4], %1; fence.sc.sys;" ::"l"(refcount), "r"(next)
                 : "memory");
#else
    const uint32_t behind = next - (uint32_t)(ferry_impl_load(refcount) >> 32);
    ferry_impl_add(refcount, (uint64_t)behind << 32);
#endif
    for (int polls = 0; polls < FY_CLOSE_POLLS; polls++) {
        if ((uint32_t)ferry_impl_acquire(refcount))
            continue;
        ferry_impl_store(refcount + 1, (uint64_t)next << FERRY_IMPL_COUNTER_BITS);
        ferry_impl_fence(false);
        return FERRY_IMPL_DONE;
    }
    return FY_REFCOUNT_IS_BUSY;
}

FERRY_IMPL void fy_task_report(const fy_window_task_t *task, unsigned outcome)
{
    if (!task->quiet || (outcome && fy_task_comm_is_good(task)))
        fy_task_set_flag(task->flag, task->base + 1 + outcome);
    if (!outcome || !task->hold_ns)
        return;
    const uint64_t start = ferry_impl_clock();
    for (uint64_t idle = 0; fy_task_comm_is_good(task) && idle < task->hold_ns;
         idle = ferry_impl_clock() - start)
        ferry_impl_pause(idle);
}

#endif
