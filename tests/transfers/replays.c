/* CUDA graphs that hold batches, and short messages replayed far more often than there are slots.
 */
#include "gpu.h"
#include "modes.h"

#define TAG 7

static void begin_capture(void)
{
    CUDA(cudaStreamBeginCapture(job.stream.handle, cudaStreamCaptureModeThreadLocal));
}

static cudaGraphExec_t end_capture(void)
{
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    CUDA(cudaStreamEndCapture(job.stream.handle, &graph));
    CUDA(cudaGraphInstantiate(&executable, graph, 0));
    CUDA(cudaGraphDestroy(graph));
    return executable;
}

static uint64_t messages_received(void)
{
    ferry_peer_info_t info = {.struct_size = sizeof info};
    OK(ferry_peer_info(job.comm, job.previous, &info));
    return info.messages_received;
}

/* The host may learn of the last replays only after the stream has finished them. */
static void check_messages_received(uint64_t before, int count)
{
    int64_t end = test_now_ms() + job.patience_ms;
    OK(ferry_flush(job.comm));
    while (messages_received() - before < (uint64_t)count && test_now_ms() < end)
        test_sleep_ms(1);
    EQUAL(messages_received() - before, count);
}

TEST(a_graph_holds_a_batch_of_mixed_sizes, .ranks = {1, 2}, .flags = TEST_CUDA | TEST_ASYNC)
{
    static const size_t sizes[] = {0, 16, SHORT_MAX, SHORT_MAX + 1, 300001, 5 * MIB};
    const int rounds = 10;
    buffer_t ins[COUNT(sizes)], outs[COUNT(sizes)];
    ferry_op_t ops[2 * COUNT(sizes) + 1];
    for (int i = 0; i < COUNT(sizes); i++) {
        ins[i] = buffer_array(MEMORY_DEVICE, sizes[i], 2);
        outs[i] = buffer_at(ins[i], 1);
        ops[i] = op_for(FERRY_OP_RECV, ins[i], job.previous, TAG);
        ops[COUNT(sizes) + i] = op_for(FERRY_OP_SEND, outs[i], job.next, TAG);
    }
    ops[COUNT(ops) - 1] = op_for(FERRY_OP_SEND, outs[1], FERRY_NO_PEER, TAG);
    begin_capture();
    OK(ferry_enqueue_batch(job.comm, ops, COUNT(ops), job.stream));
    cudaGraphExec_t graph = end_capture();

    /* Calls come between the replays, and at other times on the other rank. */
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < COUNT(sizes); i++) {
            poison(ins[i], job.stream);
            fill(outs[i], payload(job.rank, round * COUNT(sizes) + i), job.stream);
        }
        if ((round + job.rank) % 4 == 3)
            OK(ferry_enqueue_batch(job.comm, ops, COUNT(ops), job.stream));
        else
            CUDA(cudaGraphLaunch(graph, job.stream.handle));
        for (int i = 0; i < COUNT(sizes); i++)
            expect(ins[i], sizes[i], payload(job.previous, round * COUNT(sizes) + i), job.stream);
    }
    settle();
    check_messages_received(0, rounds * COUNT(sizes));
    CUDA(cudaGraphExecDestroy(graph));
}

typedef enum {
    SHORT_BATCH,
    COLD_BATCH, /* captured before the ranks have exchanged anything */
    SHORT_POSTS,
    LONG_BATCH
} exchange_t;

static const char *const exchanges[] = {"short_batch", "cold_batch", "short_posts", "long_batch",
                                        NULL};

static picture_t message_in(buffer_t buffer, int sender)
{
    return (picture_t){buffer.data - GUARD, buffer.bytes + 2 * GUARD, GUARD, buffer.bytes,
                       payload(sender, 0)};
}

static cudaGraphExec_t capture_exchange(exchange_t exchange, buffer_t in, buffer_t out,
                                        rounds_t *rounds)
{
    ferry_op_t ops[] = {op_for(FERRY_OP_RECV, in, job.previous, TAG),
                        op_for(FERRY_OP_SEND, out, job.next, TAG)};
    begin_capture();
    launch_paint_round(job.stream.handle, message_in(out, job.rank), rounds);
    CUDA(cudaGetLastError());
    if (exchange == SHORT_POSTS) {
        OK(ferry_irecv(job.comm, in.data, in.bytes, job.previous, TAG, job.stream, NULL));
        OK(ferry_isend(job.comm, out.data, out.bytes, job.next, TAG, job.stream, NULL));
        OK(ferry_enqueue_flush(job.comm, job.stream));
    } else {
        OK(ferry_enqueue_batch(job.comm, ops, 2, job.stream));
    }
    launch_end_round(job.stream.handle, message_in(in, job.previous), rounds);
    CUDA(cudaGetLastError());
    return end_capture();
}

/* The graph's own kernels give each replay other data, and check it. */
TEST(one_exchange_is_launched_again_and_again, .ranks = {2}, .variants = exchanges,
     .flags = TEST_CUDA | TEST_ASYNC | TEST_SCALES, .seconds = 30)
{
    exchange_t exchange = (exchange_t)job.variant;
    int launches = job.full ? 100000 : 2000;
    buffer_t in = buffer_array(MEMORY_DEVICE, exchange == LONG_BATCH ? 20001 : 1009, 2);
    rounds_t *rounds = (rounds_t *)buffer_new(MEMORY_PINNED, sizeof *rounds).data;
    *rounds = (rounds_t){.first_bad = NO_MISMATCH};
    if (exchange != COLD_BATCH) {
        warm_up(0, 1);
        warm_up(1, 0);
    }
    poison(in, job.stream);
    settle();
    uint64_t before = messages_received();
    cudaGraphExec_t graph = capture_exchange(exchange, in, buffer_at(in, 1), rounds);
    for (int launch = 0; launch < launches; launch++) {
        CUDA(cudaGraphLaunch(graph, job.stream.handle));
        if (launch % 997 == 500 + 100 * job.rank)
            test_sleep_ms(5); /* so that the stream runs dry, and the other rank gets ahead */
    }
    settle();
    OK(ferry_comm_status(job.comm));
    EQUAL(rounds->ended, launches);
    EQUAL(rounds->first_bad, NO_MISMATCH);
    check_messages_received(before, launches);
    CUDA(cudaGraphExecDestroy(graph));
}
