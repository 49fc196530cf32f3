/* What only a GPU shows. */
#include "gpu.h"
#include "support.h"

#include <string.h>

TEST(the_attributes_are_cudas, ALONE_AND(TEST_CUDA))
{
    ferry_device_info_t info;
    struct cudaDeviceProp properties;
    OK(ferry_device_info(job.device, &info));
    CUDA(cudaGetDeviceProperties(&properties, job.device.index));
    CHECK(!strcmp(info.name, properties.name) && !memcmp(info.uuid, &properties.uuid, 16));
    EQUAL(info.major * 10 + info.minor, properties.major * 10 + properties.minor);
    EQUAL(info.multiprocessors, properties.multiProcessorCount);
    EQUAL(info.threads_per_block, properties.maxThreadsPerBlock);
    EQUAL(info.max_grid[1], properties.maxGridSize[1]);
    EQUAL(info.memory_bytes, properties.totalGlobalMem);
    CHECK(info.clock_khz > 0);
}

TEST(a_cpu_stream_refuses_what_is_the_gpus, ALONE_AND(TEST_CUDA))
{
    char byte;
    ferry_stream_t stream = {0};
    ferry_event_t event = event_new(job.device, 0);
    OK(ferry_stream_create(cpu, &stream));
    REFUSED(ferry_copy(&byte, buffer_new(MEMORY_DEVICE, 1).data, 1, stream), "GPU memory");
    REFUSED(ferry_event_record(event, stream), "another device");
    OK(ferry_stream_destroy(stream));
    OK(ferry_event_destroy(event));
}

TEST(a_graph_replays_a_copy_and_refuses_what_it_could_not, ALONE_AND(TEST_CUDA))
{
    buffer_t from = buffer_new(MEMORY_PINNED, KIB), to = buffer_new(MEMORY_DEVICE, KIB);
    buffer_t pageable = buffer_new(MEMORY_HOST, KIB);
    ferry_event_t event = event_new(job.device, 0);
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    void *block = NULL;
    CUDA(cudaStreamBeginCapture(job.stream.handle, cudaStreamCaptureModeGlobal));
    STATUS(ferry_alloc_async(FERRY_MEMORY_DEVICE, 8, job.stream, &block), FERRY_ERR_UNSUPPORTED);
    STATUS(ferry_event_record(event, job.stream), FERRY_ERR_UNSUPPORTED);
    STATUS(ferry_copy(to.data, pageable.data, KIB, job.stream), FERRY_ERR_UNSUPPORTED);
    OK(ferry_stream_wait(job.other_stream, job.stream));
    OK(ferry_copy(to.data, from.data, KIB, job.other_stream));
    OK(ferry_stream_wait(job.stream, job.other_stream));
    CUDA(cudaStreamEndCapture(job.stream.handle, &graph));
    CUDA(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
    poison(to, job.stream);
    for (uint64_t seed = 1; seed <= 2; seed++) {
        fill(from, seed, job.stream);
        CUDA(cudaGraphLaunch(runnable, job.stream.handle));
        expect(to, KIB, seed, job.stream);
    }
    settle();
    CUDA(cudaGraphExecDestroy(runnable));
    CUDA(cudaGraphDestroy(graph));
    OK(ferry_event_destroy(event));
}

static void nap(void *unused)
{
    (void)unused;
    test_sleep_ms(50);
}

/* cudaFree holds the driver until the GPU is idle, so these parks must end without any CUDA call.
 */
TEST(parks_end_while_cuda_is_held, ALONE_AND(TEST_CUDA))
{
    buffer_t host = buffer_new(MEMORY_HOST, 4 * MIB), device = buffer_new(MEMORY_DEVICE, 4 * MIB);
    ferry_stream_t helper = {0};
    void *spare = NULL;
    CUDA(cudaMalloc(&spare, 8 * MIB));
    fill(host, 1, NO_STREAM);
    poison(device, NO_STREAM);
    OK(ferry_stream_create(cpu, &helper));
    stream_delay(job.stream, 20);
    OK(ferry_stream_wait(helper, job.stream));
    OK(ferry_stream_call(helper, nap, NULL));
    OK(ferry_stream_wait(job.stream, helper));
    OK(ferry_copy(device.data, host.data, host.bytes, job.stream));
    CUDA(cudaFree(spare));
    expect(device, device.bytes, 1, job.stream);
    OK(ferry_stream_destroy(helper));
}

TEST(a_copy_crosses_between_gpus, ALONE_AND(TEST_CUDA))
{
    if (ferry_device_count(FERRY_DEVICE_CUDA) < 2) {
        test_skip("it takes two GPUs");
        return;
    }
    buffer_t here = buffer_new(MEMORY_DEVICE, MIB);
    void *there = NULL;
    OK(ferry_alloc((ferry_device_t){FERRY_DEVICE_CUDA, 1}, FERRY_MEMORY_DEVICE, MIB, &there));
    fill(here, 1, job.stream);
    OK(ferry_copy(there, here.data, MIB, job.stream));
    poison(here, job.stream);
    OK(ferry_copy(here.data, there, MIB, job.stream));
    expect(here, MIB, 1, job.stream);
    settle();
    OK(ferry_free(there));
}
