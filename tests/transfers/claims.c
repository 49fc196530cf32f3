/* Messages of unknown size, claimed by one thread among several. */
#include "pass.h"

#include <pthread.h>
#include <stdatomic.h>

#define THREADS 4
#define MESSAGES 40
#define LONGEST ((size_t)300000)

static ferry_op_t receive_of(ferry_claim_t claim, buffer_t buffer)
{
    return (ferry_op_t){.struct_size = sizeof(ferry_op_t),
                        .kind = FERRY_OP_RECV,
                        .buffer = buffer.data,
                        .bytes = buffer.bytes,
                        .claim = claim};
}

static size_t length_of(int64_t tag)
{
    return (size_t)(tag * tag * tag) * 7 % LONGEST;
}

static buffer_t inboxes;
static atomic_int tickets, taken[MESSAGES];

static void *take_messages(void *unused)
{
    while (tickets++ < MESSAGES) {
        ferry_claim_t claim;
        ferry_message_t found;
        ferry_request_t request;
        OK(ferry_claim(job.comm, FERRY_ANY_PEER, FERRY_ANY_TAG, job.patience_ms, &claim, &found));
        EQUAL(found.bytes, length_of(found.tag));
        taken[found.tag]++;
        if (found.tag % 5 == 4) {
            OK(ferry_discard(job.comm, claim));
            continue;
        }
        ferry_op_t op =
            receive_of(claim, buffer_view(buffer_at(inboxes, (int)found.tag), 0, found.bytes));
        OK(ferry_post(job.comm, &op, 1, NO_STREAM, &request));
        EQUAL(wait_ok(request).tag, found.tag);
    }
    return unused;
}

static const char *const kinds[] = {"host", "device", NULL};

TEST(each_message_goes_to_one_thread, .ranks = {2}, .variants = kinds)
{
    inboxes = buffer_array(job.variant ? MEMORY_DEVICE : MEMORY_HOST, LONGEST, MESSAGES);
    buffer_t views[MESSAGES];
    ferry_request_t requests[MESSAGES];
    for (int tag = 0; tag < MESSAGES; tag++) {
        views[tag] = buffer_view(buffer_at(inboxes, tag), 0, length_of(tag));
        taken[tag] = 0;
        if (job.rank == 0)
            fill(views[tag], payload(0, tag), job.stream);
        else
            poison(views[tag], job.stream);
    }
    settle();
    if (job.rank == 0) {
        for (int tag = 0; tag < MESSAGES; tag++)
            OK(ferry_isend(job.comm, views[tag].data, views[tag].bytes, 1, tag,
                           tag % 2 ? NO_STREAM : job.stream, &requests[tag]));
        wait_all_ok(requests, MESSAGES);
        return;
    }
    pthread_t threads[THREADS];
    tickets = 0;
    for (int i = 0; i < THREADS; i++)
        EQUAL(pthread_create(&threads[i], NULL, take_messages, NULL), 0);
    for (int i = 0; i < THREADS; i++)
        EQUAL(pthread_join(threads[i], NULL), 0);
    for (int tag = 0; tag < MESSAGES; tag++) {
        EQUAL(taken[tag], 1);
        expect(views[tag], tag % 5 == 4 ? 0 : views[tag].bytes, payload(0, tag), job.stream);
    }
}

TEST(a_claim_hides_its_message_and_is_used_once, .ranks = {1})
{
    int64_t number = 0;
    buffer_t into = {.data = (void *)&number, .bytes = sizeof number};
    ferry_claim_t claim;
    STATUS(ferry_claim(job.comm, 0, 1, 0, &claim, NULL), FERRY_PENDING);
    STATUS(ferry_claim(job.comm, 0, 1, 0, NULL, NULL), FERRY_ERR_INVALID);
    send_number(job.comm, 10, 0, 1);
    send_number(job.comm, 11, 0, 1);
    OK(ferry_claim(job.comm, 0, 1, job.patience_ms, &claim, NULL));
    EQUAL(recv_number(job.comm, 0, 1), 11);
    STATUS(ferry_wait(job.comm, (ferry_request_t){claim.id}, 0, NULL), FERRY_ERR_INVALID);

    ferry_op_t twice[] = {receive_of(claim, into), receive_of(claim, into)};
    STATUS(ferry_post(job.comm, twice, 2, NO_STREAM, NULL), FERRY_ERR_INVALID);
    OK(ferry_post(job.comm, twice, 1, NO_STREAM, NULL));
    OK(ferry_flush(job.comm));
    EQUAL(number, 10);
    STATUS(ferry_post(job.comm, twice, 1, NO_STREAM, NULL), FERRY_ERR_INVALID);
    STATUS(ferry_discard(job.comm, claim), FERRY_ERR_INVALID);
    ERROR_SAYS("stale");
    OK(ferry_claim(job.comm, FERRY_NO_PEER, 1, 0, &claim, NULL));
    OK(ferry_discard(job.comm, claim));
}

TEST(a_claim_ends_with_either_side, .ranks = {3})
{
    buffer_t buffer = buffer_new(MEMORY_HOST, LONGEST);
    ferry_claim_t claims[3];
    ferry_request_t request;
    if (job.rank != 0) {
        request = post_send(buffer, 0, 0);
        test_await(0, 1);
        if (job.rank == 1)
            OK(ferry_comm_abort(job.comm));
        STATUS(ferry_wait(job.comm, request, job.patience_ms, NULL),
               job.rank == 1 ? FERRY_ERR_ABORTED : FERRY_ERR_PEER);
        return;
    }
    for (int peer = 1; peer < 3; peer++)
        OK(ferry_claim(job.comm, peer, 0, job.patience_ms, &claims[peer], NULL));
    test_signal(0);
    STATUS(ferry_probe(job.comm, 1, 0, job.patience_ms, NULL), FERRY_ERR_PEER);
    ferry_op_t op = receive_of(claims[1], buffer);
    OK(ferry_post(job.comm, &op, 1, NO_STREAM, &request));
    STATUS(ferry_wait(job.comm, request, job.patience_ms, NULL), FERRY_ERR_PEER);
    ERROR_SAYS("rank 1");
    OK(test_comm_destroy());
}
