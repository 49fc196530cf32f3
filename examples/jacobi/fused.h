/* A whole step in one kernel. A block for each side waits for the neighbours' edges of the last
 * step, relaxes its own edge, and puts that across. The others relax the interior meanwhile. */
#ifndef EXAMPLES_JACOBI_FUSED_H
#define EXAMPLES_JACOBI_FUSED_H

#include "../kernel.h"
#include "jacobi.h"

/* A neighbour's signal shows only that it has begun the step before, so two halos are not enough.
 */
enum {
    HALOS = 3
};

typedef struct fused_step {
    sweep_t sweep;
    int number;
    bool linked[SIDES];
    ferry_view_t in[SIDES], out[SIDES];
    double *halos[SIDES]; /* in the window: HALOS lines from that side, which take turns */
    double *edges[SIDES]; /* a line for that side */
    int *failed;
} step_t;

BLOCK_CODE int length_of(const sweep_t *sweep, int side)
{
    return side == NORTH || side == SOUTH ? sweep->columns : sweep->rows;
}

/* The grid's own halo has the boundary, and the first guess. */
BLOCK_CODE double point_at(const step_t *step, int y, int x)
{
    const sweep_t *sweep = &step->sweep;
    int side = y < 1 ? NORTH : y > sweep->rows ? SOUTH : x < 1 ? WEST : EAST;
    bool inside = side == EAST && x <= sweep->columns;
    if (inside || !step->linked[side] || !step->number)
        return sweep->grid[(long)y * (sweep->columns + 2) + x];
    return step
        ->halos[side][step->number % HALOS * length_of(sweep, side) + (side <= SOUTH ? x : y) - 1];
}

BLOCK_CODE void relax_edge(const step_t *step, int side)
{
    const sweep_t *sweep = &step->sweep;
    int length = length_of(sweep, side);
    bool good = true;
    for (int other = 0; other < SIDES; other++) /* its corners need two more */
        if (step->linked[other] && other != (side ^ 1))
            good = good && ferry_view_wait(&step->in[other], FERRY_SCOPE_BLOCK, step->number);
    if (step->linked[side ^ 1] && length_of(sweep, side ^ 2) == 1)
        good = good && ferry_view_wait(&step->in[side ^ 1], FERRY_SCOPE_BLOCK, step->number);

    for (int i = THREAD; good && i < length; i += THREADS) {
        int y = side == NORTH ? 1 : side == SOUTH ? sweep->rows : i + 1;
        int x = side == WEST ? 1 : side == EAST ? sweep->columns : i + 1;
        step->edges[side][i] = sweep->next[(long)y * (sweep->columns + 2) + x] =
            (point_at(step, y - 1, x) + point_at(step, y + 1, x) + point_at(step, y, x - 1) +
             point_at(step, y, x + 1)) /
            4;
    }
    size_t bytes = length * sizeof(double);
    if (good && step->linked[side])
        good = ferry_view_put(&step->out[side], FERRY_SCOPE_BLOCK,
                              (step->number + 1) % HALOS * bytes, step->edges[side], bytes, 1);
    if (!good)
        *step->failed = 1;
}

BLOCK_CODE void relax_inner_row(const sweep_t *sweep, long y)
{
    const double *grid = sweep->grid;
    long pitch = sweep->columns + 2;
    for (long i = y * pitch + 2 + THREAD; i < y * pitch + sweep->columns; i += THREADS)
        sweep->next[i] = (grid[i - pitch] + grid[i + pitch] + grid[i - 1] + grid[i + 1]) / 4;
}

static inline int blocks_of(const step_t *step)
{
    return SIDES + (step->sweep.rows > 2 ? step->sweep.rows - 2 : 0);
}

BLOCK_CODE void run_block(const step_t *step, int block)
{
    if (block < SIDES)
        relax_edge(step, block);
    else
        relax_inner_row(&step->sweep, block - SIDES + 2);
}

#endif
