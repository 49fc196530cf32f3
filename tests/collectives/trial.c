#include "trial.h"

#include <string.h>

enum {
    BACKGROUND = 0xa5
};

const char *const sites[] = {"host", "host_stream", "device", "device_stream", NULL};

site_t site_of(memory_t memory, ferry_stream_t stream, size_t bytes)
{
    bytes = 2 * bytes + 6 * GUARD;
    return (site_t){
        .comm = job.comm,
        .stream = stream,
        .arena = buffer_new(memory, bytes),
        .image = buffer_new(MEMORY_PINNED, bytes).data,
        .expected = buffer_new(MEMORY_HOST, bytes).data,
        .seed = job.seed,
    };
}

/* Host memory takes no CUDA stream. */
site_t site_open(size_t bytes)
{
    bool device = job.variant & 2, streams = job.variant & 1 && (device || !job.cuda);
    return site_of(device ? MEMORY_DEVICE : MEMORY_HOST, streams ? job.stream : NO_STREAM, bytes);
}

void site_load(const site_t *site, size_t bytes)
{
    OK(ferry_copy(site->arena.data, site->image, bytes, job.stream));
    if (site->stream.kind == FERRY_STREAM_NONE)
        stream_sync(job.stream);
}

void site_compare(const site_t *site, size_t bytes)
{
    OK(ferry_copy(site->image, site->arena.data, bytes, job.stream));
    stream_sync(job.stream);
    OK(ferry_comm_status(site->comm));
    if (memcmp(site->image, site->expected, bytes) == 0)
        return;
    size_t first = 0, wrong = 0;
    for (size_t i = bytes; i-- > 0;) {
        if (site->image[i] != site->expected[i]) {
            first = i;
            wrong++;
        }
    }
    uint64_t got = 0, expected = 0;
    memcpy(&got, site->image + first / 8 * 8, sizeof got);
    memcpy(&expected, site->expected + first / 8 * 8, sizeof expected);
    FAIL("%zu of the arena's %zu bytes are wrong, from %zu on: the word there is %016llx, not "
         "%016llx",
         wrong, bytes, first, (unsigned long long)got, (unsigned long long)expected);
}

static size_t blocks_sent(call_t call, int rank, int size)
{
    if (call.collective == BROADCAST)
        return 0;
    if (call.collective == SCATTER)
        return rank == call.root ? (size_t)size : 0;
    return call.collective == ALL_TO_ALL || call.collective == REDUCE_SCATTER ? (size_t)size : 1;
}

static size_t blocks_received(call_t call, int rank, int size)
{
    if ((call.collective == GATHER || call.collective == REDUCE) && rank != call.root)
        return 0;
    return call.collective == GATHER || call.collective == ALL_GATHER ||
                   call.collective == ALL_TO_ALL
               ? (size_t)size
               : 1;
}

static void predict(unsigned char *block, call_t call, uint64_t seed, int index, int rank, int size)
{
    collective_t collective = call.collective;
    bool own_share =
        collective == SCATTER || collective == ALL_TO_ALL || collective == REDUCE_SCATTER;
    size_t first = own_share ? (size_t)rank * call.count : 0;
    int sender = collective == BROADCAST || collective == SCATTER ? call.root : index;
    if (collective >= REDUCE)
        model_reduce(block, call.type, call.reduction, seed, size, first, call.count);
    else
        model_input(block, call.type, seed, sender, first, call.count);
}

static size_t guarded(size_t bytes)
{
    return (bytes / GUARD + 2) * GUARD;
}

void trial(site_t *site, call_t call, unsigned flags)
{
    int rank = ferry_rank(site->comm), size = ferry_size(site->comm);
    size_t block = call.count * model_size(call.type);
    size_t sent = blocks_sent(call, rank, size), received = blocks_received(call, rank, size);
    size_t send = GUARD + (flags & MISALIGNED ? model_size(call.type) : 0);
    size_t recv = send + guarded(sent * block);
    size_t bytes = (recv + guarded(received * block)) / GUARD * GUARD;
    if (flags & IN_PLACE && sent && sent < received)
        send = recv + (size_t)rank * block;
    else if (flags & IN_PLACE && received)
        recv = send + (sent > received ? (size_t)rank * block : 0);
    uint64_t seed = site->seed += 1000;
    test_note("%s of %zu elements, type %d, reduction %d, root %d, flags %u, in %s memory; send at "
              "%zu, recv at %zu",
              call_name(call.collective), call.count, (int)call.type, (int)call.reduction,
              call.root, flags, memory_name(site->arena.kind), send, recv);
    AT_MOST(bytes, site->arena.bytes);

    memset(site->image, BACKGROUND, bytes);
    model_input(site->image + send, call.type, seed, rank, 0, sent * call.count);
    if (call.collective == BROADCAST && rank == call.root)
        model_input(site->image + recv, call.type, seed, rank, 0, call.count);
    memcpy(site->expected, site->image, bytes);
    for (size_t i = 0; i < received; i++)
        predict(site->expected + recv + i * block, call, seed, (int)i, rank, size);

    site_load(site, bytes);
    unsigned char *arena = site->arena.data;
    OK((site->run ? site->run : call_run)(call, site->comm, sent && block ? arena + send : NULL,
                                          received && block ? arena + recv : NULL, site->stream));
    site_compare(site, bytes);
}
