/* Gives a library that knows nothing of streams, or of GPUs, what its users would add by hand. */
#include "library.h"
#include "options.h"

static transfer_t mirrored[TRANSFER_LIMIT];

bool channel_stages(const library_t *library, const device_t *device)
{
    bool unreachable = device->is_gpu && !library_state(library)->takes_gpu_pointers;
    return !library->knows_streams && device->copy && (unreachable || options.stage_peers);
}

channel_t channel_open(const library_t *library, arena_t *arena)
{
    const device_t *device = arena->memory->device;
    bool staged = channel_stages(library, device);
    if (staged && !arena->mirror)
        arena->mirror = device->allocate_pinned(arena->bytes);
    return (channel_t){library, arena, staged};
}

static void copy_out(const arena_t *arena, const group_t *group)
{
    device_t *device = arena->memory->device;
    for (size_t i = 0; i < group->count; i++) {
        const transfer_t *transfer = &group->transfers[i];
        mirrored[i] = *transfer;
        mirrored[i].buffer = arena->mirror + ((char *)transfer->buffer - arena->base);
        if (transfer->send)
            device->copy(device->stream, mirrored[i].buffer, transfer->buffer, transfer->bytes);
        device->busy |= transfer->send;
    }
}

static void copy_in(const arena_t *arena, const group_t *group)
{
    device_t *device = arena->memory->device;
    for (size_t i = 0; i < group->count; i++) {
        const transfer_t *transfer = &group->transfers[i];
        if (!transfer->send)
            device->copy(device->stream, transfer->buffer, mirrored[i].buffer, transfer->bytes);
        device->busy |= !transfer->send;
    }
    if (group->stream.kind == FERRY_STREAM_NONE)
        device_drain(device);
}

/* The group as the library is to see it. */
static group_t translate(const channel_t *channel, const group_t *group)
{
    if (channel->library->knows_streams)
        return *group;
    return (group_t){.transfers = channel->staged ? mirrored : group->transfers,
                     .count = group->count};
}

static void prepare(const channel_t *channel, const group_t *group)
{
    if (channel->staged)
        copy_out(channel->arena, group);
    if (!channel->library->knows_streams)
        device_drain(channel->arena->memory->device);
}

void channel_post(const channel_t *channel, const group_t *group)
{
    group_t seen = translate(channel, group);
    prepare(channel, group);
    channel->library->post(&seen);
}

void channel_wait(const channel_t *channel, const group_t *group)
{
    group_t seen = translate(channel, group);
    channel->library->wait(&seen);
    if (channel->staged)
        copy_in(channel->arena, group);
}

void channel_exchange(const channel_t *channel, const group_t *group)
{
    const library_t *library = channel->library;
    group_t seen = translate(channel, group);
    prepare(channel, group);
    if (!library->exchange || !library->exchange(&seen)) {
        library->post(&seen);
        library->wait(&seen);
    }
    if (channel->staged)
        copy_in(channel->arena, group);
}

void channel_swap_columns(const channel_t *channel, const columns_t *columns)
{
    group_t group = {.stream = channel->arena->memory->device->stream};
    prepare(channel, &group);
    channel->library->swap_columns(columns, translate(channel, &group).stream);
}

void channel_collective(const channel_t *channel, collective_t collective, void *send, void *recv,
                        size_t bytes)
{
    transfer_t buffers[] = {
        {.send = true, .buffer = send, .bytes = blocks_sent(collective) * bytes},
        {.buffer = recv, .bytes = blocks_received(collective) * bytes}};
    group_t group = {buffers, 2, channel->arena->memory->device->stream};
    group_t seen = translate(channel, &group);
    prepare(channel, &group);
    channel->library->collectives[collective](seen.transfers[0].buffer, seen.transfers[1].buffer,
                                              bytes, seen.stream);
    if (channel->staged)
        copy_in(channel->arena, &group);
}
