/* Each rank copies its next batch to the device while it computes on the current one and passes
 * that to the next rank. It uses a GPU if there is one, and else the CPU: mpirun -n 2 prefetch */
#include "prefetch.h"

#include "check.h"

enum {
    BATCHES = 8,
    COUNT = 1 << 20,
    BYTES = COUNT * sizeof(int)
};

static int dataset[BATCHES][COUNT], results[BATCHES][COUNT];

static int sample(int rank, int batch, int i)
{
    return 1000 * rank + 100 * batch + i % 100;
}

static void double_on_cpu(void *numbers)
{
    for (int i = 0; i < COUNT; i++)
        ((int *)numbers)[i] *= 2;
}

static void compute(ferry_device_t device, void *numbers, ferry_stream_t stream)
{
    if (device.kind == FERRY_DEVICE_CPU)
        check(ferry_stream_call(stream, double_on_cpu, numbers));
#ifdef WITH_CUDA
    else if (double_on_gpu(numbers, COUNT, stream) != 0)
        check(ferry_device_fail(device, FERRY_ERR_DEVICE, "the kernel did not launch"));
#endif
}

static void run(ferry_comm_t *comm, ferry_device_t device, int next, int previous)
{
    ferry_stream_t stream;
    ferry_transferer_t *loader;
    ferry_ticket_t ticket;
    void *slots[2], *received;
    check(ferry_stream_current(device, &stream));
    check(ferry_transferer_create(device, &loader));
    check(ferry_alloc_async(FERRY_MEMORY_DEVICE, BYTES, stream, &slots[0]));
    check(ferry_alloc_async(FERRY_MEMORY_DEVICE, BYTES, stream, &slots[1]));
    check(ferry_alloc_async(FERRY_MEMORY_DEVICE, BYTES, stream, &received));

    check(ferry_transferer_copy(loader, slots[0], dataset[0], BYTES, stream, &ticket));
    for (int batch = 0; batch < BATCHES; batch++) {
        void *current = slots[batch % 2], *spare = slots[1 - batch % 2];
        check(ferry_transferer_wait(loader, ticket, FERRY_FOREVER));
        /* This copy follows the stream's earlier work, which was the last to use `spare`. */
        if (batch + 1 < BATCHES)
            check(ferry_transferer_copy(loader, spare, dataset[batch + 1], BYTES, stream, &ticket));

        compute(device, current, stream);
        check(ferry_isend(comm, current, BYTES, next, batch, stream, NULL));
        check(ferry_irecv(comm, received, BYTES, previous, batch, stream, NULL));
        check(ferry_enqueue_flush(comm, stream));
        check(ferry_copy(results[batch], received, BYTES, stream));
    }

    check(ferry_stream_synchronize(stream));
    check(ferry_flush(comm)); /* the buffers of a failed transfer must not go back to the pool */
    check(ferry_free_async(received, stream));
    check(ferry_free_async(slots[1], stream));
    check(ferry_free_async(slots[0], stream));
    check(ferry_transferer_destroy(loader));
}

int main(void)
{
    ferry_device_t device;
    ferry_comm_t *comm;
#ifdef WITH_CUDA
    int local_rank;
    check(ferry_launcher_local_rank(&local_rank));
    check(ferry_device_pick(local_rank, &device));
#else
    device = (ferry_device_t){FERRY_DEVICE_CPU, 0}; /* built without its kernel */
#endif
    check(ferry_device_open(device)); /* CUDA starts while the ranks find each other */
    check(ferry_comm_create(NULL, &comm));
    check(ferry_device_set_current(device));

    int rank = ferry_rank(comm), size = ferry_size(comm), previous = (rank + size - 1) % size;
    for (int batch = 0; batch < BATCHES; batch++)
        for (int i = 0; i < COUNT; i++)
            dataset[batch][i] = sample(rank, batch, i);
    run(comm, device, (rank + 1) % size, previous);

    int wrong = 0;
    for (int batch = 0; batch < BATCHES; batch++)
        for (int i = 0; i < COUNT; i++)
            wrong += results[batch][i] != 2 * sample(previous, batch, i);
    printf("rank %d got %d batches on the %s, with %d wrong numbers\n", rank, BATCHES,
           device.kind == FERRY_DEVICE_CUDA ? "GPU" : "CPU", wrong);
    check(ferry_comm_destroy(comm));
    check(ferry_device_close(device));
    return wrong != 0;
}
