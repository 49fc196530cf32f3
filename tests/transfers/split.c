/* Sub-communicators. */
#include "pass.h"
#include "process.h"

static ferry_comm_t *split(ferry_comm_t *comm, int color, int key)
{
    ferry_comm_t *part = comm;
    OK(ferry_comm_split(comm, color, key, &part));
    return part;
}

/* `previous` is the rank in the job of the one before this in `part`. */
static void check_ring(ferry_comm_t *part, int previous)
{
    int rank = ferry_rank(part), size = ferry_size(part);
    buffer_t out = buffer_array(MEMORY_DEVICE, 50000, 2), in = buffer_at(out, 1);
    ferry_message_t got = {0};
    fill(out, payload(job.rank, 0), job.stream);
    poison(in, job.stream);
    OK(ferry_isend(part, out.data, out.bytes, (rank + 1) % size, 0, job.stream, NULL));
    OK(ferry_recv(part, in.data, in.bytes, FERRY_ANY_PEER, 0, job.stream, &got));
    EQUAL(got.peer, (rank + size - 1) % size);
    expect(in, in.bytes, payload(previous, 0), job.stream);
    OK(ferry_flush(part));
    settle();
}

TEST(colors_group_and_keys_order, .ranks = {4})
{
    ferry_comm_t *part = split(job.comm, job.rank % 2 ? INT32_MAX : 0, -job.rank);
    EQUAL(ferry_size(part), 2);
    EQUAL(ferry_rank(part), 1 - job.rank / 2);
    EQUAL(ferry_local_size(part), 2);
    EQUAL(ferry_local_rank(part), ferry_rank(part));
    STATUS(ferry_send(part, NULL, 0, 2, 0, NO_STREAM), FERRY_ERR_INVALID);
    check_ring(part, job.rank ^ 2);
    OK(ferry_comm_destroy(part));
}

TEST(no_color_stays_out_and_equal_keys_keep_the_order, .ranks = {4}, .flags = TEST_CPU)
{
    static const int ranks[] = {1, -1, 2, 0}, previous[] = {3, -1, 0, 2};
    ferry_comm_t *part =
        split(job.comm, job.rank == 1 ? FERRY_NO_COLOR : 5, job.rank == 3 ? INT32_MIN : INT32_MAX);
    EQUAL(ferry_rank(part), ranks[job.rank]);
    if (part)
        check_ring(part, previous[job.rank]);
    OK(ferry_comm_destroy(part));
}

TEST(a_part_splits_again_and_outlives_its_parents, .ranks = {4})
{
    ferry_comm_t *half = split(job.comm, job.rank / 2, 0);

    /* One half splits more often than the other before they meet again. */
    for (int i = 0; i < 3 && job.rank < 2; i++)
        OK(ferry_comm_destroy(split(half, job.rank, 0)));
    ferry_comm_t *reversed = split(half, 0, -job.rank);
    ferry_comm_t *across = split(job.comm, job.rank % 2, 0);
    OK(test_comm_destroy());
    OK(ferry_comm_destroy(half));
    check_ring(reversed, job.rank ^ 1);
    check_ring(across, job.rank ^ 2);
    OK(ferry_comm_destroy(job.rank % 2 ? across : reversed));
    OK(ferry_comm_destroy(job.rank % 2 ? reversed : across));
}

TEST(parts_match_apart, .ranks = {2}, .flags = TEST_CPU)
{
    ferry_comm_t *comms[] = {job.comm, split(job.comm, 0, 0), split(job.comm, 0, 0)};
    for (int i = 0; i < COUNT(comms); i++)
        send_number(comms[i], i, job.next, 5);
    for (int i = COUNT(comms) - 1; i >= 0; i--)
        EQUAL(recv_number(comms[i], FERRY_ANY_PEER, FERRY_ANY_TAG), i);
    OK(ferry_comm_destroy(comms[1 + job.rank]));
    OK(ferry_comm_destroy(comms[2 - job.rank]));
}

TEST(wildcards_never_see_a_split, .ranks = {3}, .flags = TEST_CPU)
{
    int64_t number = 0;
    ferry_request_t request = {0};
    OK(ferry_irecv(job.comm, &number, 8, FERRY_ANY_PEER, FERRY_ANY_TAG, NO_STREAM, &request));
    OK(ferry_comm_destroy(split(job.comm, 0, 0)));
    STATUS(ferry_wait(job.comm, request, 5, NULL), FERRY_PENDING);
    OK(ferry_cancel(job.comm, request));
    STATUS(ferry_wait(job.comm, request, job.patience_ms, NULL), FERRY_ERR_CANCELED);

    /* Rank 0 is late, so what the others sent for the split lies unmatched. */
    if (job.rank == 0)
        STATUS(ferry_probe(job.comm, FERRY_ANY_PEER, FERRY_ANY_TAG, 30, NULL), FERRY_PENDING);
    OK(ferry_comm_destroy(split(job.comm, 0, 0)));
}

/* One rank leaves the split first, so its message can arrive before the part exists. */
TEST(a_part_is_usable_at_once_and_leaves_nothing_behind, .ranks = {3},
     .flags = TEST_CPU | TEST_SCALES)
{
    int threads = 0, descriptors = 0;
    for (int round = 0; round < (job.full ? 5000 : 100); round++) {
        ferry_comm_t *part = split(job.comm, 0, 0);
        test_note("round %d", round);
        send_number(part, round, job.next, 0);
        EQUAL(recv_number(part, job.previous, 0), round);
        if (round == 10) {
            threads = process_threads();
            descriptors = process_descriptors();
        }
        OK(ferry_comm_destroy(part));
    }
    AT_MOST(process_threads(), threads);
    AT_MOST(process_descriptors(), descriptors);
}

TEST(parts_need_no_threads_or_descriptors, .ranks = {2}, .flags = TEST_CPU)
{
    ferry_comm_t *parts[40];
    send_number(job.comm, 0, job.next, 0);
    recv_number(job.comm, job.next, 0);
    OK(ferry_comm_destroy(split(job.comm, 0, 0)));
    test_sleep_ms(20);
    int threads = process_threads(), descriptors = process_descriptors();
    for (int i = 0; i < COUNT(parts); i++) {
        parts[i] = split(job.comm, 0, 0);
        send_number(parts[i], i, job.next, 0);
        EQUAL(recv_number(parts[i], job.next, 0), i);
    }
    AT_MOST(process_threads(), threads);
    AT_MOST(process_descriptors(), descriptors);
    for (int i = 0; i < COUNT(parts); i++)
        OK(ferry_comm_destroy(parts[i]));
}

TEST(an_aborted_part_leaves_its_parent_working, .ranks = {2})
{
    int64_t number = 0;
    ferry_comm_t *part = split(job.comm, 0, 0);
    test_barrier();
    if (job.rank == 0)
        OK(ferry_comm_abort(part));
    STATUS(ferry_recv(part, &number, 8, job.next, 0, NO_STREAM, NULL),
           job.rank == 0 ? FERRY_ERR_ABORTED : FERRY_ERR_PEER);
    OK(ferry_comm_status(job.comm));
    OK(ferry_peer_status(job.comm, job.next));
    pass_some(0, 1);
    ferry_comm_destroy(part);
}
