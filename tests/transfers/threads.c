/* Any call from any thread. */
#include "pass.h"

#include <pthread.h>

#define THREADS 8

typedef struct {
    int index;
    buffer_t buffer;
    ferry_stream_t stream;
    pthread_t thread;
} worker_t;

/* Flushes are left out, since each would wait for the other threads' transfers. So are stream
 * waits if they share a queue, where two threads' waits can cross. */
static form_t form_of(int turn)
{
    static const form_t forms[] = {FORM_WAIT, FORM_BLOCKING, FORM_NO_STREAM, FORM_POLL,
                                   FORM_STREAM_WAIT};
    return forms[turn % (COUNT(forms) - (test_one_queue() || job.cuda))];
}

static void *ping_pong(void *argument)
{
    static const size_t sizes[] = {8, 9000, 200000};
    const worker_t *worker = argument;
    for (int turn = 0; turn < (job.cuda ? 12 : 40); turn++) {
        int sender = (turn + worker->index) % 2, sequence = turn * THREADS + worker->index;
        buffer_t buffer = buffer_view(worker->buffer, 0, sizes[turn % COUNT(sizes)]);
        transfer_t t = receiving(form_of(sequence + job.rank), buffer, job.next, worker->index);
        t.sending = job.rank == sender;
        t.stream = worker->stream;
        test_note("thread %d, turn %d, %s", worker->index, turn, form_names[t.form]);
        fill(buffer, payload(job.rank, sequence), t.stream);
        OK(transfer_run(&t));
        expect(buffer, buffer.bytes, payload(sender, sequence), t.stream);
    }
    test_signal(job.rank);
    return NULL;
}

TEST(eight_threads_share_a_communicator, .ranks = {2})
{
    worker_t workers[THREADS];
    for (int i = 0; i < THREADS; i++)
        workers[i] = (worker_t){.index = i,
                                .buffer = buffer_new(i & 2 ? MEMORY_HOST : MEMORY_DEVICE, 200000),
                                .stream = stream_new()};
    for (int i = 0; i < THREADS; i++)
        EQUAL(pthread_create(&workers[i].thread, NULL, ping_pong, &workers[i]), 0);
    while (test_signals(job.rank) < THREADS) {
        char dump[256];
        ferry_peer_info_t info = {.struct_size = sizeof info};
        ferry_comm_dump(job.comm, dump, sizeof dump);
        OK(ferry_peer_info(job.comm, job.next, &info));
        OK(ferry_comm_status(job.comm));
        test_sleep_ms(2);
    }
    for (int i = 0; i < THREADS; i++)
        EQUAL(pthread_join(workers[i].thread, NULL), 0);
}

static void *wait_for(void *request)
{
    wait_ok(*(ferry_request_t *)request);
    return NULL;
}

/* Each rank's receive can end only if its other thread gets to send. */
TEST(a_thread_waits_for_what_another_posted_and_blocks_nobody, .ranks = {2})
{
    pthread_t thread;
    buffer_t in = buffer_array(MEMORY_DEVICE, 70000, 2), out = buffer_at(in, 1);
    poison(in, job.stream);
    fill(out, payload(job.rank, 0), job.stream);
    ferry_request_t request = post_recv(in, job.next, 0);
    EQUAL(pthread_create(&thread, NULL, wait_for, &request), 0);
    test_sleep_ms(20);
    test_barrier();
    OK(ferry_send(job.comm, out.data, out.bytes, job.next, 0, job.stream));
    EQUAL(pthread_join(thread, NULL), 0);
    expect(in, in.bytes, payload(job.next, 0), job.stream);
}

static void *wait_for_cancel(void *request)
{
    STATUS(ferry_wait(job.comm, *(ferry_request_t *)request, job.patience_ms, NULL),
           FERRY_ERR_CANCELED);
    return NULL;
}

TEST(a_cancel_wakes_the_thread_that_waits, .ranks = {1}, .flags = TEST_CPU)
{
    pthread_t thread;
    ferry_request_t request = {0};
    OK(ferry_irecv(job.comm, NULL, 0, 0, 0, NO_STREAM, &request));
    EQUAL(pthread_create(&thread, NULL, wait_for_cancel, &request), 0);
    test_sleep_ms(30);
    int64_t start = test_now_ms();
    OK(ferry_cancel(job.comm, request));
    EQUAL(pthread_join(thread, NULL), 0);
    AT_MOST(test_now_ms() - start, job.patience_ms / 2);
}
