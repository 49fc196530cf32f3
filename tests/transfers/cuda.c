/* What only CUDA has: its special streams, its allocators, contexts and graphs. */
#include "gpu.h"
#include "ordering.h"

#include <pthread.h>
#include <stdio.h>

TEST(the_legacy_stream_orders_transfers, .ranks = {2}, .flags = TEST_CUDA)
{
    check_turns_on(ferry_cuda_stream(NULL));
}

TEST(the_per_thread_stream_orders_transfers, .ranks = {2}, .flags = TEST_CUDA)
{
    check_turns_on(ferry_cuda_stream(cudaStreamPerThread));
}

TEST(virtual_memory_is_read_afresh_after_a_remap, .ranks = {2}, .flags = TEST_CUDA)
{
    size_t bytes = 2 * gpu_vmm_chunk() + 12345;
    buffer_t buffer = pass_buffer(MEMORY_VMM, bytes);
    for (int round = 0; round < 4; round++) {
        pass((pass_t){.to = 1,
                      .bytes = bytes,
                      .from_memory = round == 3 ? MEMORY_DEVICE : MEMORY_VMM,
                      .to_memory = round == 2 ? MEMORY_DEVICE : MEMORY_VMM,
                      .send_form = round % 2 ? FORM_ENQUEUE : FORM_WAIT,
                      .recv_form = round % 2 ? FORM_WAIT : FORM_ENQUEUE,
                      .from_shift = 33,
                      .to_shift = 7});
        gpu_remap(buffer);
    }
}

TEST(pool_memory_is_allocated_sent_and_freed_in_stream_order, .ranks = {2}, .flags = TEST_CUDA)
{
    const size_t bytes = 300001;

    /* Growing the pool may wait for the device, so it grows first and one block keeps it. */
    buffer_new(MEMORY_POOL, bytes);
    for (int round = 0; round < 12; round++) {
        void *memory = NULL;
        test_note("round %d", round);
        CUDA(cudaMallocAsync(&memory, bytes + 2 * GUARD, job.stream.handle));
        buffer_t buffer = {
            .data = (unsigned char *)memory + GUARD, .bytes = bytes, .kind = MEMORY_POOL};
        fill(buffer, payload(job.rank, round), job.stream);
        if (job.rank == round % 2)
            OK(ferry_enqueue_send(job.comm, buffer.data, bytes, job.next, 0, job.stream));
        else
            OK(ferry_enqueue_recv(job.comm, buffer.data, bytes, job.next, 0, job.stream));
        expect(buffer, bytes, payload(round % 2, round), job.stream);
        CUDA(cudaFreeAsync(memory, job.stream.handle));
    }
    settle();
    OK(ferry_flush(job.comm));
}

/* The peer's mapping keeps a freed allocation alive. Other programs on the GPU would blur this. */
TEST(freed_memory_returns_to_the_gpu, .ranks = {2}, .flags = TEST_CUDA | TEST_FULL_ONLY)
{
    size_t before = 0, after = 0, total = 0;
    pass_some(0, 1);
    CUDA(cudaMemGetInfo(&before, &total));
    for (int round = 0; round < 200; round++) {
        buffer_t buffer = buffer_new(MEMORY_DEVICE, 64 * MIB + (size_t)(round % 7) * 2 * MIB);
        fill(buffer, payload(job.rank, round), job.stream);
        wait_ok(job.rank == 0 ? post_send(buffer, 1, 0) : post_recv(buffer, 0, 0));
        expect(buffer, buffer.bytes, payload(0, round), job.stream);
        settle();
        buffer_free(buffer);
    }
    test_barrier();
    CUDA(cudaMemGetInfo(&after, &total));
    AT_MOST((int64_t)before - (int64_t)after, 2 * GIB);
}

static CUcontext current_context(void)
{
    CUcontext context = NULL;
    DRIVER(cuCtxGetCurrent, &context);
    return context;
}

