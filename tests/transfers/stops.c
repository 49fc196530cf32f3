/* Ranks that are stopped and continued, as by a scheduler or a debugger. */
#include "pass.h"

#include <signal.h>
#include <string.h>

#define TAG 9

enum {
    WAITING,
    CONTINUED
};

enum {
    DEADLINE_MS = 1200
};

static const char *const waits[] = {"recv", "enqueue_recv", "destroy", NULL};

/* Rank 0 waits for rank 1, and rank 2 is the scheduler. */
TEST(a_suspended_job_goes_on, .ranks = {3}, .variants = waits, .flags = TEST_CPU | TEST_NO_COMM)
{
    bool destroys = job.variant == 2;
    buffer_t buffer = buffer_new(MEMORY_DEVICE, MIB);
    ferry_config_t config = test_config();
    config.timeout_ms = DEADLINE_MS;
    OK(ferry_comm_create(&config, &job.comm));
    if (job.rank == 2) {
        test_await(WAITING, 1);
        test_sleep_ms(20);
        for (int rank = 0; rank < 2; rank++)
            test_kill(rank, SIGSTOP);
        test_sleep_ms(DEADLINE_MS + 100);
        for (int rank = 0; rank < 2; rank++)
            test_kill(rank, SIGCONT);
        test_sleep_ms(120); /* so that rank 0 has looked at its deadlines */
        test_signal(CONTINUED);
        return;
    }
    bool sends = (job.rank == 0) == destroys;
    transfer_t transfer =
        receiving(job.variant == 1 ? FORM_ENQUEUE : FORM_BLOCKING, buffer, 1 - job.rank, TAG);
    transfer.sending = sends;
    if (sends)
        fill(buffer, payload(0, 0), NO_STREAM);
    else
        poison(buffer, NO_STREAM);
    if (job.rank == 0)
        test_signal(WAITING);
    else
        test_await(CONTINUED, 1);
    if (job.rank == 0 && destroys) {
        OK(ferry_isend(job.comm, buffer.data, buffer.bytes, 1, TAG, NO_STREAM, NULL));
        OK(test_comm_destroy());
    } else {
        OK(transfer_run(&transfer));
    }
    if (!sends)
        expect(buffer, buffer.bytes, payload(0, 0), NO_STREAM);
}

static bool holds_only(buffer_t buffer, unsigned char byte)
{
    return buffer.data[0] == byte && !memcmp(buffer.data, buffer.data + 1, buffer.bytes - 1);
}

/* The sender's stream waits and the receiver's does not, so it is the sender that copies. */
TEST(a_sender_stopped_in_its_copy_writes_nothing_later, .ranks = {2},
     .flags = TEST_CPU | TEST_NO_COMM | TEST_UNSANITIZED)
{
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 48 * MIB);
    memset(buffer.data, job.rank ? 'S' : 0, buffer.bytes);
    job.comm = test_comm_create();
    if (job.rank == 1) {
        OK(ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, 0, TAG, job.stream));
        test_signal(WAITING);
        stream_sync(job.stream);
        test_comm_destroy();
        test_barrier();
        return;
    }
    test_await(WAITING, 1);
    await_message(1, TAG);
    test_sleep_ms(20);
    OK(ferry_irecv(job.comm, buffer.data, buffer.bytes, 1, TAG, NO_STREAM, NULL));
    while (*(volatile unsigned char *)&buffer.data[MIB] != 'S')
        test_sleep_us(50);
    test_kill(1, SIGSTOP);
    OK(ferry_comm_abort(job.comm));
    test_comm_destroy();
    memset(buffer.data, 'R', buffer.bytes);
    test_kill(1, SIGCONT);
    test_barrier();
    CHECK(holds_only(buffer, 'R'));
}
