/* The client that uses the caller's allgather. That moves equal lengths only, so the ranks first
 * gather their lengths, and then their records in slices. */
#include "bootstrap/client.h"

#include <stdlib.h>
#include <string.h>

enum {
    SLICE = 2048
};

/* The buffers are made at the open: a rank that runs out of memory later must still take part in
 * every call, because nothing can end the others' wait inside the callback. */
typedef struct {
    ferry_allgather_fn allgather;
    void *context;
    char slices[]; /* one for each rank */
} callback_t;

static ferry_status_t call(callback_t *callback, const void *mine, size_t bytes)
{
    int result = callback->allgather(callback->context, mine, callback->slices, bytes);
    if (result != 0)
        return fy_fail(FERRY_ERR_BOOTSTRAP, "the allgather callback returned %d", result);
    return FERRY_OK;
}

static uint32_t length_of(const callback_t *callback, int rank)
{
    uint32_t length;
    memcpy(&length, callback->slices + (size_t)rank * sizeof length, sizeof length);
    return length;
}

static ferry_status_t gather_lengths(fy_bootstrap_t *bootstrap, uint32_t mine, size_t *longest)
{
    callback_t *callback = bootstrap->state;
    memset(callback->slices, 0, (size_t)bootstrap->size * sizeof mine);
    ferry_status_t status = call(callback, &mine, sizeof mine);
    *longest = 0;
    for (int rank = 0; status == FERRY_OK && rank < bootstrap->size; rank++) {
        uint32_t length = length_of(callback, rank);
        if (length < sizeof(fy_record_t) || length > FY_RECORD_MAX)
            return fy_fail(FERRY_ERR_BOOTSTRAP,
                           "the allgather callback did not deliver the data of rank %d of %d", rank,
                           bootstrap->size);
        *longest = length > *longest ? length : *longest;
    }
    return status;
}

/* How much of a record of `length` bytes lies in the slice that starts at `done`. */
static size_t part_of(size_t length, size_t done)
{
    if (length <= done)
        return 0;
    return length - done < SLICE ? length - done : SLICE;
}

static void keep_slices(const fy_bootstrap_t *bootstrap, size_t done, size_t width,
                        fy_gathered_t *all)
{
    const callback_t *callback = bootstrap->state;
    for (int rank = 0; rank < bootstrap->size; rank++) {
        size_t part = part_of(all->offsets[rank + 1] - all->offsets[rank], done);
        if (part)
            memcpy(all->data + all->offsets[rank] + done, callback->slices + (size_t)rank * width,
                   part);
    }
}

static ferry_status_t gather(fy_bootstrap_t *bootstrap, const void *record, size_t bytes,
                             fy_gathered_t *all)
{
    callback_t *callback = bootstrap->state;
    size_t longest;
    ferry_status_t status = gather_lengths(bootstrap, (uint32_t)bytes, &longest);
    if (status != FERRY_OK)
        return status;

    ferry_status_t stored = FERRY_OK;
    char *room;
    for (int rank = 0; stored == FERRY_OK && rank < bootstrap->size; rank++)
        stored = fy_gathered_add(all, rank, length_of(callback, rank), &room);

    for (size_t done = 0; done < longest; done += SLICE) {
        char mine[SLICE] = {0};
        size_t width = part_of(longest, done);
        if (done < bytes)
            memcpy(mine, (const char *)record + done, part_of(bytes, done));
        status = call(callback, mine, width);
        if (status != FERRY_OK)
            return status;
        if (stored == FERRY_OK)
            keep_slices(bootstrap, done, width, all);
    }
    return stored;
}

static void close_callback(fy_bootstrap_t *bootstrap)
{
    free(bootstrap->state);
}

ferry_status_t fy_callback_open(fy_bootstrap_t *bootstrap, const ferry_config_t *config)
{
    static const fy_client_t client = {.gather = gather, .close = close_callback};
    if (config->size > FY_RANKS_MAX)
        return fy_fail(FERRY_ERR_INVALID, "config->size is %d; the limit is %d", config->size,
                       FY_RANKS_MAX);
    callback_t *callback = calloc(1, sizeof *callback + (size_t)config->size * SLICE);
    if (!callback)
        return fy_fail_memory("the allgather's buffer");
    callback->allgather = config->allgather;
    callback->context = config->allgather_context;
    bootstrap->rank = config->rank;
    bootstrap->size = config->size;
    bootstrap->state = callback;
    bootstrap->client = &client;
    return FERRY_OK;
}
