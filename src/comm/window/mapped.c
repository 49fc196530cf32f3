#include "comm/window/mapped.h"

#include "comm/memory/device_ctx.h"
#include "comm/window/task.h"
#include "runtime/backends.h"

/* NULL unless all blocks are sound, and lie in the memory of one device and of the stream's. */
static fy_device_t *device_of(const fy_access_t *access)
{
    fy_device_t *device = access->on.device;
    fy_memory_t memory = {0};
    for (const ferry_block_t *block = access->blocks; block < access->blocks + access->count;
         block++) {
        if (!block->bytes)
            continue;
        if ((uintptr_t)block->address - (uintptr_t)memory.base >= memory.bytes &&
            fy_memory_classify(block->address, device, &memory) != FERRY_OK)
            return NULL;
        if (!memory.device || memory.managed || (device && memory.device != device) ||
            (memory.exportable &&
             block->bytes > (size_t)(memory.base + memory.bytes - (char *)block->address)))
            return NULL;
        device = memory.device;
    }
    return device;
}

/* Cuts the access into runs of at most `most` bytes. It stores `room` of them, and counts all. */
static size_t cut(const fy_access_t *access, const fy_rkey_t *rkey, size_t most, fy_run_t *runs,
                  size_t room)
{
    bool puts = access->desc.opcode == FY_RMA_PUT;
    size_t count = 0;
    size_t span = 0;
    for (const ferry_block_t *block = access->blocks; block < access->blocks + access->count;
         block++) {
        for (size_t done = 0; done < block->bytes; count++) {
            ferry_segment_t run = fy_packed_rkey_run(rkey->packed, block->offset + done,
                                                     FY_MIN(block->bytes - done, most), &span);
            char *here = (char *)block->address + done;
            char *there = fy_rkey_address(rkey, run.address);
            if (count < room)
                runs[count] = (fy_run_t){puts ? there : here, puts ? here : there, run.bytes};
            done += run.bytes;
        }
    }
    return count;
}

/* It guesses the number of runs first, since a pass over a long list takes as long as a launch. */
static ferry_status_t list_runs(const fy_access_t *access, const fy_rkey_t *rkey,
                                fy_window_task_t *task, fy_task_state_t *state)
{
    fy_device_t *device = access->on.device;
    size_t count = access->count + access->desc.bytes / FY_RUN_BYTES;
    size_t room;
    do {
        if (state->host_runs)
            fy_pool_give(state->host_runs);
        state->host_runs = NULL;
        room = count;
        ferry_status_t status =
            fy_pool_take(&device->staging, (room + 1) * sizeof(fy_run_t), &state->host_runs);
        if (status != FERRY_OK)
            return status;
        count = cut(access, rkey, FY_RUN_BYTES, (fy_run_t *)(void *)state->host_runs->data, room);
    } while (count > room);
    if (count > INT32_MAX)
        return fy_fail(FERRY_ERR_INVALID, "the access is too long");
    ferry_status_t status =
        fy_pool_take(&device->bounce, (count + 1) * sizeof(fy_run_t), &state->device_runs);
    if (status == FERRY_OK)
        task->runs = (const fy_run_t *)(const void *)state->device_runs->data;
    task->run = (fy_run_t){.bytes = access->desc.bytes};
    task->run_count = (uint32_t)count;
    return status;
}

static ferry_status_t describe(const fy_access_t *access, const fy_rkey_t *rkey,
                               fy_window_task_t *task, fy_task_state_t *state)
{
    ferry_status_t status = FERRY_OK;
    if (access->count > 1 || cut(access, rkey, SIZE_MAX, &task->run, 1) > 1)
        status = access->desc.bytes ? list_runs(access, rkey, task, state) : FERRY_OK;
    if (status != FERRY_OK || access->on.device->kind == FERRY_DEVICE_CPU ||
        (!task->runs && task->run.bytes <= FY_RUN_BYTES))
        return status;
    const fy_device_ep_t *ep = rkey->ep;
    status = fy_pad_take(ep->pad->pool, &state->tally);
    if (status == FERRY_OK)
        task->tally = &state->tally->on_device->tally;
    return status;
}

ferry_status_t fy_mapped_access_unlocked(fy_access_t *access, fy_rkey_t *rkey)
{
    ferry_comm_t *comm = access->comm;
    fy_device_t *device = rkey->unmappable ? NULL : device_of(access);
    fy_device_ctx_t *ctx;
    fy_task_state_t *state;
    if (!device || !fy_rkey_map_unlocked(comm, rkey, device))
        return FERRY_PENDING;
    ferry_status_t status = fy_device_ctx_get_unlocked(comm->requests->buffers, device, &ctx);
    if (status == FERRY_OK && access->on.device && access->desc.opcode == FY_RMA_PUT)
        status = fy_task_guard_unlocked(access);
    if (status == FERRY_OK)
        status = fy_task_state_create(&state);
    if (status != FERRY_OK)
        return status;
    if (!access->on.device)
        access->on = (fy_stream_t){.device = device, .handle = ctx->stream};
    fy_window_task_t task = {.view = rkey->view, .kind = FY_TASK_COPY};
    if (access->desc.opcode == FY_RMA_GET && access->desc.bytes)
        task.owner_failed = &FY_OWNER(task.view.raised, fy_host_pad_t, raised)->owner_failed;
    status = describe(access, rkey, &task, state);
    if (status == FERRY_OK)
        return fy_task_run_unlocked(access, &task, state);
    fy_shared_drop(&state->shared);
    return status;
}
