#include "comm/request/plan.h"

#include "runtime/backends.h"

_Thread_local fy_terms_t fy_terms;

ferry_status_t fy_plans_locate_unlocked(fy_plan_t *plans, size_t count, ferry_stream_t stream,
                                        fy_stream_t *on)
{
    /* A default stream needs a context, which a new thread can only get from the buffer. */
    ferry_status_t resolved = fy_stream_resolve(stream, NULL, on);
    fy_device_t *hint = resolved == FERRY_OK ? on->device : NULL;
    for (size_t i = 0; i < count; i++) {
        fy_buffer_t *buffer = &plans[i].buffer;
        if (plans[i].peer == FERRY_NO_PEER)
            continue;
        /* A batch often alternates between two allocations. */
        const fy_memory_t *known = i ? &plans[i - 1].buffer.memory : NULL;
        if (i > 1 && !fy_memory_holds(known, buffer->data))
            known = &plans[i - 2].buffer.memory;
        ferry_status_t status = fy_buffer_locate_unlocked(buffer, plans[i].sends, hint, known);
        if (status != FERRY_OK)
            return count > 1 ? fy_fail(status, "ops[%zu]: %s", i, ferry_last_error()) : status;
        hint = hint ? hint : buffer->memory.device;
    }
    return resolved == FERRY_OK ? resolved : fy_stream_resolve(stream, hint, on);
}
