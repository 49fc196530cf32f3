#include "comm/helper.h"

#include "comm/comm.h"
#include "device/reclaim.h"

#include <stdlib.h>

void fy_helper_init(fy_helper_t *helper)
{
    pthread_mutex_init(&helper->ports_lock, NULL);
    fy_cond_init(&helper->called);
    fy_list_init(&helper->errands);
}

static bool run_errands(fy_engine_t *engine)
{
    bool ran = false;
    for (fy_list_t *node; (node = fy_list_pop(&engine->helper.errands)); ran = true) {
        fy_errand_t *errand = FY_OWNER(node, fy_errand_t, node);
        errand->run(errand);
    }
    return ran;
}

static void *help(void *argument)
{
    fy_engine_t *engine = argument;
    fy_thread_tune(engine->settings.affinity == FY_AFFINITY_WIDE);
    fy_lock(engine);
    for (;;) {
        if (run_errands(engine)) {
            fy_progress_settle(engine);
            fy_progress_hand_over(engine);
        } else if (engine->helper.stop) {
            break;
        } else {
            pthread_cond_wait(&engine->helper.called, &engine->lock);
        }
    }
    fy_unlock(engine);
    return NULL;
}

void fy_errand_add(fy_engine_t *engine, fy_errand_t *errand)
{
    fy_list_append(&engine->helper.errands, &errand->node);
}

void fy_errands_dispatch(fy_engine_t *engine, bool caller)
{
    if (fy_list_empty(&engine->helper.errands))
        return;
    if (caller && !fy_parks)
        run_errands(engine);
    else
        pthread_cond_signal(&engine->helper.called);
}

static void check_device(fy_errand_t *errand)
{
    fy_port_t *port = FY_OWNER(errand, fy_port_t, checkup);
    fy_engine_t *engine = port->engine;
    fy_unlock(engine);
    ferry_status_t status = port->device->ops->health(port->device, port->stream);
    fy_lock(engine);
    port->in_checkup = false;
    if (status == FERRY_OK)
        return;
    FY_EACH (node, &engine->comms)
        fy_comm_fail(FY_OWNER(node, ferry_comm_t, node), status, "%s", ferry_last_error());
    fy_progress_settle(engine);
    /* A call in progress may still be about to enqueue, and then gives up its own flags. */
    if (!engine->enqueuing)
        fy_watches_abandon(&engine->watches, port->device);
}

void fy_ports_check(fy_engine_t *engine)
{
    for (fy_port_t *port = engine->helper.ports; port; port = port->next) {
        if (port->device->ops->health && !port->in_checkup) {
            port->in_checkup = true;
            fy_errand_add(engine, &port->checkup);
        }
    }
}

void fy_ports_trim(fy_engine_t *engine, int64_t idle, size_t keep)
{
    fy_pool_trim(&fy_device_cpu()->staging, idle, keep); /* it packs scattered host memory */
    for (fy_port_t *port = engine->helper.ports; port; port = port->next) {
        fy_pool_trim(&port->device->staging, idle, keep);
        fy_pool_trim(&port->device->bounce, idle, keep);
        for (size_t i = 0; i < FY_COUNT(port->device->workspaces); i++)
            fy_workspace_trim(&port->device->workspaces[i], idle, keep);
    }
}

static fy_port_t *find_port(fy_helper_t *helper, const fy_device_t *device)
{
    fy_port_t *port = helper->ports;
    while (port && port->device != device)
        port = port->next;
    return port;
}

fy_device_t *fy_ports_only_gpu(const fy_engine_t *engine)
{
    fy_device_t *gpu = NULL;
    for (const fy_port_t *port = engine->helper.ports; port; port = port->next) {
        if (port->device->kind == FERRY_DEVICE_CUDA && gpu)
            return NULL;
        if (port->device->kind == FERRY_DEVICE_CUDA)
            gpu = port->device;
    }
    return gpu;
}

static ferry_status_t open_port(fy_engine_t *engine, fy_device_t *device)
{
    fy_helper_t *helper = &engine->helper;
    fy_slot_t *slot;
    ferry_status_t status = device->ops->prepare ? device->ops->prepare(device) : FERRY_OK;
    if (status == FERRY_OK && !helper->running) {
        status = fy_thread_start(&helper->thread, "ferry-helper", help, engine);
        helper->running = status == FERRY_OK;
    }
    /* Later on, a park might hold up the allocation of the first mailboxes. */
    if (status == FERRY_OK)
        status = fy_slot_take(device, FY_SLOT_MAILBOX, &slot);
    if (status != FERRY_OK)
        return status;
    fy_slot_give(slot);

    fy_port_t *port = malloc(sizeof *port);
    if (!port)
        return fy_fail_memory("a device's state");
    *port = (fy_port_t){
        .next = helper->ports,
        .engine = engine,
        .device = device,
        .checkup.run = check_device,
    };
    fy_sidings_init(&port->sidings);
    status = device->ops->stream_create(device, true, &port->stream);
    if (status != FERRY_OK) {
        free(port);
        return status;
    }
    helper->ports = port;
    if (device->kind == FERRY_DEVICE_CUDA)
        fy_engines_leave_gpus_at_exit();
    return FERRY_OK;
}

ferry_status_t fy_port_get(fy_engine_t *engine, fy_device_t *device, fy_port_t **port)
{
    fy_helper_t *helper = &engine->helper;
    *port = find_port(helper, device);
    if (*port)
        return FERRY_OK;
    pthread_mutex_lock(&helper->ports_lock);
    ferry_status_t status = find_port(helper, device) ? FERRY_OK : open_port(engine, device);
    pthread_mutex_unlock(&helper->ports_lock);
    *port = find_port(helper, device);
    return status;
}

void fy_helper_stop(fy_engine_t *engine)
{
    fy_helper_t *helper = &engine->helper;
    if (helper->running) {
        fy_lock(engine);
        helper->stop = true;
        pthread_cond_signal(&helper->called);
        fy_unlock(engine);
        pthread_join(helper->thread, NULL);
    }
    for (fy_port_t *port = helper->ports; port; port = port->next) {
        port->device->ops->stream_destroy(port->device, port->stream);
        fy_sidings_close(&port->sidings, port->device);
    }
}
