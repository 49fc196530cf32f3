/* The solver's loop. The host never waits in it: the stream does. */
#include "jacobi.h"

enum {
    STEPS_PER_GRAPH = 20 /* even, so that a replay ends on the grid where it began */
};

static void exchange_halos(const tile_t *tile, const sweep_t *sweep)
{
    ferry_op_t ops[2 * SIDES];
    for (int side = 0; side < SIDES; side++) {
        ferry_op_t op = {.struct_size = sizeof op, .peer = tile->neighbours[side]};
        if (side == NORTH || side == SOUTH) {
            op.bytes = sweep->columns * sizeof(double);
        } else {
            op.bytes = sizeof(double);
            op.rows = sweep->rows;
            op.row_pitch = (sweep->columns + 2) * sizeof(double);
        }
        border_t border = border_of(sweep, side);
        ferry_op_t *recv = &ops[side], *send = &ops[SIDES + side];
        *recv = *send = op;
        recv->kind = FERRY_OP_RECV;
        recv->buffer = border.halo;
        send->kind = FERRY_OP_SEND;
        send->buffer = border.edge;
    }
    check(ferry_enqueue_batch(tile->comm, ops, 2 * SIDES, tile->stream));
}

static void enqueue_steps(tile_t *tile, int steps)
{
    for (int step = 0; step < steps; step++) {
        exchange_halos(tile, &tile->sweeps[step % 2]);
        relax(tile, &tile->sweeps[step % 2]);
    }
}

void *capture_steps(tile_t *tile)
{
    require(tile->device.kind == FERRY_DEVICE_CUDA, "a graph needs a GPU");
#ifdef WITH_CUDA
    gpu_begin_capture(tile->stream);
    enqueue_steps(tile, STEPS_PER_GRAPH);
    return gpu_end_capture(tile->stream);
#else
    return NULL;
#endif
}

void solve(tile_t *tile, int steps, void *graph)
{
    for (; graph && steps >= STEPS_PER_GRAPH; steps -= STEPS_PER_GRAPH) {
#ifdef WITH_CUDA
        gpu_replay(graph, tile->stream);
#endif
    }
    enqueue_steps(tile, steps);
}
