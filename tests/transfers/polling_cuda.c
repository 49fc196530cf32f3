/* A polling kernel beside the other work of its GPU. parking.c has the calls that stall a process,
 * and runs in both modes. */
#include "gpu.h"
#include "modes.h"

#define TAG 7

typedef enum {
    SHORT_RECEIVE,
    RECEIVE,
    LONG_RECEIVE,
    SEND,
    SHORT_EXCHANGE,
    EXCHANGE
} wait_t;

static const char *const waits[] = {
    "short_receive", "receive", "long_receive", "send", "short_exchange", "exchange", NULL};
static const size_t lengths[] = {16, MIB, 16 * MIB, MIB, 16, MIB};

typedef struct {
    buffer_t in, out;
    bool receives, sends;
} side_t;

/* Rank 1 is the one that waits. False if the case is skipped. */
static bool prepare(side_t *side)
{
    wait_t wait = (wait_t)job.variant;
    job.comm = comm_in_mode(FERRY_WAIT_POLL, 0);
    if (!polling_holds(job.comm, true))
        return false;
    side->in = buffer_array(MEMORY_DEVICE, lengths[wait], 2);
    side->out = buffer_at(side->in, 1);
    side->receives = wait >= SHORT_EXCHANGE || (wait == SEND) == (job.rank == 0);
    side->sends = wait >= SHORT_EXCHANGE || !side->receives;
    warm_up(0, 1);
    warm_up(1, 0);
    return true;
}

static void paint(const side_t *side, int round)
{
    poison(side->in, job.stream);
    fill(side->out, payload(job.rank, round), job.stream);
    settle();
}

static void enqueue(const side_t *side)
{
    buffer_t in = side->in, out = side->out;
    ferry_op_t ops[] = {op_for(FERRY_OP_RECV, in, job.next, TAG),
                        op_for(FERRY_OP_SEND, out, job.next, TAG)};
    if (side->receives && side->sends)
        OK(ferry_enqueue_batch(job.comm, ops, 2, job.stream));
    else if (side->receives)
        OK(ferry_enqueue_recv(job.comm, in.data, in.bytes, job.next, TAG, job.stream));
    else
        OK(ferry_enqueue_send(job.comm, out.data, out.bytes, job.next, TAG, job.stream));
}

/* It asks CUDA, since a mark behind the wait would itself hold a shared queue. */
static void check_other_stream_overtakes(void)
{
    await_mark(stream_mark(job.other_stream));
    EQUAL(cudaStreamQuery(job.stream.handle), cudaErrorNotReady);
    cudaGetLastError();
    OK(ferry_comm_status(job.comm));
}

static void finish(const side_t *side, int round)
{
    expect(side->in, side->receives ? side->in.bytes : 0, payload(job.next, round), job.stream);
    settle();
    OK(ferry_flush(job.comm));
}

static void flood(void)
{
    CUDA(launch_flood(job.other_stream.handle));
}

/* In the second round the GPU is full before the wait starts. In both it is full again, with the
 * blocks of both ranks, when the peer answers. */
TEST(a_kernel_that_fills_the_gpu_runs_beside_a_polling_one, .ranks = {2}, .variants = waits,
     .flags = TEST_CUDA | TEST_NO_COMM | TEST_ASYNC | TEST_OWN_QUEUES)
{
    side_t side;
    if (!prepare(&side))
        return;
    for (int round = 0; round < 2; round++) {
        test_note("round %d", round);
        paint(&side, round);
        if (job.rank == 1) {
            if (round == 1)
                flood();
            enqueue(&side);
            test_sleep_ms(10);
            flood();
            check_other_stream_overtakes();
        }
        test_barrier();
        flood();
        if (job.rank == 0)
            enqueue(&side);
        finish(&side, round);
    }
}

/* The second round finds the buffers mapped. */
TEST(with_one_queue_another_stream_runs_meanwhile, .ranks = {2}, .variants = waits,
     .env = "CUDA_DEVICE_MAX_CONNECTIONS=1",
     .flags = TEST_CUDA | TEST_NO_COMM | TEST_ASYNC | TEST_FRESH)
{
    side_t side;
    if (!prepare(&side))
        return;
    for (int round = 0; round < 2; round++) {
        test_note("round %d", round);
        paint(&side, round);
        if (job.rank == 1) {
            enqueue(&side);
            test_sleep_ms(10);
            check_other_stream_overtakes();
        }
        test_barrier();
        if (job.rank == 0)
            enqueue(&side);
        finish(&side, round);
    }
}
