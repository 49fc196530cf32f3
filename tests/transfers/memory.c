/* Memory that comes and goes while the communicator stays. */
#include "pass.h"
#include "process.h"

static const char *const memories[] = {"host", "pinned", "device", NULL};

/* Equal, growing and shrinking in turn. */
static size_t size_of_round(int round)
{
    static const size_t sizes[] = {300000,  300000,  300000, MIB + 1, 3 * MIB,
                                   3 * MIB, MIB + 1, 300000, 9000,    9000};
    return sizes[round % COUNT(sizes)];
}

TEST(a_new_allocation_at_an_old_address_is_new_memory, .ranks = {2}, .variants = memories,
     .flags = TEST_SCALES | TEST_UNSANITIZED)
{
    void *previous = NULL;
    int repeats = 0;
    for (int round = 0; round < (job.full ? 1000 : 20); round++) {
        buffer_t whole = buffer_new((memory_t)job.variant, size_of_round(round));
        buffer_t buffer = buffer_view(whole, (size_t)round % 3 * 7, whole.bytes);
        transfer_t transfer =
            receiving(round % 4 < 2 ? FORM_WAIT : FORM_ENQUEUE, buffer, job.next, 0);
        transfer.sending = job.rank == round / 5 % 2;
        test_note("round %d, at %p", round, whole.allocation);
        repeats += whole.allocation == previous;
        previous = whole.allocation;
        fill(buffer, payload(job.rank, round), job.stream);
        OK(transfer_run(&transfer));
        expect(buffer, buffer.bytes, payload(round / 5 % 2, round), job.stream);
        settle();
        buffer_free(whole);
    }
    if (!test_on_all_ranks(repeats > 0))
        test_skip("the allocator never gave the same address twice in a row");
}

TEST(freed_buffers_do_not_stay_mapped_in_the_peer, .ranks = {2},
     .flags = TEST_CPU | TEST_UNSANITIZED | TEST_SCALES)
{
    const int rounds = job.full ? 3000 : 300;
    int descriptors = 0, mappings = 0;
    for (int round = 0; round < 2 * rounds; round++) {
        if (round == rounds) {
            descriptors = process_descriptors();
            mappings = process_mappings();
        }
        buffer_t buffer = buffer_new(MEMORY_DEVICE, 10000 + (size_t)round);
        fill(buffer, payload(job.rank, round), job.stream);
        wait_ok(job.rank == 0 ? post_send(buffer, 1, 0) : post_recv(buffer, 0, 0));
        expect(buffer, buffer.bytes, payload(0, round), job.stream);
        settle();
        buffer_free(buffer);
    }
    AT_MOST(process_descriptors(), descriptors + rounds / 4);
    AT_MOST(process_mappings(), mappings + rounds / 4);
}

TEST(memory_may_be_older_than_the_communicator, .ranks = {2}, .flags = TEST_NO_COMM)
{
    for (int kind = 0; kind < memory_kinds(); kind++)
        pass_buffer((memory_t)kind, 100000);
    for (int generation = 0; generation < 2; generation++) {
        OK(test_comm_destroy());
        job.comm = test_comm_create();
        for (int kind = 0; kind < memory_kinds(); kind++)
            pass((pass_t){.to = 1,
                          .bytes = 100000,
                          .from_memory = (memory_t)kind,
                          .to_memory = (memory_t)kind,
                          .recv_form = generation ? FORM_ENQUEUE : FORM_WAIT});
    }
}

TEST(one_buffer_goes_to_several_peers_at_once, .ranks = {4})
{
    ferry_request_t requests[TEST_MAX_RANKS] = {{0}};
    buffer_t buffer = buffer_new(MEMORY_DEVICE, 3 * MIB);
    fill(buffer, payload(job.rank, 0), job.stream);
    for (int peer = 1; peer < job.size && job.rank == 0; peer++)
        requests[peer] = post_send(buffer, peer, 0);
    if (job.rank > 0)
        requests[0] = post_recv(buffer, 0, 0);
    OK(ferry_enqueue_wait(job.comm, requests, (size_t)job.size, job.stream));
    expect(buffer, buffer.bytes, payload(0, 0), job.stream);
    poison(buffer, job.stream);
    wait_all_ok(requests, job.size);
}

TEST(a_ucx_limited_to_tcp_on_one_rank_still_carries_everything, .ranks = {2}, .flags = TEST_NO_COMM)
{
    if (job.rank == 1)
        test_setenv("UCX_TLS", "tcp");
    job.comm = test_comm_create();
    pass_some(0, 1);
    for (int from = 0; from < 2; from++)
        pass((pass_t){.from = from, .to = 1 - from, .bytes = MIB, .from_memory = MEMORY_DEVICE});
}