static int gpus_with_a_context(void)
{
    int count = 0, with_context = 0;
    DRIVER(cuDeviceGetCount, &count);
    for (int i = 0; i < count; i++) {
        CUdevice device = 0;
        unsigned flags = 0;
        int active = 0;
        DRIVER(cuDeviceGet, &device, i);
        DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active);
        with_context += active;
    }
    return with_context;
}

static void *transfer_without_a_context(void *argument)
{
    transfer_t *transfer = argument;
    CHECK(!current_context());
    transfer_post(transfer);
    transfer_wait(transfer);
    OK(transfer->status);
    CHECK(!current_context());
    return NULL;
}

TEST(a_thread_needs_no_context_and_gets_none, .ranks = {2}, .flags = TEST_CUDA)
{
    static const form_t forms[] = {FORM_BLOCKING, FORM_ENQUEUE, FORM_POLL};
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 70000);
    for (int turn = 0; turn < 4; turn++) {
        pthread_t thread;
        transfer_t transfer = receiving(forms[turn % 3], buffer, job.next, 0);
        transfer.sending = job.rank == 0;
        fill(buffer, payload(job.rank, turn), job.stream);
        if (turn == 3) {
            stream_sync(job.stream);
            transfer.stream = NO_STREAM;
        }
        EQUAL(pthread_create(&thread, NULL, transfer_without_a_context, &transfer), 0);
        EQUAL(pthread_join(thread, NULL), 0);
        OK(transfer_end(&transfer));
        expect(buffer, buffer.bytes, payload(0, turn), job.stream);
    }
}

static bool skip_without_gpus(int needed)
{
    bool too_few = !test_on_all_ranks(ferry_device_count(FERRY_DEVICE_CUDA) >= needed);
    if (too_few)
        test_skip(needed == 1 ? "there is no GPU" : "it needs two GPUs");
    return too_few;
}

TEST(no_gpu_gets_a_context_before_it_is_used, .ranks = {2}, .flags = TEST_CUDA | TEST_COLD)
{
    if (skip_without_gpus(1))
        return;
    job.comm = test_comm_create();
    send_number(job.comm, 1, job.next, 0);
    EQUAL(recv_number(job.comm, job.next, 0), 1);
    EQUAL(gpus_with_a_context(), 0);
    CHECK(!current_context());

    CHECK(test_open_device());
    CUcontext context = current_context();
    pass_some(0, 1);
    CHECK(current_context() == context);
    OK(test_comm_destroy());
    CHECK(current_context() == context);
    EQUAL(gpus_with_a_context(), 1);
}

static unsigned context_flags(void)
{
    unsigned flags = 0;
    DRIVER(cuCtxGetFlags, &flags);
    return flags;
}

