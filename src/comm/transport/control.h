/* A rank's control block: shared memory that shows the other ranks of its host what must not wait
 * for a message, namely that it is alive and that its buffers are still good to copy. Behind it lie
 * the rings to that rank. Nothing here needs the lock. */
#ifndef FERRY_COMM_TRANSPORT_CONTROL_H
#define FERRY_COMM_TRANSPORT_CONTROL_H

#include "base/list.h"
#include "comm/transport/ring.h"

#include <pthread.h>

enum {
    FY_CONTEXTS = 1024, /* communicators that can share an engine at one time */
    FY_RINGS = 128      /* further ranks of the host send through UCX */
};

typedef struct {
    uint64_t cookie;
    pthread_mutex_t life; /* held by the progress thread; the kernel marks it if that dies */
    _Alignas(128) atomic_bool asleep; /* the rings are not being polled */
    atomic_uint rings_claimed;
    _Alignas(128) _Atomic uint32_t contexts[FY_CONTEXTS]; /* the numbers of good communicators */
    atomic_bool link_failed[];                            /* for each rank of the job */
} fy_control_t;

/* What another rank needs to find a control block. The cookie is zero if there is none. */
typedef struct {
    uint64_t cookie;
    int64_t segment;
} fy_control_name_t;

/* What a rank shares with one dynamic peer in place of a ring and a flag in its control block. It
 * goes with the link, so that nothing in it is taken for a later peer's. */
typedef struct {
    uint64_t cookie;
    atomic_bool failed;
    fy_ring_t ring; /* to its owner */
} fy_pair_block_t;

/* The first two return NULL on failure, and set errno. */
fy_pair_block_t *fy_pair_block_create(fy_control_name_t *name);
fy_pair_block_t *fy_pair_block_open(fy_control_name_t name);
void fy_pair_block_close(fy_pair_block_t **block);

static inline fy_ring_end_t fy_pair_block_ring(fy_pair_block_t *block)
{
    return (fy_ring_end_t){.ring = &block->ring, .salt = block->cookie};
}

/* NULL if the host has no shared memory to spare. */
fy_control_t *fy_control_create(int ranks, fy_control_name_t *name);

/* NULL on failure. Then `gone` tells whether that is because its owner has ended. */
fy_control_t *fy_control_open(fy_control_name_t name, int ranks, bool *gone);
void fy_control_close(fy_control_t *control);

bool fy_control_alive(fy_control_t *control);

/* Gives the caller a ring to the block's owner. The end has no ring if none is left. */
fy_ring_end_t fy_control_claim_ring(fy_control_t *control, int ranks);
fy_ring_end_t fy_control_ring(fy_control_t *control, int ranks, unsigned index);

static inline unsigned fy_control_rings_in_use(fy_control_t *control, int ranks)
{
    unsigned claimed = atomic_load_explicit(&control->rings_claimed, memory_order_relaxed);
    return FY_MIN(claimed, (unsigned)FY_MIN(ranks, FY_RINGS));
}

static inline void fy_control_publish(fy_control_t *control, uint32_t context, bool good)
{
    if (control)
        control->contexts[context % FY_CONTEXTS] = good ? context : 0;
}

/* Whether the owner still stands by the transfers in that communicator. */
static inline bool fy_control_is_good(fy_control_t *control, uint32_t context)
{
    return control->contexts[context % FY_CONTEXTS] == context;
}

#endif
