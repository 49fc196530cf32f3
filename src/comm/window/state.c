#include "comm/window/state.h"

#include <stdlib.h>

ferry_status_t fy_windows_open(ferry_comm_t *comm)
{
    if (comm->windows)
        return FERRY_OK;
    fy_windows_t *made = calloc(1, sizeof *made + (size_t)comm->size * sizeof *made->peers);
    if (!made)
        return fy_fail_memory("windows");
    made->comm = comm;
    fy_list_t *lists[] = {&made->own, &made->due, &made->eps, &made->rkeys};
    for (size_t i = 0; i < FY_COUNT(lists); i++)
        fy_list_init(lists[i]);
    fy_table_init(&made->grants_by_key);
    fy_table_init(&made->rkeys_by_key);
    pthread_mutex_init(&made->setup_lock, NULL);
    comm->windows = made;
    return FERRY_OK;
}

void fy_windows_update_polling(fy_windows_t *windows)
{
    fy_engine_t *engine = fy_engine_of(windows->comm);
    bool wanted = windows->queues || !fy_list_empty(&windows->due);
    if (wanted == fy_list_linked(&windows->node))
        return;
    engine->core.polled += wanted ? 1 : (size_t)-1;
    if (wanted)
        fy_list_append(&engine->windows.polled, &windows->node);
    else
        fy_list_remove(&windows->node);
}
