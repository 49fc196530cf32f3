/* A device's memory goes without Ferry's knowledge, and its addresses come again. */
#include "support.h"

#include "device/registry.h"
#include "runtime/backends.h"

#ifdef TEST_WITH_CUDA
#include "gpu.h"
#endif

static _Alignas(FY_ALIGNMENT) char arena[4 * KIB];
static size_t arena_used;

static ferry_status_t take_from_arena(fy_device_t *device, size_t bytes, ferry_memory_kind_t kind,
                                      fy_memory_t *memory)
{
    (void)device, (void)kind;
    memory->base = arena + arena_used;
    arena_used += bytes;
    return FERRY_OK;
}

static void keep(const fy_memory_t *memory)
{
    (void)memory;
}

TEST(a_new_context_gets_the_addresses_of_the_old, ALONE_AND(TEST_CPU))
{
    static const fy_device_ops_t ops = {.alloc = take_from_arena, .free = keep};
    static fy_device_t contexts[2];
    fy_memory_t memory;
    for (int i = 0; i < 2; i++)
        fy_device_init(&contexts[i], &ops, (ferry_device_t){FERRY_DEVICE_CUDA, 0});
    for (int i = 0; i < 2; i++)
        OK(fy_memory_alloc(&contexts[0], FERRY_MEMORY_DEVICE, KIB, &memory));
    arena_used = 0;
    OK(fy_memory_alloc(&contexts[1], FERRY_MEMORY_DEVICE, 3 * KIB, &memory));
    CHECK(fy_memory_lookup(arena + KIB, &memory) && memory.device == &contexts[1]);
    OK(fy_memory_free(arena));
    CHECK(!fy_memory_lookup(arena + KIB, &memory));
}

#ifdef TEST_WITH_CUDA
TEST(a_communicator_starts_after_a_device_reset, .ranks = {2}, .flags = TEST_CUDA | TEST_COLD)
{
    if (!ferry_device_count(FERRY_DEVICE_CUDA)) {
        test_skip("there is no GPU");
        return;
    }
    for (int life = 1; life <= 3; life++) {
        unsigned char got = 0;
        void *buffer = NULL;
        CUDA(cudaSetDevice(0));
        CUDA(cudaMalloc(&buffer, MIB));
        CUDA(cudaMemset(buffer, job.rank ? 0 : life, MIB));
        ferry_comm_t *comm = test_comm_create();
        ferry_stream_t stream = ferry_cuda_stream(NULL);
        OK(job.rank ? ferry_enqueue_recv(comm, buffer, MIB, 0, 0, stream)
                    : ferry_enqueue_send(comm, buffer, MIB, 1, 0, stream));
        CUDA(cudaMemcpy(&got, (char *)buffer + MIB - 1, 1, cudaMemcpyDeviceToHost));
        EQUAL(got, life);
        OK(ferry_comm_destroy(comm));
        test_barrier();
        CUDA(cudaDeviceReset());
    }
}
#endif
