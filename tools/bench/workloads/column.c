/* The halo exchange of a 2-D stencil across a vertical cut: a kernel, then a column of an array
 * goes each way, in stream order. The size is that of the column, whose items are 8 bytes if that
 * divides it. The last round sends another column than the rounds before. */
#include "workload.h"

#include <stdlib.h>

enum {
    WIDTH = 1026, /* items in a row */
    HALO = 0,
    EDGE = 1,
    LAST_EDGE = 2,   /* columns */
    SCRATCH = WIDTH, /* the slot after the array */
    ROUNDS = 100
};

_Static_assert(ROUNDS < (int)STAMP_LIMIT, "each round needs a stamp");

static size_t slots(size_t bytes)
{
    (void)bytes;
    return SCRATCH + 1;
}

/* Copies the scratch slot into a column, or out of it. */
static void move_column(batch_t *batch, const columns_t *shape, size_t column, bool in)
{
    move_t *moves = allocate(shape->rows, sizeof *moves);
    for (size_t row = 0; row < shape->rows; row++) {
        size_t strided = row * shape->pitch + column * shape->item_bytes;
        size_t packed = SCRATCH * slot_stride(batch->bytes) + row * shape->item_bytes;
        moves[row] = in ? (move_t){strided, packed} : (move_t){packed, strided};
    }
    batch->device->move(batch->device->stream, batch_slot(batch, 0), moves, shape->rows,
                        shape->item_bytes);
    free(moves);
}

static uint32_t payload_of(bool leader, uint32_t column)
{
    return 2 * column + leader;
}

static void run(batch_t *batch)
{
    char *array = batch_slot(batch, 0);
    size_t item = sizeof(double);
    while (batch->bytes % item)
        item /= 2;
    columns_t columns = {.peer = batch->peer,
                         .recv = array + HALO * item,
                         .rows = batch->bytes / item,
                         .item_bytes = item,
                         .pitch = WIDTH * item};
    for (uint32_t column = HALO; column <= LAST_EDGE; column++) {
        batch_fill(batch, SCRATCH, payload_of(batch->leader, column));
        move_column(batch, &columns, column, true);
    }

    batch_start(batch);
    for (int round = 0; round < batch->rounds; round++) {
        batch_advance(batch, SCRATCH, round);
        columns.send = array + (round == batch->rounds - 1 ? LAST_EDGE : EDGE) * item;
        channel_swap_columns(&batch->channel, &columns);
    }
    double host_seconds = now() - batch->start;
    batch_stop(batch);

    figures_add(&batch->figures, "median_us", batch->seconds * 1e6 / batch->rounds);
    figures_add(&batch->figures, "host_us", host_seconds * 1e6 / batch->rounds);
    batch_laps_from_device(batch, 1);
    move_column(batch, &columns, HALO, false);
    batch_expect(batch, SCRATCH, payload_of(!batch->leader, LAST_EDGE), 0);
}

const workload_t column_workload = {.name = "column",
                                    .summary = "time for a kernel and a strided column each way",
                                    .run = run,
                                    .slots = slots,
                                    .size = 8 * KIB,
                                    .max_rounds = ROUNDS,
                                    .needs_columns = true};
