/* usage: mpirun --bind-to none -n 4 jacobi-versus-mpi [--no-vector] [ORDER [STEPS]]
 *
 * Times the solver beside the same solver on CUDA-aware MPI, which moves its columns either through
 * a pack kernel or as a vector datatype. The solvers alternate, and must agree in every bit.
 * MPI's default error handler ends the job, so no MPI call is checked. */
#include "pack.h"

#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif
#include <stdbool.h>
#include <string.h>

enum {
    FERRY,
    FERRY_GRAPH,
    PACKED,
    VECTOR,
    SOLVERS
};

enum {
    BATCHES = 7
};

static const char *const names[SOLVERS] = {"ferry", "ferry-graph", "mpi-packed", "mpi-vector"};

static tile_t tile;
static MPI_Datatype column_type;
static border_t packed[SIDES];      /* contiguous stand-ins for the west and east borders */
static pack_t packs[2], unpacks[2]; /* for even and odd steps */

static void pack_on_cpu(void *argument)
{
    const pack_t *pack = argument;
    for (int i = 0; i < pack->columns; i++)
        for (long y = 0; y < pack->rows; y++)
            pack->to[i][y * pack->to_pitch] = pack->from[i][y * pack->from_pitch];
}

static void enqueue_pack(pack_t *pack)
{
    if (pack->columns && tile.device.kind == FERRY_DEVICE_CPU)
        check(ferry_stream_call(tile.stream, pack_on_cpu, pack));
#ifdef WITH_CUDA
    else if (pack->columns)
        gpu_pack(*pack, tile.stream);
#endif
}

static void plan_packs(const sweep_t *sweep, pack_t *pack, pack_t *unpack)
{
    *pack = (pack_t){.to_pitch = 1, .from_pitch = sweep->columns + 2, .rows = sweep->rows};
    *unpack = (pack_t){.to_pitch = sweep->columns + 2, .from_pitch = 1, .rows = sweep->rows};
    for (int side = WEST; side <= EAST; side++) {
        if (tile.neighbours[side] == FERRY_NO_PEER)
            continue;
        pack->from[pack->columns] = border_of(sweep, side).edge;
        pack->to[pack->columns++] = packed[side].edge;
        unpack->from[unpack->columns] = packed[side].halo;
        unpack->to[unpack->columns++] = border_of(sweep, side).halo;
    }
}

/* Returns the memory of the packed columns. */
static void *prepare_mpi_solvers(void)
{
    int rows = tile.sweeps[0].rows;
    void *memory;
    check(ferry_alloc(tile.device, FERRY_MEMORY_DEVICE, sizeof(double) * 4 * rows, &memory));
    double *columns = memory;
    packed[WEST] = (border_t){columns, columns + rows};
    packed[EAST] = (border_t){columns + 2 * rows, columns + 3 * rows};
    for (int i = 0; i < 2; i++)
        plan_packs(&tile.sweeps[i], &packs[i], &unpacks[i]);
    MPI_Type_vector(rows, 1, tile.sweeps[0].columns + 2, MPI_DOUBLE, &column_type);
    MPI_Type_commit(&column_type);
    return memory;
}

