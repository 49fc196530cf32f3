/* Messages that do not fit their receives, and very long ones. */
#include "pass.h"
#include "process.h"

#define TAG 9

static const char *const memory_pairs[] = {"device_to_device", "host_to_host", "device_to_host",
                                           "host_to_device", NULL};

static memory_t memory_of(int rank)
{
    return job.variant % (rank == 0 ? 2 : 3) == 0 ? MEMORY_DEVICE : MEMORY_HOST;
}

static form_t usable(form_t form)
{
    return form_that_must_finish(form, memory_of(0), memory_of(1));
}

/* The receiver gets the transfer back when it has ended. The sender must always succeed. */
static transfer_t send_into(size_t bytes, size_t capacity, form_t recv_form, int turn)
{
    buffer_t buffer = pass_buffer(memory_of(job.rank), job.rank == 0 ? bytes : capacity);
    test_note("%zu bytes into %zu (%s), turn %d", bytes, capacity, form_names[recv_form], turn);
    if (job.rank == 0) {
        form_t form = usable(turn % 3 == 0 ? FORM_ENQUEUE : FORM_BLOCKING);
        transfer_t send = sending(form, buffer_view(buffer, 0, bytes), 1, TAG);
        fill(send.buffer, payload(0, turn), job.stream);
        test_barrier();
        OK(transfer_run(&send));
        return send;
    }
    transfer_t receive = receiving(recv_form, buffer_view(buffer, 1, capacity), 0, TAG);
    poison(receive.buffer, job.stream);
    if (turn % 2)
        transfer_post(&receive);
    test_barrier();
    if (turn % 2 == 0) {
        await_message(0, TAG);
        transfer_post(&receive);
    }
    transfer_wait(&receive);
    transfer_end(&receive);
    return receive;
}

static void check_size_error(const transfer_t *receive, size_t bytes)
{
    STATUS(receive->status, FERRY_ERR_SIZE);
    CONTAINS(receive->error, "%zu", bytes);
    CONTAINS(receive->error, "%zu", receive->buffer.bytes);
    CONTAINS(receive->error, "rank 0");
    CONTAINS(receive->error, "tag %d", TAG);
    if (receive->described) {
        STATUS(receive->got.status, FERRY_ERR_SIZE);
        EQUAL(receive->got.bytes, bytes);
    }
    expect_guards(receive->buffer, job.stream);
}

static void check_next_message(int turn)
{
    transfer_t transfer = send_into(9000, 9000, FORM_WAIT, turn + 1000);
    OK(transfer.status);
    if (job.rank == 1)
        expect(transfer.buffer, 9000, payload(0, turn + 1000), job.stream);
    settle();
}

static const size_t sizes[] = {4 * MIB + 2, 70000, 8000, 2};

TEST(a_short_message_reports_its_length, .ranks = {2}, .variants = memory_pairs)
{
    static const form_t forms[] = {FORM_WAIT, FORM_BLOCKING, FORM_STREAM_WAIT};
    for (int turn = 0; turn < 6 * COUNT(sizes); turn++) {
        size_t bytes = sizes[turn / 6];
        size_t capacity = turn % 6 < 3 ? 2 * bytes : bytes + 1;
        if (turn % 6 == 0 && bytes < MIB)
            capacity = 5 * MIB; /* Most of the receive's segments stay empty. */
        transfer_t transfer = send_into(bytes, capacity, usable(forms[turn % 3]), turn);
        OK(transfer.status);
        if (job.rank == 1) {
            EQUAL(transfer.got.bytes, bytes);
            expect(transfer.buffer, bytes, payload(0, turn), job.stream);
        }
        settle();
    }
}

TEST(a_long_message_fails_only_its_receive, .ranks = {2}, .variants = memory_pairs)
{
    static const form_t forms[] = {FORM_WAIT, FORM_BLOCKING, FORM_FLUSH, FORM_DETACH, FORM_POLL};
    for (int turn = 0; turn < 4 * COUNT(sizes); turn++) {
        size_t bytes = sizes[turn / 4];
        size_t capacities[] = {bytes - 1, bytes - 1, 0, bytes / 2};
        transfer_t transfer =
            send_into(bytes, capacities[turn % 4], forms[turn % COUNT(forms)], turn);
        if (job.rank == 1)
            check_size_error(&transfer, bytes);
        check_next_message(turn);
        OK(ferry_comm_status(job.comm));
    }
}

TEST(a_short_message_fails_a_receive_without_a_handle, .ranks = {2}, .variants = memory_pairs)
{
    for (int turn = 0; turn < COUNT(sizes); turn++) {
        transfer_t transfer = send_into(sizes[turn], sizes[turn] + 1, FORM_FLUSH, turn);
        if (job.rank == 1)
            check_size_error(&transfer, sizes[turn]);
        OK(ferry_flush(job.comm));
        check_next_message(turn);
    }
}