/* The direct route is left out: there UCX needs its own flags. */
TEST(a_start_keeps_the_flags_of_the_context, .ranks = {1}, .flags = TEST_CUDA | TEST_COLD,
     .env = "FERRY_ROUTE=auto")
{
    char report[8192];
    if (skip_without_gpus(1))
        return;
    CUDA(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
    CHECK(test_open_device());
    CUcontext context = current_context();
    unsigned flags = context_flags();
    CHECK(flags & CU_CTX_SCHED_BLOCKING_SYNC);

    job.comm = test_comm_create();
    ferry_describe(report, sizeof report);
    CHECK(current_context() == context);
    EQUAL(context_flags(), flags);
}

static void name_the_gpu_by_uuid(char name[64])
{
    struct cudaDeviceProp properties;
    CUDA(cudaGetDeviceProperties(&properties, 0));
    int length = snprintf(name, 64, "GPU");
    for (int i = 0; i < 16; i++)
        length += snprintf(name + length, 4,
                           i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x",
                           (unsigned char)properties.uuid.bytes[i]);
}

/* Rank 1 knows the GPU by its UUID alone. Rank 2 sees none, and uses the CPU device. */
TEST(ranks_may_see_different_gpus, .ranks = {3}, .flags = TEST_CUDA | TEST_COLD)
{
    char mine[64] = "", names[3][64];
    if (!test_on_all_ranks(job.rank > 0 || ferry_device_count(FERRY_DEVICE_CUDA) > 0)) {
        test_skip("there is no GPU");
        return;
    }
    if (job.rank == 0)
        name_the_gpu_by_uuid(mine);
    test_allgather(mine, names, sizeof mine);
    if (job.rank > 0) {
        test_setenv("CUDA_VISIBLE_DEVICES", job.rank == 1 ? names[0] : "");
        EQUAL(ferry_device_count(FERRY_DEVICE_CUDA), job.rank == 1);
    }
    if (job.rank == 2) {
        job.cuda = false;
        job.device.kind = FERRY_DEVICE_CPU;
    }
    CHECK(test_open_device());
    job.comm = test_comm_create();
    pass_some(0, 1);
    for (int turn = 0; turn < 4; turn++)
        pass((pass_t){.from = turn % 2 ? 2 : 0,
                      .to = turn % 2 ? 0 : 2,
                      .bytes = turn < 2 ? MIB : 8,
                      .from_memory = MEMORY_DEVICE,
                      .to_memory = MEMORY_DEVICE,
                      .any_route = true});
}

TEST(a_buffer_on_another_gpu_leaves_the_current_one_current, .ranks = {2}, .flags = TEST_CUDA)
{
    if (skip_without_gpus(2))
        return;
    int current = -1;
    CUDA(cudaSetDevice(job.rank));
    buffer_t buffer = buffer_new(MEMORY_DEVICE, MIB);
    ferry_stream_t stream = stream_new();
    fill(buffer, payload(job.rank, 0), stream);
    CUDA(cudaSetDevice(1 - job.rank));
    transfer_t transfer = receiving(FORM_ENQUEUE, buffer, job.next, 0);
    transfer.sending = job.rank == 0;
    transfer.stream = stream;
    OK(transfer_run(&transfer));
    CUDA(cudaGetDevice(&current));
    EQUAL(current, 1 - job.rank);
    CUDA(cudaSetDevice(job.rank));
    expect(buffer, buffer.bytes, payload(0, 0), stream);
    CUDA(cudaSetDevice(0));
}

static void replay(cudaGraph_t graph, ferry_stream_t stream)
{
    cudaGraphExec_t executable = NULL;
    CUDA(cudaGraphInstantiate(&executable, graph, 0));
    CUDA(cudaGraphLaunch(executable, stream.handle));
    stream_sync(stream);
    CUDA(cudaGraphExecDestroy(executable));
    CUDA(cudaGraphDestroy(graph));
}

/* The message arrives, and Ferry's threads handle it, in the middle of the capture. */
TEST(a_capture_elsewhere_survives_a_transfer, .ranks = {2}, .flags = TEST_CUDA)
{
    buffer_t buffers = buffer_array(MEMORY_DEVICE, MIB, 3), host = buffer_new(MEMORY_HOST, MIB);
    buffer_t captured = buffer_at(buffers, 2);
    if (job.rank == 0) {
        fill(buffers, payload(0, 0), job.stream);
        fill(host, payload(0, 1), job.stream);
        test_await(0, 1);
        wait_ok(post_send(buffers, 1, 0));
        wait_ok(post_send(host, 1, 1));
        test_signal(1);
        return;
    }
    cudaGraph_t graph = NULL;
    ferry_request_t requests[2];
    for (int i = 0; i < 2; i++) {
        poison(buffer_at(buffers, i), job.stream);
        requests[i] = post_recv(buffer_at(buffers, i), 0, i);
    }
    CUDA(cudaStreamBeginCapture(job.other_stream.handle, cudaStreamCaptureModeGlobal));
    fill(captured, payload(1, 0), job.other_stream);
    test_signal(0);
    test_await(1, 1);
    CUDA(cudaStreamEndCapture(job.other_stream.handle, &graph));
    wait_all_ok(requests, 2);
    replay(graph, job.other_stream);
    expect(captured, captured.bytes, payload(1, 0), job.stream);
    for (int i = 0; i < 2; i++)
        expect(buffer_at(buffers, i), MIB, payload(0, i), job.stream);
}
