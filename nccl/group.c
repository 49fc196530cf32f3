#include "group.h"

#include "ending.h"

#include <stdlib.h>

typedef struct {
    void *items;
    size_t count, capacity;
} array_t;

typedef struct {
    int depth;
    ncclResult_t error;
    bool in_progress;
    size_t few; /* calls in `first_calls`, until there are too many and all go to `calls` */
    array_t calls, reductions, comms;
    nl_task_t *tasks;
} group_t;

static _Thread_local group_t current;
static _Thread_local nl_call_t first_calls[NL_FEW_CALLS];

/* NULL without memory. */
static void *append(array_t *array, size_t item_bytes)
{
    if (array->count == array->capacity) {
        size_t capacity = array->capacity ? 2 * array->capacity : 4;
        void *items = realloc(array->items, capacity * item_bytes);
        if (!items)
            return NULL;
        array->items = items;
        array->capacity = capacity;
    }
    return (char *)array->items + array->count++ * item_bytes;
}

ncclResult_t nl_group_note(ncclResult_t result)
{
    if (current.depth && !current.error)
        current.error = result;
    return result;
}

static ncclResult_t keep_call(const nl_call_t *call)
{
    nl_call_t *kept = append(&current.calls, sizeof *kept);
    if (!kept)
        return nl_group_note(nl_refuse(ncclSystemError, call->name, "out of memory"));
    *kept = *call;
    return ncclSuccess;
}

ncclResult_t nl_group_add_call(nl_call_t *call)
{
    if (!current.depth)
        return nl_launch_one(call);
    if (!current.calls.count && current.few < NL_FEW_CALLS) {
        first_calls[current.few++] = *call;
        return ncclSuccess;
    }
    for (size_t i = 0; i < current.few; i++)
        keep_call(&first_calls[i]); /* the group's end returns a failure */
    current.few = 0;
    return keep_call(call);
}

/* Frees the task. If it has failed, its communicator goes too. */
static ncclResult_t conclude(nl_task_t *task)
{
    ncclResult_t result = task->error.result;
    if (result != ncclSuccess)
        nl_refuse(result, task->call, "%s", task->error.why);
    if (result != ncclSuccess && task->made) {
        *task->out = NULL;
        if (nl_comm_close(task->made))
            nl_comm_discard(task->made);
    }
    free(task);
    return result;
}

ncclResult_t nl_group_add_task(nl_task_t *task)
{
    bool blocking = task->blocking;
    if (!nl_task_start(task))
        return nl_group_note(conclude(task));
    if (!current.depth && !blocking)
        return ncclInProgress;
    if (!current.depth) {
        nl_task_join(task);
        return conclude(task);
    }
    current.in_progress |= !blocking;
    if (blocking) {
        task->next_in_group = current.tasks;
        current.tasks = task;
    }
    return ncclSuccess;
}

ncclResult_t nl_group_destroy_reduction(ferry_reduction_t reduction, const char *call)
{
    if (!current.depth)
        return ferry.reduction_destroy(reduction) == FERRY_OK
                   ? ncclSuccess
                   : nl_refuse(ncclInvalidArgument, call, "%s", ferry.last_error());
    ferry_reduction_t *kept = append(&current.reductions, sizeof *kept);
    if (!kept)
        return nl_refuse(ncclSystemError, call, "out of memory");
    *kept = reduction;
    return ncclSuccess;
}

void nl_group_discard(ncclComm_t comm)
{
    ncclComm_t *kept = current.depth ? append(&current.comms, sizeof(ncclComm_t)) : NULL;
    if (kept)
        *kept = comm;
    else
        nl_comm_discard(comm);
}

/* ---- Its end ---- */

/* After an error, the starts of this thread's other ranks might wait for ever. */
static ncclResult_t join_tasks(nl_task_t *tasks, ncclResult_t result)
{
    for (nl_task_t *task = tasks; result != ncclSuccess && task; task = task->next_in_group)
        task->canceled = true;
    for (nl_task_t *task; (task = tasks);) {
        tasks = task->next_in_group;
        nl_task_join(task);
        ncclResult_t its = conclude(task);
        result = result ? result : its;
    }
    return result;
}

static ncclResult_t end(group_t group)
{
    ncclResult_t result = join_tasks(group.tasks, group.error);
    if (result == ncclSuccess && (group.few || group.calls.count))
        result =
            nl_launch(group.few ? first_calls : group.calls.items, group.few + group.calls.count);
    for (size_t i = 0; i < group.reductions.count; i++) {
        ferry_reduction_t reduction = ((ferry_reduction_t *)group.reductions.items)[i];
        ncclResult_t its = nl_group_destroy_reduction(reduction, "ncclRedOpDestroy");
        result = result ? result : its;
    }
    for (size_t i = 0; i < group.comms.count; i++)
        nl_comm_discard(((ncclComm_t *)group.comms.items)[i]);
    free(group.calls.items);
    free(group.reductions.items);
    free(group.comms.items);
    return result == ncclSuccess && group.in_progress ? ncclInProgress : result;
}

ncclResult_t ncclGroupStart(void)
{
    current.depth++;
    return ncclSuccess;
}
NCCL_TWIN(ncclGroupStart);

ncclResult_t ncclGroupEnd(void)
{
    if (!current.depth)
        return nl_refuse(ncclInvalidUsage, __func__, "this thread has no group open");
    if (--current.depth)
        return ncclSuccess;
    group_t group = current;
    current = (group_t){0};
    return end(group);
}
NCCL_TWIN(ncclGroupEnd);

/* It does close the group, whose calls are dropped as they are in NCCL. */
ncclResult_t ncclGroupSimulateEnd(void *estimate)
{
    (void)estimate;
    nl_group_note(nl_refuse(ncclInvalidUsage, __func__, "Ferry cannot estimate a group's time"));
    if (current.depth)
        ncclGroupEnd();
    return ncclInvalidUsage;
}
NCCL_TWIN(ncclGroupSimulateEnd);