static const char *const misfits[] = {"device_long", "host_long", "device_short", "host_short",
                                      NULL};

/* Later work on the stream would run on bad data, so nothing that it produces may be sent. */
TEST(a_misfit_in_a_stream_wait_fails_the_communicator, .ranks = {2}, .variants = misfits)
{
    buffer_t buffer = buffer_new(job.variant % 2 ? MEMORY_HOST : MEMORY_DEVICE, 70000);
    size_t bytes = job.variant < 2 ? 70000 : 60000;
    if (job.rank == 0) {
        fill(buffer, payload(0, 0), job.stream);
        test_await(0, test_host_waits() ? 0 : 1);
        OK(ferry_send(job.comm, buffer.data, bytes, 1, TAG, job.stream));
        STATUS(ferry_recv(job.comm, buffer.data, 65000, 1, TAG, job.stream, NULL), FERRY_ERR_PEER);
        ERROR_SAYS("rank 1");
        return;
    }
    buffer = buffer_view(buffer, 0, 65000);
    poison(buffer, job.stream);
    ferry_status_t received =
        ferry_enqueue_recv(job.comm, buffer.data, buffer.bytes, 0, TAG, job.stream);
    ferry_status_t sent =
        ferry_enqueue_send(job.comm, buffer.data, buffer.bytes, 0, TAG, job.stream);
    test_signal(0);
    CHECK(received == FERRY_OK || (test_host_waits() && received == FERRY_ERR_SIZE));
    STATUS(sent, test_host_waits() ? FERRY_ERR_SIZE : FERRY_OK);
    expect_guards(buffer, job.stream);
    settle();
    STATUS(ferry_comm_status(job.comm), FERRY_ERR_SIZE);
    STATUS(ferry_send(job.comm, NULL, 0, 0, TAG, NO_STREAM), FERRY_ERR_SIZE);
    ERROR_SAYS("%zu", bytes);
    ERROR_SAYS("65000");
    test_comm_destroy();
}

/* Two buffers, staging for each that is staged, and some to spare. */
static size_t memory_for_gigabytes(void)
{
    bool staged = expected_route(memory_of(0), memory_of(1)) == FERRY_ROUTE_STAGED;
    size_t stagings = staged ? on_device(memory_of(0)) + on_device(memory_of(1)) : 0;
    return (10 + 6 * stagings) * GIB;
}

TEST(gigabytes_arrive_whole, .ranks = {2}, .variants = memory_pairs, .flags = TEST_FULL_ONLY,
     .env = "FERRY_POOL_IDLE=200ms")
{
    static const size_t huge[] = {2 * GIB - 1, 2 * GIB, 4 * GIB + 1};
    if (!test_on_all_ranks(host_available_bytes() >= memory_for_gigabytes())) {
        test_skip("this host has too little free memory");
        return;
    }
    buffer_t buffer = pass_buffer(memory_of(job.rank), 4 * GIB + 1);
    poison(buffer, job.stream);
    settle();
    size_t resident = process_resident_bytes();
    for (int i = 0; i < COUNT(huge); i++)
        pass((pass_t){.to = 1,
                      .bytes = huge[i],
                      .from_memory = memory_of(0),
                      .to_memory = memory_of(1),
                      .recv_form = i == 1 ? FORM_WAIT : FORM_STREAM_WAIT,
                      .to_shift = 1,
                      .receive_first = i == 2});

    /* On the CPU device, the peer's mapped buffer counts as resident here. */
    if (!job.cuda && expected_route(memory_of(0), memory_of(1)) == FERRY_ROUTE_IPC)
        return;
    test_note("giving the staging back");
    int64_t end = test_now_ms() + 20000;
    while (process_resident_bytes() > resident + GIB && test_now_ms() < end)
        test_sleep_ms(100);
    AT_MOST(process_resident_bytes(), resident + GIB);
}

/* Pages that nobody has touched have no memory behind them yet. */
TEST(a_static_buffer_that_is_barely_touched_arrives, .ranks = {2}, .flags = TEST_CPU)
{
    static unsigned char sparse[24 * MIB];
    const size_t step = 5 * MIB + 1;
    for (size_t at = 0; at < sizeof sparse; at += step)
        sparse[at + (size_t)job.rank] = (unsigned char)(1 + at / step);
    if (job.rank == 0) {
        OK(ferry_send(job.comm, sparse, sizeof sparse, 1, TAG, NO_STREAM));
        return;
    }
    OK(ferry_recv(job.comm, sparse, sizeof sparse, 0, TAG, NO_STREAM, NULL));
    size_t nonzero = 0;
    for (size_t at = 0; at < sizeof sparse; at++)
        nonzero += sparse[at] != 0;
    EQUAL(nonzero, sizeof sparse / step + 1);
    for (size_t at = 0; at < sizeof sparse; at += step)
        EQUAL(sparse[at], 1 + at / step);
}
