/* A benchmark of what the layer adds to the Ferry calls that it makes. Start it like any Ferry job,
 * on two ranks or more. The two take turns, batch by batch, and a figure is the median of those. */
#include "../../nccl/abi.h"

#include <ferry/collectives.h>
#include <ferry/device.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MUST(call) ((call) ? (fprintf(stderr, "%s has failed\n", #call), exit(1)) : (void)0)

enum {
    BATCHES = 21,
    LONGEST_BUFFERED = 512 << 10,
    LARGEST = 16 << 20
};

static ferry_comm_t *direct;
static ncclComm_t layer;
static ferry_stream_t stream;
static void *out, *in;
static int rank, size;

static void exchange(bool by_layer, size_t bytes)
{
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    ferry_op_t ops[] = {
        {sizeof *ops, FERRY_OP_SEND, .buffer = out, .bytes = bytes, .peer = next},
        {sizeof *ops, FERRY_OP_RECV, .buffer = in, .bytes = bytes, .peer = previous},
    };
    if (!by_layer) {
        MUST(ferry_enqueue_batch(direct, ops, 2, stream));
        return;
    }
    MUST(ncclGroupStart());
    MUST(ncclSend(out, bytes, ncclInt8, next, layer, stream.handle));
    MUST(ncclRecv(in, bytes, ncclInt8, previous, layer, stream.handle));
    MUST(ncclGroupEnd());
}

static void all_reduce(bool by_layer, size_t bytes)
{
    if (by_layer)
        MUST(ncclAllReduce(out, in, bytes / 4, ncclInt32, ncclSum, layer, stream.handle));
    else
        MUST(ferry_all_reduce(direct, out, in, bytes / 4, FERRY_INT32, FERRY_SUM, stream));
}

static void there_and_back(bool by_layer, size_t bytes, bool buffered)
{
    ferry_op_t send = {sizeof send, FERRY_OP_SEND, FERRY_OP_BUFFERED, out, bytes, .peer = !rank};
    for (int sender = 0; rank < 2 && sender < 2; sender++) {
        if (by_layer)
            MUST(rank == sender ? ncclSend(out, bytes, ncclInt8, !rank, layer, stream.handle)
                                : ncclRecv(in, bytes, ncclInt8, !rank, layer, stream.handle));
        else if (rank == sender && buffered)
            MUST(ferry_post(direct, &send, 1, stream, NULL));
        else
            MUST(rank == sender ? ferry_enqueue_send(direct, out, bytes, !rank, 0, stream)
                                : ferry_enqueue_recv(direct, in, bytes, !rank, 0, stream));
    }
}

/* The layer's short sends end without their receives, which ferry_enqueue_send does not promise.
 * So this counts the price of that too: a second copy, and a host in the hop. */
static void ping_pong(bool by_layer, size_t bytes)
{
    there_and_back(by_layer, bytes, false);
}

/* With the calls that keep the same promise. */
static void buffered_ping_pong(bool by_layer, size_t bytes)
{
    there_and_back(by_layer, bytes, bytes <= LONGEST_BUFFERED);
}

static double time_batch(void (*work)(bool, size_t), bool by_layer, size_t bytes)
{
    int rounds = bytes < LARGEST ? 200 : 20;
    struct timespec start, end;
    MUST(ferry_barrier(direct, ferry_no_stream()));
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int round = 0; round < rounds; round++)
        work(by_layer, bytes);
    MUST(ferry_stream_synchronize(stream));
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (1e6 * (double)(end.tv_sec - start.tv_sec) +
            1e-3 * (double)(end.tv_nsec - start.tv_nsec)) /
           rounds;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(const char *name, void (*work)(bool, size_t))
{
    static const size_t sizes[] = {16, 4 << 10, 64 << 10, 1 << 20, LARGEST};
    for (size_t n = 0; n < sizeof sizes / sizeof *sizes; n++) {
        double us[2][BATCHES];
        for (int i = 0; i < 2 * BATCHES; i++) {
            bool by_layer = (i ^ i / 2) & 1;
            us[by_layer][i / 2] = time_batch(work, by_layer, sizes[n]);
        }
        qsort(us[0], BATCHES, sizeof **us, by_value);
        qsort(us[1], BATCHES, sizeof **us, by_value);
        if (rank == 0)
            printf("%-10s %9zu %10.2f %10.2f %10.3f\n", name, sizes[n], us[0][BATCHES / 2],
                   us[1][BATCHES / 2], us[1][BATCHES / 2] / us[0][BATCHES / 2]);
    }
}

int main(void)
{
    ferry_config_t config = FERRY_CONFIG_INIT;
    ferry_device_t device;
    ncclUniqueId id;
    config.wait = getenv("FERRY_WAIT") ? FERRY_WAIT_DEFAULT : FERRY_WAIT_POLL;
    MUST(ferry_device_pick(FERRY_LAUNCHER_RANK, &device));
    MUST(ferry_device_set_current(device));
    MUST(ferry_stream_create(device, &stream));
    MUST(ferry_alloc(device, FERRY_MEMORY_DEVICE, LARGEST, &out));
    MUST(ferry_alloc(device, FERRY_MEMORY_DEVICE, LARGEST, &in));
    MUST(ferry_comm_create(&config, &direct));
    rank = ferry_rank(direct);
    size = ferry_size(direct);
    MUST(size < 2);
    MUST(rank == 0 && ncclGetUniqueId(&id));
    MUST(ferry_broadcast(direct, &id, sizeof id, 0, ferry_no_stream()));
    MUST(ncclCommInitRank(&layer, size, id, rank));

    if (rank == 0)
        printf("%-10s %9s %10s %10s %10s\n", "workload", "bytes", "ferry_us", "layer_us", "ratio");
    measure("exchange", exchange);
    measure("allreduce", all_reduce);
    measure("pingpong", ping_pong);
    measure("buffered", buffered_ping_pong);
    MUST(ncclCommDestroy(layer));
    MUST(ferry_comm_destroy(direct));
    return 0;
}
