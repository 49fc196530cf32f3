#include "comm/engine/exit.h"

#include "base/fork.h"
#include "comm/engine/failure.h"
#include "comm/engine/progress.h"
#include "comm/transport/tcp_thread.h"

#include <stdlib.h>

static pthread_mutex_t engines_lock = PTHREAD_MUTEX_INITIALIZER;
static fy_list_t engines = {&engines, &engines};

FY_IN_FORKED_CHILD(forget_engines)
{
    pthread_mutex_init(&engines_lock, NULL);
    fy_list_init(&engines);
}

void fy_exit_register(fy_engine_t *engine)
{
    pthread_mutex_lock(&engines_lock);
    fy_list_append(&engines, &engine->node);
    pthread_mutex_unlock(&engines_lock);
}

void fy_exit_unregister(fy_engine_t *engine)
{
    pthread_mutex_lock(&engines_lock);
    fy_list_remove(&engine->node);
    pthread_mutex_unlock(&engines_lock);
}

static void each_engine(void (*visit)(fy_engine_t *engine))
{
    pthread_mutex_lock(&engines_lock);
    FY_EACH (node, &engines)
        visit(FY_OWNER(node, fy_engine_t, node));
    pthread_mutex_unlock(&engines_lock);
}

/* A receiver's kernel lets the sender's stream go on before its host has verified the copy. */
static bool passed_sends_have_ended(void *argument)
{
    const fy_engine_t *engine = argument;
    FY_EACH (each, &engine->requests.comms) {
        FY_EACH (node, &FY_OWNER(each, ferry_comm_t, node)->ops) {
            const fy_op_t *op = FY_OWNER(node, fy_op_t, node);
            if (op->stream.peer_acknowledges && op->ready && !op->stream.copier)
                return false;
        }
    }
    return true;
}

static void leave_gpus_unlocked(fy_engine_t *engine)
{
    fy_core_t *core = &engine->core;
    fy_lock(core);
    core->exiting = true;
    if (fy_watches_pending(&core->watches))
        fy_progress_poll(engine);
    fy_progress_until_may_unlock(engine, passed_sends_have_ended, engine, fy_now() + FY_SECOND);
    if (fy_watches_pending(&core->watches) || core->parks || !fy_list_empty(&engine->graphs) ||
        engine->windows.eps) {
        fy_comms_fail_all(&engine->requests, FERRY_ERR_ABORTED, "the process is exiting");
        fy_core_drain(core);
        if (!core->enqueuing)
            fy_watches_abandon(&core->watches, NULL);
    }
    /* Host work that began before `exiting` was set may be inside the driver. */
    for (int64_t end = fy_now() + FY_SECOND; core->work.host_running && fy_now() < end;) {
        fy_unlock(core);
        fy_sleep(100 * FY_US);
        fy_lock(core);
    }
    fy_unlock(core);
}

void fy_exit_leave_gpus(void)
{
    each_engine(leave_gpus_unlocked);
}

void fy_exit_watch_gpus(void)
{
    static atomic_flag registered = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&registered) && atexit(fy_exit_leave_gpus))
        atomic_flag_clear(&registered);
}

static void stop_threads_unlocked(fy_engine_t *engine)
{
    fy_progress_stop_unlocked(engine);
    fy_tcp_threads_stop_unlocked(&engine->transport);
}

__attribute__((destructor)) static void stop_all_threads(void)
{
    each_engine(stop_threads_unlocked);
    fy_log_flush();
}
