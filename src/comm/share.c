#include "comm/share.h"

#include "base/log.h"
#include "comm/comm.h"
#include "device/reclaim.h"

#include <stdlib.h>
#include <string.h>

enum {
    REVIEWS_PER_EXPORT = 16
};

typedef struct {
    fy_entry_t entry;
    fy_list_t node;
    fy_link_t *link;
    fy_memory_t memory;
} export_t;

/* An import as one device has mapped it. */
typedef struct view {
    struct view *next;
    fy_deferred_free_t chore;
    fy_device_t *device;
    void *mapped;
} view_t;

struct fy_import {
    fy_entry_t entry;
    fy_list_t node;
    unsigned users; /* the table counts as one */
    fy_export_t export;
    size_t bytes;
    view_t *views;
};

void fy_share_review(fy_engine_t *engine, size_t count)
{
    for (count = FY_MIN(count, engine->exports.count); count > 0; count--) {
        export_t *export = FY_OWNER(fy_list_pop(&engine->exports_by_age), export_t, node);
        if (!export->link->cut && export->memory.device->ops->exists(&export->memory)) {
            fy_list_append(&engine->exports_by_age, &export->node);
            continue;
        }
        if (!export->link->cut)
            fy_link_tell(export->link, FY_FORGET, export->entry.minor);
        fy_table_remove(&engine->exports, &export->entry);
        free(export);
    }
}

static const fy_memory_t *exposed_memory(const fy_plan_t *plan)
{
    return plan->stand_in ? plan->stand_in->memory : &plan->memory;
}

/* Returns the allocation's number, or zero without memory. */
static uint64_t announce(fy_link_t *link, const fy_memory_t *memory, const fy_handle_t *handle,
                         uint16_t flags)
{
    fy_engine_t *engine = link->engine;
    uint64_t allocation = memory->id << 2 | memory->device->kind;
    if (fy_table_find(&engine->exports, (uint64_t)link->rank, allocation))
        return allocation;

    /* A program that exports something new has often just freed something. */
    fy_share_review(engine, REVIEWS_PER_EXPORT);
    export_t *export = malloc(sizeof *export);
    if (!export)
        return 0;
    *export = (export_t){.link = link, .memory = *memory};
    fy_table_add(&engine->exports, &export->entry, (uint64_t)link->rank, allocation);
    fy_list_prepend(&engine->exports_by_age, &export->node);

    fy_export_t payload = {*handle, (uintptr_t)memory->base, memory->device->kind};
    fy_frame_t frame = {
        .type = FY_EXPORT, .flags = flags, .id = allocation, .bytes = memory->bytes};
    fy_link_send(link, &frame, &payload, sizeof payload, 0);
    return allocation;
}

static fy_place_t place_of(const fy_op_t *op, const char *address, const fy_memory_t *memory,
                           const fy_handle_t *handle)
{
    fy_place_t place = {.address = (uintptr_t)address};
    if (op->link->relation.same_process)
        place.allocation = (uintptr_t)memory->device;
    else if (op->plan.exported)
        place.allocation = announce(op->link, memory, handle, 0);
    return place;
}

void fy_share_expose(fy_op_t *op, fy_place_t places[2])
{
    const fy_plan_t *plan = &op->plan;
    places[0] = place_of(op, plan->stand_in ? plan->stand_in->data : plan->buffer,
                         exposed_memory(plan), &plan->handle);
    places[1] = (fy_place_t){0};
    if (!plan->layout || plan->stand_in)
        return;
    places[1] = place_of(op, plan->layout->data, plan->layout->memory, &plan->layout_handle);
    if (!places[1].allocation) /* the data must not pass for contiguous */
        places[0].allocation = 0;
}

void fy_share_in_advance(fy_link_t *link, const fy_plan_t *plan)
{
    announce(link, exposed_memory(plan), &plan->handle, FY_FRAME_MAP);
}

static void unmap(fy_deferred_free_t *chore)
{
    view_t *view = FY_OWNER(chore, view_t, chore);
    view->device->ops->unmap(view->device, view->mapped);
    free(view);
}

void fy_import_drop(fy_import_t **held)
{
    fy_import_t *import = *held;
    *held = NULL;
    if (!import || --import->users)
        return;
    for (view_t *view; (view = import->views);) {
        import->views = view->next;
        view->chore.run = unmap;
        fy_reclaim_add(&view->chore, import->bytes);
    }
    free(import);
}

