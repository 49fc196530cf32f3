/* CUDA calls that stall the whole process while a stream waits for a peer. The wait must end
 * all the same, since nothing that releases it may depend on later GPU work. */
#include "gpu.h"
#include "pass.h"

#include <pthread.h>

#define STREAMS 40

typedef enum {
    FIRST_LAUNCH,
    FREE,
    PINNED_ALLOCATION,
    NEW_STREAMS,
    DEVICE_SYNC,
    PAGEABLE_COPY,
    FULL_QUEUE,
    HAZARDS
} hazard_t;

static const char *const hazard_names[] = {"a first launch", "cudaFree",      "cudaMallocHost",
                                           "new streams",    "a device sync", "a copy to pageable",
                                           "a full queue"};

static void provoke(hazard_t hazard, buffer_t spare)
{
    unsigned char pageable[64];
    switch (hazard) {
    case FIRST_LAUNCH:
        launch_unused_kernel(job.other_stream.handle);
        CUDA(cudaGetLastError());
        break;
    case FREE:
        buffer_free(spare);
        break;
    case PINNED_ALLOCATION:
        buffer_new(MEMORY_PINNED, MIB);
        break;
    case NEW_STREAMS:
        for (int i = 0; i < STREAMS / 2; i++)
            stream_mark(stream_new());
        break;
    case DEVICE_SYNC:
        CUDA(cudaDeviceSynchronize());
        break;
    case PAGEABLE_COPY:
        CUDA(cudaMemcpyAsync(pageable, spare.data, sizeof pageable, cudaMemcpyDeviceToHost,
                             job.stream.handle));
        stream_sync(job.stream);
        break;
    default:
        for (int i = 0; i < 1200; i++)
            stream_delay(job.stream, 0);
        break;
    }
}

static const char *const lengths[] = {"long", "short", NULL};

/* In a process that has moved nothing yet, first the receiver is early and then the sender. */
TEST(a_stream_wait_outlasts_every_stalling_call, .ranks = {2}, .variants = lengths,
     .flags = TEST_CUDA | TEST_FRESH)
{
    for (int turn = 0; turn < 2 * HAZARDS; turn++) {
        hazard_t hazard = (hazard_t)(turn % HAZARDS);
        int early = turn < HAZARDS;
        buffer_t buffer = buffer_new(MEMORY_DEVICE, job.variant ? 100 : 3 * MIB);
        buffer_t spare = buffer_new(MEMORY_DEVICE, 3 * MIB);
        transfer_t transfer = receiving(FORM_ENQUEUE, buffer, job.next, 0);
        transfer.sending = job.rank == 0;
        test_note("%s on rank %d", hazard_names[hazard], early);
        fill(buffer, payload(job.rank, turn), job.stream);
        test_barrier();
        if (job.rank != early)
            test_sleep_ms(60);
        transfer_post(&transfer);
        transfer_wait(&transfer);
        if (job.rank == early)
            provoke(hazard, spare);
        expect(buffer, buffer.bytes, payload(0, turn), job.stream);
        OK(transfer_end(&transfer));
        settle();
    }
}

/* There are more streams than the GPU has queues, so they are released in the order they wait. */
TEST(many_streams_wait_at_once, .ranks = {2}, .flags = TEST_CUDA)
{
    ferry_stream_t streams[STREAMS];
    buffer_t buffers = buffer_array(MEMORY_DEVICE, 20000, STREAMS);
    for (int i = 0; i < STREAMS; i++) {
        streams[i] = stream_new();
        fill(buffer_at(buffers, i), payload(job.rank, i), streams[i]);
    }
    test_barrier();
    if (job.rank == 0)
        test_sleep_ms(30);
    for (int i = 0; i < STREAMS; i++) {
        buffer_t buffer = buffer_at(buffers, i);
        if (job.rank == 0)
            OK(ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, 1, i, streams[i]));
        else
            OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, i, streams[i]));
        expect(buffer, buffer.bytes, payload(0, i), streams[i]);
    }
    settle();
    OK(ferry_flush(job.comm));
}

static void *abort_soon(void *comm)
{
    test_sleep_ms(100);
    OK(ferry_comm_abort(comm));
    return NULL;
}

static const char *const rescues[] = {"abort", "deadline", NULL};

TEST(a_stuck_cuda_call_is_freed, .ranks = {2}, .variants = rescues,
     .flags = TEST_CUDA | TEST_NO_COMM | TEST_ASYNC)
{
    bool aborts = job.variant == 0;
    ferry_config_t config = test_config();
    config.timeout_ms = aborts ? FERRY_FOREVER : 300;
    OK(ferry_comm_create(&config, &job.comm));
    if (job.rank == 0)
        return;
    pthread_t thread = {0};
    buffer_t buffer = buffer_new(MEMORY_DEVICE, MIB), spare = buffer_new(MEMORY_DEVICE, 3 * MIB);
    poison(buffer, job.stream);
    OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, 0, job.stream));
    if (aborts)
        EQUAL(pthread_create(&thread, NULL, abort_soon, job.comm), 0);
    buffer_free(spare);
    CUDA(cudaDeviceSynchronize());
    if (aborts)
        EQUAL(pthread_join(thread, NULL), 0);
    STATUS(ferry_comm_status(job.comm), aborts ? FERRY_ERR_ABORTED : FERRY_ERR_TIMEOUT);
    test_comm_destroy();
    expect_guards(buffer, job.stream);
}

TEST(a_waiting_stream_holds_no_multiprocessor, .ranks = {2},
     .flags = TEST_CUDA | TEST_ASYNC | TEST_OWN_QUEUES)
{
    if (test_env_is("FERRY_WAIT", "poll")) {
        test_skip("only a parked stream holds no multiprocessor");
        return;
    }
    buffer_t buffer = buffer_new(MEMORY_DEVICE, MIB);
    fill(buffer, payload(job.rank, 0), job.stream);
    if (job.rank == 0) {
        test_await(0, 1);
        wait_ok(post_send(buffer, 1, 0));
        return;
    }
    uint64_t *met = (uint64_t *)buffer_new(MEMORY_PINNED, 8).data;
    CUDA(launch_on_the_whole_gpu(job.other_stream.handle, met));
    settle();
    CHECK(*met);
    *met = 0;
    OK(ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, 0, job.stream));
    flag_t released = stream_mark(job.stream);
    test_sleep_ms(10);
    CUDA(launch_on_the_whole_gpu(job.other_stream.handle, met));
    await_mark(stream_mark(job.other_stream));
    CHECK(*met);
    CHECK(!reached(released));
    test_signal(0);
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
}
