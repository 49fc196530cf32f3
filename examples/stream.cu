// Two ranks pass a GPU buffer back and forth, each adding to it, and wait only at the end.
// Run it as: mpirun -n 2 stream
#include <cstdio>
#include <cstdlib>
#include <ferry.h>

constexpr int COUNT = 1 << 20, ROUNDS = 10, TAG = 0;

__global__ void add_one(int *values)
{
    values[blockIdx.x * blockDim.x + threadIdx.x]++;
}

static void require(bool ok, const char *problem)
{
    if (!ok) {
        fprintf(stderr, "%s\n", problem);
        exit(1);
    }
}

static void check(cudaError_t result)
{
    require(result == cudaSuccess, cudaGetErrorString(result));
}

static void check(ferry_status_t status)
{
    require(status == FERRY_OK, ferry_last_error());
}

int main()
{
    int local_rank, gpus;
    check(ferry_launcher_local_rank(&local_rank));
    check(cudaGetDeviceCount(&gpus));
    check(cudaSetDevice(local_rank % gpus));

    ferry_comm_t *comm;
    check(ferry_comm_create(nullptr, &comm));
    require(ferry_size(comm) == 2, "this example takes two ranks");
    int rank = ferry_rank(comm), peer = 1 - rank, *values, last;

    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMalloc(&values, COUNT * sizeof(int)));
    check(cudaMemsetAsync(values, 0, COUNT * sizeof(int), stream));

    for (int round = 0; round < ROUNDS; round++) {
        ferry_stream_t on = ferry_cuda_stream(stream);
        if (rank == 1)
            check(ferry_enqueue_recv(comm, values, COUNT * sizeof(int), peer, TAG, on));
        add_one<<<COUNT / 256, 256, 0, stream>>>(values);
        check(ferry_enqueue_send(comm, values, COUNT * sizeof(int), peer, TAG, on));
        if (rank == 0)
            check(ferry_enqueue_recv(comm, values, COUNT * sizeof(int), peer, TAG, on));
    }

    check(cudaStreamSynchronize(stream));
    check(ferry_flush(comm));
    check(cudaMemcpy(&last, &values[COUNT - 1], sizeof last, cudaMemcpyDeviceToHost));
    printf("rank %d counted %d\n", rank, last);
    check(ferry_comm_destroy(comm));
    check(cudaFree(values));
    check(cudaStreamDestroy(stream));
}