static void exchange_with_mpi(const sweep_t *sweep, bool pack)
{
    MPI_Request requests[2 * SIDES];
    int count = 0;
    for (int side = 0; side < SIDES; side++) {
        int peer = tile.neighbours[side];
        if (peer == FERRY_NO_PEER)
            continue;
        bool is_row = side == NORTH || side == SOUTH;
        border_t border = is_row || !pack ? border_of(sweep, side) : packed[side];
        MPI_Datatype type = is_row || pack ? MPI_DOUBLE : column_type;
        int items = is_row ? sweep->columns : pack ? sweep->rows : 1;
        MPI_Irecv(border.halo, items, type, peer, 0, MPI_COMM_WORLD, &requests[count++]);
        MPI_Isend(border.edge, items, type, peer, 0, MPI_COMM_WORLD, &requests[count++]);
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
}

static void solve_with_mpi(int steps, bool pack)
{
    for (int step = 0; step < steps; step++) {
        if (pack)
            enqueue_pack(&packs[step % 2]);
        check(ferry_stream_synchronize(tile.stream));
        exchange_with_mpi(&tile.sweeps[step % 2], pack);
        if (pack)
            enqueue_pack(&unpacks[step % 2]);
        relax(&tile, &tile.sweeps[step % 2]);
    }
}

/* Returns the slowest rank's microseconds per step. */
static double run_batch(int solver, int steps, uint64_t *checksum)
{
    /* A live graph would slow the other solvers, and its first replay is not a typical one. */
    void *graph = solver == FERRY_GRAPH ? capture_steps(&tile) : NULL;
    if (graph) {
        solve(&tile, steps, graph);
        check(ferry_stream_synchronize(tile.stream));
    }
    tile_reset(&tile);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (solver == FERRY || solver == FERRY_GRAPH)
        solve(&tile, steps, graph);
    else
        solve_with_mpi(steps, solver == PACKED);
    check(ferry_stream_synchronize(tile.stream));
    double time = (MPI_Wtime() - start) * 1e6 / steps;
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);

    *checksum = tile_checksum(&tile, steps);
#ifdef WITH_CUDA
    if (graph)
        gpu_destroy_graph(graph);
#endif
    return time;
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The first batch of each solver is its warm-up. */
static void measure(const bool runs[SOLVERS], int steps, double medians[SOLVERS])
{
    double times[SOLVERS][1 + BATCHES] = {{0}};
    uint64_t expected, checksum;
    run_batch(FERRY, steps, &expected);
    for (int batch = 0; batch <= BATCHES; batch++) {
        for (int turn = 0; turn < SOLVERS; turn++) {
            int solver = (batch + turn) % SOLVERS;
            if (!runs[solver])
                continue;
            times[solver][batch] = run_batch(solver, steps, &checksum);
            if (checksum != expected) {
                fprintf(stderr, "%s differs from ferry in batch %d\n", names[solver], batch);
                exit(1);
            }
        }
    }
    for (int solver = 0; solver < SOLVERS; solver++) {
        qsort(&times[solver][1], BATCHES, sizeof(double), ascending);
        medians[solver] = times[solver][1 + BATCHES / 2];
    }
}

static void report(const bool runs[SOLVERS], const double medians[SOLVERS])
{
    int best = runs[VECTOR] && medians[VECTOR] < medians[PACKED] ? VECTOR : PACKED;
    printf("%d ranks on the %s, tiles of %d x %d: all results are equal\n", ferry_size(tile.comm),
           tile.device.kind == FERRY_DEVICE_CUDA ? "GPU" : "CPU", tile.sweeps[0].rows,
           tile.sweeps[0].columns);
    for (int solver = 0; solver < SOLVERS; solver++)
        if (runs[solver])
            printf("%-12s %9.2f us per step, %5.2f times as fast as %s\n", names[solver],
                   medians[solver], medians[best] / medians[solver], names[best]);
}

static void start_mpi(bool on_gpu)
{
    bool takes_gpu_pointers = false;
    int provided;
    if (on_gpu) {
        /* Without an RDMA card Open MPI passes over UCX, which has its fastest GPU path. */
        setenv("OMPI_MCA_pml", "ucx,ob1", 0);
        setenv("OMPI_MCA_pml_ucx_tls", "any", 0);
        setenv("OMPI_MCA_pml_ucx_devices", "any", 0);
    }
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
    if (on_gpu)
        setenv("OMPI_MCA_opal_cuda_support", "1", 0);
#endif
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
    takes_gpu_pointers = MPIX_Query_cuda_support();
#endif
    require(!on_gpu || takes_gpu_pointers,
            "this is not a CUDA-aware Open MPI; FERRY_CUDA=off compares on the CPU");
}

static int allgather(void *context, const void *mine, void *all, size_t bytes)
{
    (void)context;
    return MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    bool no_vector = argc > 1 && strcmp(argv[1], "--no-vector") == 0;
    argc -= no_vector;
    argv += no_vector;
    require(argc <= 3, "usage: jacobi-versus-mpi [--no-vector] [ORDER [STEPS]]");
    int order = argc > 1 ? parse_number(argv[1]) : 256;
    int steps = argc > 2 ? parse_number(argv[2]) : 200;

    ferry_device_t device = pick_device();
    bool on_gpu = device.kind == FERRY_DEVICE_CUDA;
    start_mpi(on_gpu);
    ferry_config_t config = FERRY_CONFIG_INIT;
    config.allgather = allgather;
    MPI_Comm_rank(MPI_COMM_WORLD, &config.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &config.size);
    ferry_comm_t *comm;
    check(ferry_comm_create(&config, &comm));
    tile_create(comm, device, order, &tile);
    void *columns = prepare_mpi_solvers();

    bool runs[SOLVERS] = {true, on_gpu, true, !no_vector};
    double medians[SOLVERS];
    measure(runs, steps, medians);
    if (config.rank == 0)
        report(runs, medians);
    fflush(stdout);

    check(ferry_comm_destroy(comm));
    MPI_Type_free(&column_type);
    MPI_Finalize();
    check(ferry_free(columns));
    tile_destroy(&tile);
    return 0;
}
