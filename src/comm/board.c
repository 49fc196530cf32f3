#include "comm/board.h"

#include "base/shm.h"
#include "base/thread.h"

#include <errno.h>

static size_t rings_offset(int ranks)
{
    size_t alignment = _Alignof(fy_ring_t);
    return (sizeof(fy_board_t) + (size_t)ranks * sizeof(atomic_bool) + alignment) / alignment *
           alignment;
}

/* A ring takes memory only as far as it has been written. */
static size_t board_bytes(int ranks)
{
    return rings_offset(ranks) + (size_t)FY_MIN(ranks, FY_RINGS) * sizeof(fy_ring_t);
}

fy_ring_end_t fy_board_ring(fy_board_t *board, int ranks, unsigned index)
{
    fy_ring_t *rings = (fy_ring_t *)(void *)((char *)board + rings_offset(ranks));
    return (fy_ring_end_t){.ring = &rings[index], .salt = board->cookie};
}

fy_ring_end_t fy_board_claim_ring(fy_board_t *board, int ranks)
{
    unsigned index = board->rings_claimed++;
    return index < (unsigned)FY_MIN(ranks, FY_RINGS) ? fy_board_ring(board, ranks, index)
                                                     : (fy_ring_end_t){0};
}

fy_board_t *fy_board_create(int ranks, fy_board_name_t *name)
{
    int segment;
    fy_board_t *board = fy_shm_create(board_bytes(ranks), &segment);
    *name = (fy_board_name_t){0};
    if (!board)
        return NULL;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    int error = pthread_mutex_init(&board->life, &attributes);
    pthread_mutexattr_destroy(&attributes);
    if (error) {
        fy_board_close(board);
        return NULL;
    }
    board->cookie = fy_nonce() | 1;
    *name = (fy_board_name_t){board->cookie, segment};
    return board;
}

fy_board_t *fy_board_open(fy_board_name_t name, int ranks, bool *gone)
{
    fy_board_t *board = fy_shm_attach((int)name.segment, board_bytes(ranks));
    *gone = board ? board->cookie != name.cookie : errno == EINVAL || errno == EIDRM;
    if (board && *gone) {
        fy_board_close(board);
        return NULL;
    }
    return board;
}

void fy_board_close(fy_board_t *board)
{
    if (board)
        fy_shm_detach(board);
}

bool fy_board_alive(fy_board_t *board)
{
    int result = pthread_mutex_trylock(&board->life);
    if (result == EOWNERDEAD)
        pthread_mutex_consistent(&board->life);
    if (result == 0 || result == EOWNERDEAD)
        pthread_mutex_unlock(&board->life);
    return result == EBUSY;
}
