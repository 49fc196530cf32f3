/* A short send is handed to its stream at the post, and no host is asked when the stream gets
 * there. A failure in between must still stop it. */
#include "modes.h"

#define TAG 7

enum {
    SOURCE,
    RELAY,
    SINK
};

typedef enum {
    DELIVERS,
    SENDS_TOO_LITTLE,
    ABORTS,
    DEEDS
} deed_t;

typedef struct {
    ferry_comm_t *comm;
    deed_t deed;
    form_t send_form, recv_form;
    bool late_receive;
    buffer_t buffer; /* The relay receives all of it, and sends on its first word. */
    uint64_t seed;
} chain_t;

static void be_the_source(const chain_t *chain)
{
    buffer_t buffer = chain->buffer;
    fill(buffer, chain->seed, job.stream);
    test_barrier();
    if (chain->deed == ABORTS) {
        OK(ferry_comm_abort(chain->comm));
    } else {
        size_t bytes = buffer.bytes - (chain->deed == SENDS_TOO_LITTLE);
        ferry_request_t request = {0};
        OK(ferry_isend(chain->comm, buffer.data, bytes, RELAY, TAG, job.stream, &request));
        ferry_status_t status = ferry_wait(chain->comm, request, job.patience_ms, NULL);
        CHECK(status == FERRY_OK || (status == FERRY_ERR_PEER && chain->deed != DELIVERS));
    }
    test_barrier();
}

static void be_the_relay(const chain_t *chain)
{
    static const ferry_status_t outcomes[] = {FERRY_OK, FERRY_ERR_SIZE, FERRY_ERR_PEER};
    buffer_t buffer = chain->buffer;
    transfer_t send = sending(chain->send_form, buffer_view(buffer, 0, 8), SINK, TAG);
    send.comm = chain->comm;
    poison(buffer, job.stream);
    OK(ferry_enqueue_recv(chain->comm, buffer.data, buffer.bytes, SOURCE, TAG, job.stream));
    transfer_post(&send);
    if (waits_on_stream(send.form))
        transfer_wait(&send);
    OK(send.status);
    test_barrier();
    if (chain->deed != DELIVERS)
        stream_sync(job.stream);
    test_barrier();
    if (!waits_on_stream(send.form))
        transfer_wait(&send);
    STATUS(transfer_end(&send), outcomes[chain->deed]);
    STATUS(ferry_comm_status(chain->comm), outcomes[chain->deed]);
}

static void be_the_sink(const chain_t *chain)
{
    buffer_t buffer = buffer_view(chain->buffer, 0, 8);
    transfer_t receive = receiving(chain->recv_form, buffer, RELAY, TAG);
    bool waits_early = !chain->late_receive && waits_on_stream(receive.form);
    receive.comm = chain->comm;
    poison(buffer, job.stream);
    if (!chain->late_receive)
        transfer_post(&receive);
    if (waits_early)
        transfer_wait(&receive);
    test_barrier();
    test_barrier();
    if (chain->late_receive)
        transfer_post(&receive);
    if (!waits_early)
        transfer_wait(&receive);
    STATUS(transfer_end(&receive), chain->deed == DELIVERS ? FERRY_OK : FERRY_ERR_PEER);
    if (chain->deed == DELIVERS)
        expect(buffer, buffer.bytes, chain->seed, job.stream);
    else
        expect_guards(buffer, job.stream);
}

static const char *const lengths[] = {"short", "long", "longest", NULL};

/* Everything is posted at the first barrier. At the second, a relay that fails has run on. */
TEST(a_failed_rank_releases_nobody_with_bad_data, .ranks = {3}, .variants = lengths,
     .flags = TEST_ASYNC, .seconds = 30)
{
    static const size_t sizes[] = {100, 300001, 5 * MIB};
    static const form_t send_forms[] = {FORM_WAIT, FORM_ENQUEUE, FORM_STREAM_FLUSH};
    static void (*const roles[])(const chain_t *) = {be_the_source, be_the_relay, be_the_sink};
    chain_t chain = {.buffer = buffer_new(MEMORY_DEVICE, sizes[job.variant])};
    warm_up(SOURCE, RELAY);
    warm_up(RELAY, SINK);
    for (int turn = 0; turn < DEEDS * 4 * COUNT(send_forms); turn++) {
        chain.deed = (deed_t)(turn % DEEDS);
        chain.recv_form = turn / DEEDS % 2 ? FORM_ENQUEUE : FORM_WAIT;
        chain.late_receive = turn / DEEDS / 2 % 2;
        chain.send_form = send_forms[turn / DEEDS / 4];
        chain.seed = payload(SOURCE, turn);
        test_note("deed %d of the source, %s to %s, %s receive", (int)chain.deed,
                  form_names[chain.send_form], form_names[chain.recv_form],
                  chain.late_receive ? "late" : "early");
        OK(ferry_comm_split(job.comm, 0, 0, &chain.comm));
        roles[job.rank](&chain);
        settle();
        test_barrier();
        ferry_comm_destroy(chain.comm);
    }
}

/* Returns whether the abort came before the stream reached the send. A read of the freed buffer
 * faults. On a GPU it is virtual memory, since cudaFree would wait for the stream. */
static bool send_abort_and_free(ferry_comm_t *comm, form_t form)
{
    buffer_t buffer = buffer_new(job.cuda ? MEMORY_VMM : MEMORY_DEVICE, 100);
    transfer_t send = sending(form, buffer, 1, TAG);
    send.comm = comm;
    fill(buffer, payload(0, 0), job.stream);
    settle();
    stream_delay(job.stream, 200);
    flag_t at_the_send = stream_mark(job.stream);
    transfer_post(&send);
    if (waits_on_stream(form))
        transfer_wait(&send);
    OK(send.status);
    OK(ferry_comm_abort(comm));
    bool in_time = !reached(at_the_send);
    ferry_comm_destroy(comm);
    buffer_free(buffer);
    settle();
    return in_time;
}

static const char *const calls[] = {"isend", "enqueue_send", NULL};

TEST(an_aborted_send_never_reads_its_freed_buffer, .ranks = {2}, .variants = calls,
     .flags = TEST_ASYNC)
{
    ferry_comm_t *part = NULL;
    ferry_request_t request = {0};
    buffer_t in = buffer_new(MEMORY_DEVICE, 100);
    warm_up(0, 1);
    OK(ferry_comm_split(job.comm, 0, 0, &part));
    poison(in, job.stream);
    if (job.rank == 1)
        OK(ferry_irecv(part, in.data, in.bytes, 0, TAG, job.stream, &request));
    test_barrier();
    bool in_time = test_on_all_ranks(
        job.rank == 1 || send_abort_and_free(part, job.variant ? FORM_ENQUEUE : FORM_WAIT));
    if (job.rank == 1) {
        ferry_status_t status = ferry_wait(part, request, job.patience_ms, NULL);
        if (in_time || status != FERRY_OK)
            STATUS(status, FERRY_ERR_PEER);
        ferry_comm_destroy(part);
    }
    pass_some(0, 1);
    if (!in_time)
        test_skip("the stream reached the send before the abort");
}
