/* What the cases share: a window on each rank, granted around the ring, and the three forms. */
#ifndef WINDOWS_SUPPORT_H
#define WINDOWS_SUPPORT_H

#include "buffers.h"
#include "kernel.h"

#define ALL_RIGHTS (FERRY_MAY_GET | FERRY_MAY_PUT)

typedef struct {
    buffer_t memory; /* poisoned */
    ferry_window_t *window;
    ferry_key_t own;    /* of this rank's window, for the previous rank */
    ferry_key_t theirs; /* of the next rank's */
} site_t;

/* Every rank calls these two. The keys go round outside Ferry, and so may overtake their grants. */
site_t site_new(memory_t kind, size_t bytes);
void site_grant(site_t *site, const ferry_range_t *ranges, size_t count, unsigned rights);

typedef enum {
    BY_THREAD,
    BY_STREAM,
    BY_REQUEST
} way_t;

extern const char *const way_names[];

/* On job.stream. They return when that or this thread has been made to wait. */
ferry_status_t access_as(way_t way, bool puts, ferry_key_t key, const ferry_block_t *blocks,
                         size_t count, uint32_t signal);
#define put_as(way, ...) access_as(way, true, __VA_ARGS__)
#define get_as(way, ...) access_as(way, false, __VA_ARGS__)
ferry_status_t wait_as(way_t way, ferry_key_t key, uint32_t count);

static inline ferry_block_t block_of(buffer_t buffer)
{
    return (ferry_block_t){buffer.data, 0, buffer.bytes};
}

/* test_barrier, in a way that shows ThreadSanitizer its order with this rank's serving threads. */
void meet_ranks(void);
#define meet() (HERE, meet_ranks())

void revoke_now(ferry_key_t key);

/* Whether these settings let the ranks map each other's device memory. */
bool windows_are_mapped(void);

/* A kernel for job.stream, with the views of both of the site's keys. */
kernel_t kernel_new(kernel_kind_t kind, const site_t *site);
void kernel_launch(const kernel_t *kernel);

/* Waits for job.stream, and tells whether all groups have succeeded. */
bool kernel_result(const kernel_t *kernel);

#endif
