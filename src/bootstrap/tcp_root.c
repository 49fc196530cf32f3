/* The TCP client on rank 0, which relays every exchange. */
#include "bootstrap/tcp_listener.h"
#include "bootstrap/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static ferry_status_t lost_member(int rank, int error)
{
    if (error == EPROTO)
        return fy_fail(FERRY_ERR_BOOTSTRAP, "rank %d sent a malformed frame", rank);
    if (error == ETIMEDOUT)
        return fy_fail(FERRY_ERR_BOOTSTRAP,
                       "rank %d did not take its data within FERRY_BOOTSTRAP_TIMEOUT", rank);
    return fy_fail_errno(FERRY_ERR_BOOTSTRAP, error, "rank %d left during start-up", rank);
}

/* FERRY_PENDING if the deadline has passed without the record. */
static ferry_status_t read_record(const fy_bootstrap_t *bootstrap, int rank, fy_gathered_t *all)
{
    const int *members = bootstrap->state;
    fy_wire_header_t header;
    char *room;
    all->offsets[rank + 1] = all->offsets[rank];
    int error = fy_wire_read_header(members[rank], &header, bootstrap->deadline);
    if (!error && header.type != FY_WIRE_RECORD)
        error = EPROTO;
    if (!error) {
        ferry_status_t status = fy_gathered_add(all, rank, header.bytes, &room);
        if (status != FERRY_OK)
            return status;
        error = fy_wire_read(members[rank], room, header.bytes, bootstrap->deadline);
    }
    if (error == ETIMEDOUT)
        return FERRY_PENDING;
    return error ? lost_member(rank, error) : FERRY_OK;
}

static ferry_status_t collect(const fy_bootstrap_t *bootstrap, fy_gathered_t *all)
{
    fy_ranks_t missing = {0};
    for (int rank = 1; rank < bootstrap->size; rank++) {
        ferry_status_t status = read_record(bootstrap, rank, all);
        if (status == FERRY_PENDING)
            fy_ranks_add(&missing, rank);
        else if (status != FERRY_OK)
            return status;
    }
    return missing.count ? fy_fail_missing(&missing, bootstrap->size, bootstrap->start) : FERRY_OK;
}

static void frame_records(const fy_gathered_t *all, int size, char *frames)
{
    for (int rank = 0; rank < size; rank++) {
        size_t bytes = all->offsets[rank + 1] - all->offsets[rank];
        const fy_wire_header_t header = {FY_WIRE_MAGIC, FY_WIRE_RECORD, (uint32_t)bytes};
        frames = mempcpy(frames, &header, sizeof header);
        frames = mempcpy(frames, all->data + all->offsets[rank], bytes);
    }
}

static ferry_status_t broadcast(const fy_bootstrap_t *bootstrap, const fy_gathered_t *all)
{
    const int *members = bootstrap->state;
    int size = bootstrap->size;
    size_t bytes = all->offsets[size] + (size_t)size * sizeof(fy_wire_header_t);
    char *frames = malloc(bytes);
    if (!frames)
        return fy_fail_memory("the ranks' addresses");
    frame_records(all, size, frames);
    ferry_status_t status = FERRY_OK;
    for (int rank = 1; status == FERRY_OK && rank < size; rank++) {
        int error = fy_wire_write(members[rank], frames, bytes, bootstrap->deadline);
        if (error)
            status = lost_member(rank, error);
    }
    free(frames);
    return status;
}

static ferry_status_t gather(fy_bootstrap_t *bootstrap, const void *record, size_t bytes,
                             fy_gathered_t *all)
{
    char *room;
    ferry_status_t status = fy_gathered_add(all, 0, bytes, &room);
    if (status == FERRY_OK) {
        memcpy(room, record, bytes);
        status = collect(bootstrap, all);
    }
    if (status == FERRY_OK)
        status = broadcast(bootstrap, all);
    if (status != FERRY_OK)
        fy_tcp_refuse_all(bootstrap->state, bootstrap->size);
    return status;
}

static void close_root(fy_bootstrap_t *bootstrap)
{
    int *members = bootstrap->state;
    for (int rank = 1; rank < bootstrap->size; rank++)
        if (members[rank] >= 0)
            close(members[rank]);
    free(members);
}

ferry_status_t fy_tcp_root_open(fy_bootstrap_t *bootstrap, const fy_launcher_t *launcher)
{
    static const fy_client_t client = {.gather = gather, .close = close_root};
    int *members = malloc((size_t)bootstrap->size * sizeof *members);
    if (!members)
        return fy_fail_memory("the bootstrap");
    for (int rank = 0; rank < bootstrap->size; rank++)
        members[rank] = -1;
    bootstrap->state = members;
    bootstrap->client = &client;
    return fy_tcp_accept_all(bootstrap, launcher, members);
}