static fy_import_t *find_import(const fy_link_t *link, uint64_t allocation)
{
    fy_entry_t *entry = fy_table_find(&link->engine->imports, (uint64_t)link->rank, allocation);
    return entry ? FY_OWNER(entry, fy_import_t, entry) : NULL;
}

static void forget(fy_link_t *link, fy_import_t *import)
{
    fy_table_remove(&link->engine->imports, &import->entry);
    fy_list_remove(&import->node);
    fy_import_drop(&import);
}

void fy_share_forget(fy_link_t *link, uint64_t allocation)
{
    fy_import_t *import = find_import(link, allocation);
    if (import)
        forget(link, import);
}

void fy_share_drop_link(fy_link_t *link)
{
    FY_EACH (node, &link->imports)
        forget(link, FY_OWNER(node, fy_import_t, node));
}

static ferry_status_t view_from(fy_import_t *import, fy_device_t *device, char **mapped)
{
    view_t *view = import->views;
    while (view && view->device != device)
        view = view->next;
    if (!view) {
        view = calloc(1, sizeof *view);
        if (!view)
            return fy_fail_memory("a mapping");
        ferry_status_t status =
            device->ops->map(device, &import->export.handle, import->bytes, &view->mapped);
        if (status != FERRY_OK) {
            free(view);
            return status;
        }
        view->device = device;
        view->next = import->views;
        import->views = view;
    }
    *mapped = view->mapped;
    return FERRY_OK;
}

/* Without memory the import is skipped, and its buffers take the staged route. */
void fy_share_import(fy_link_t *link, const fy_frame_t *frame, const void *payload)
{
    fy_import_t *import = calloc(1, sizeof *import);
    if (!import)
        return;
    memcpy(&import->export, payload, sizeof import->export);
    import->bytes = frame->bytes;
    import->users = 1;
    fy_table_add(&link->engine->imports, &import->entry, (uint64_t)link->rank, frame->id);
    fy_list_append(&link->imports, &import->node);

    /* Only the devices that this rank uses already are sure to be wanted. */
    for (fy_port_t *port = link->engine->helper.ports; port; port = port->next) {
        char *mapped;
        if ((frame->flags & FY_FRAME_MAP) && port->device->kind == import->export.device_kind)
            view_from(import, port->device, &mapped);
    }
}

static ferry_status_t map_place(fy_op_t *op, fy_place_t place, size_t bytes, fy_import_t **held,
                                char **mapped)
{
    fy_device_t *device = op->plan.memory.device;
    int setting = op->engine->settings.ipc;
    if (setting == FY_IPC_NO_MAP || (setting == FY_IPC_PULL_ONLY && op->plan.sends))
        return fy_fail(FERRY_ERR_UNSUPPORTED, "FERRY_IPC forbids mapping it");
    if (!op->link->board)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "the two ranks share no memory");
    if (op->link->relation.same_process) {
        if (place.allocation != (uintptr_t)device)
            return fy_fail(FERRY_ERR_UNSUPPORTED, "it is on another device of this process");
        memcpy(mapped, &place.address, sizeof *mapped);
        return FERRY_OK;
    }

    fy_import_t *import = find_import(op->link, place.allocation);
    uint64_t offset = import ? place.address - import->export.base : 0;
    if (!import || offset > import->bytes || bytes > import->bytes - offset)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "it could not be exported");
    if (import->export.device_kind != device->kind)
        return fy_fail(FERRY_ERR_UNSUPPORTED, "it is on another kind of device");
    char *base = NULL;
    ferry_status_t status = view_from(import, device, &base);
    if (status != FERRY_OK)
        return status;
    import->users++;
    *held = import;
    *mapped = base + offset;
    return FERRY_OK;
}

static ferry_status_t map_scattered(fy_op_t *op, fy_place_t place, fy_place_t layout)
{
    char *data = NULL;
    ferry_status_t status = map_place(op, place, 0, &op->ipc.import, &data);
    op->ipc.shift = (int64_t)((uintptr_t)data - place.address);
    if (status == FERRY_OK)
        status = map_place(op, layout, 0, &op->ipc.layout_import, &op->ipc.mapped);
    return status;
}

bool fy_share_map(fy_op_t *op, fy_place_t place, fy_place_t layout)
{
    if (op->ipc.mapped || (layout.allocation ? map_scattered(op, place, layout)
                                             : map_place(op, place, op->length, &op->ipc.import,
                                                         &op->ipc.mapped)) == FERRY_OK)
        return true;
    fy_warn_once("a buffer of rank %d cannot be mapped, so it takes the slower staged route: %s",
                 op->peer, ferry_last_error());
    return false;
}
