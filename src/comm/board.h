/* Memory in which a rank shows its neighbours on the host what must not wait for a message: that
 * it is alive, and that its buffers are still good to copy. Behind that lie the rings to it. */
#ifndef FERRY_COMM_BOARD_H
#define FERRY_COMM_BOARD_H

#include "base/list.h"
#include "comm/ring.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    FY_CONTEXTS = 1024, /* communicators that can share an engine at one time */
    FY_RINGS = 128      /* further neighbours send through UCX */
};

typedef struct {
    uint64_t cookie;
    pthread_mutex_t life; /* held by the progress thread; the kernel marks it if that dies */
    _Alignas(128) atomic_bool asleep; /* a ring is not being polled */
    atomic_uint rings_claimed;
    _Alignas(128) _Atomic uint32_t
        contexts[FY_CONTEXTS]; /* the number of each communicator that is good */
    atomic_bool cut[];         /* for each rank of the job */
} fy_board_t;

/* What a neighbour needs to find a board. The cookie is zero if there is none. */
typedef struct {
    uint64_t cookie;
    int64_t segment;
} fy_board_name_t;

/* NULL if the host has no shared memory to spare. */
fy_board_t *fy_board_create(int ranks, fy_board_name_t *name);

/* NULL on failure. Then `gone` tells whether that is because its owner has ended. */
fy_board_t *fy_board_open(fy_board_name_t name, int ranks, bool *gone);
void fy_board_close(fy_board_t *board);

bool fy_board_alive(fy_board_t *board);

/* Gives the caller a ring to the board's owner. The end has no ring if none is left. */
fy_ring_end_t fy_board_claim_ring(fy_board_t *board, int ranks);
fy_ring_end_t fy_board_ring(fy_board_t *board, int ranks, unsigned index);

static inline unsigned fy_board_rings_in_use(fy_board_t *board, int ranks)
{
    unsigned claimed = atomic_load_explicit(&board->rings_claimed, memory_order_relaxed);
    return FY_MIN(claimed, (unsigned)FY_MIN(ranks, FY_RINGS));
}

static inline void fy_board_show(fy_board_t *board, uint32_t context, bool good)
{
    if (board)
        board->contexts[context % FY_CONTEXTS] = good ? context : 0;
}

/* Whether the owner still stands by the transfers with `reader` in that communicator. */
static inline bool fy_board_vouches(fy_board_t *board, uint32_t context, int reader)
{
    return board->contexts[context % FY_CONTEXTS] == context && !board->cut[reader];
}

#endif
