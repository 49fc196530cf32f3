/* A rank's share of the square: its place, its memory and its arithmetic. */
#include "jacobi.h"

#include <ferry/collectives.h>
#include <string.h>

ferry_device_t pick_device(void)
{
    ferry_device_t device = {FERRY_DEVICE_CPU, 0};
#ifdef WITH_CUDA
    int local_rank;
    check(ferry_launcher_local_rank(&local_rank));
    check(ferry_device_pick(local_rank, &device));
#endif
    check(ferry_device_set_current(device));
    return device;
}

int parse_number(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > 40000) {
        fprintf(stderr, "'%s' is not a whole number from 1 to 40000\n", text);
        exit(2);
    }
    return (int)number;
}

/* Arranges the ranks as near to a square as their number allows. */
static sweep_t place(tile_t *tile, int order)
{
    int rank = ferry_rank(tile->comm), size = ferry_size(tile->comm), down = 1;
    for (int i = 2; i * i <= size; i++)
        down = size % i == 0 ? i : down;
    int across = size / down, y = rank / across, x = rank % across;
    require(order >= across, "the square has too few points for this many ranks");

    tile->neighbours[NORTH] = y > 0 ? rank - across : FERRY_NO_PEER;
    tile->neighbours[SOUTH] = y < down - 1 ? rank + across : FERRY_NO_PEER;
    tile->neighbours[WEST] = x > 0 ? rank - 1 : FERRY_NO_PEER;
    tile->neighbours[EAST] = x < across - 1 ? rank + 1 : FERRY_NO_PEER;
    tile->top = order * y / down;
    tile->left = order * x / across;
    return (sweep_t){.rows = order * (y + 1) / down - tile->top,
                     .columns = order * (x + 1) / across - tile->left};
}

static double *new_grid(const tile_t *tile, ferry_memory_kind_t kind)
{
    void *grid;
    check(ferry_alloc(tile->device, kind, tile->bytes, &grid));
    return grid;
}

void tile_create(ferry_comm_t *comm, ferry_device_t device, int order, tile_t *tile)
{
    *tile = (tile_t){.comm = comm, .device = device};
    sweep_t *even = &tile->sweeps[0], *odd = &tile->sweeps[1];
    *even = *odd = place(tile, order);
    tile->bytes = sizeof(double) * (even->rows + 2) * (even->columns + 2);
    even->grid = odd->next = new_grid(tile, FERRY_MEMORY_DEVICE);
    odd->grid = even->next = new_grid(tile, FERRY_MEMORY_DEVICE);
    tile->host = new_grid(tile, FERRY_MEMORY_PINNED);
    check(ferry_stream_create(device, &tile->stream));
#ifdef WITH_CUDA
    if (device.kind == FERRY_DEVICE_CUDA)
        gpu_load_kernels(tile->stream);
#endif
    tile_reset(tile);
}

void tile_destroy(tile_t *tile)
{
    check(ferry_stream_destroy(tile->stream));
    check(ferry_free(tile->host));
    check(ferry_free(tile->sweeps[1].grid));
    check(ferry_free(tile->sweeps[0].grid));
}

/* The first guess is rough, so that every point changes at every step. */
void tile_reset(tile_t *tile)
{
    const sweep_t *sweep = &tile->sweeps[0];
    double *point = tile->host;
    for (long y = tile->top; y < tile->top + sweep->rows + 2; y++)
        for (long x = tile->left; x < tile->left + sweep->columns + 2; x++)
            *point++ = (double)((31 * y + 17 * x + x * y) % 101) / 101;
    check(ferry_copy(sweep->grid, tile->host, tile->bytes, tile->stream));
    check(ferry_copy(sweep->next, tile->host, tile->bytes, tile->stream));
    check(ferry_stream_synchronize(tile->stream));
}

border_t border_of(const sweep_t *sweep, int side)
{
    long pitch = sweep->columns + 2, outwards[SIDES] = {-pitch, pitch, -1, 1};
    long y = side == SOUTH ? sweep->rows : 1, x = side == EAST ? sweep->columns : 1;
    double *edge = &sweep->grid[y * pitch + x];
    return (border_t){edge, edge + outwards[side]};
}

static void relax_on_cpu(void *argument)
{
    const sweep_t *sweep = argument;
    const double *grid = sweep->grid;
    long pitch = sweep->columns + 2;
    for (long y = 1; y <= sweep->rows; y++)
        for (long i = y * pitch + 1; i <= y * pitch + sweep->columns; i++)
            sweep->next[i] = (grid[i - pitch] + grid[i + pitch] + grid[i - 1] + grid[i + 1]) / 4;
}

void relax(const tile_t *tile, sweep_t *sweep)
{
    if (tile->device.kind == FERRY_DEVICE_CPU)
        check(ferry_stream_call(tile->stream, relax_on_cpu, sweep));
#ifdef WITH_CUDA
    else
        gpu_relax(*sweep, tile->stream);
#endif
}

uint64_t tile_checksum(tile_t *tile, int steps)
{
    const sweep_t *sweep = &tile->sweeps[steps % 2];
    check(ferry_copy(tile->host, sweep->grid, tile->bytes, tile->stream));
    check(ferry_stream_synchronize(tile->stream));
    check(ferry_flush(tile->comm));

    uint64_t mine = 0, all, bits;
    for (uint64_t y = 1; y <= (uint64_t)sweep->rows; y++) {
        for (uint64_t x = 1; x <= (uint64_t)sweep->columns; x++) {
            memcpy(&bits, &tile->host[y * (sweep->columns + 2) + x], sizeof bits);
            mine += bits * (((tile->top + y) << 20) + 2 * (tile->left + x) + 1);
        }
    }
    check(ferry_all_reduce(tile->comm, &mine, &all, 1, FERRY_UINT64, FERRY_SUM, ferry_no_stream()));
    return all;
}
