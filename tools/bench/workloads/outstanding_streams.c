/* Calls beside transfers on CPU streams. "posts" have handles, and "enqueued" have stream waits. */
#include "outstanding.h"

/* ---- Piles, behind streams that are held ---- */

static void enqueue_receives(trial_t *trial)
{
    for (size_t i = 0; trial->leader && i < trial->count; i++)
        must(ferry_enqueue_recv(trial->comm, &trial->words[i], sizeof *trial->words, trial->peer,
                                (int64_t)i, trial_stream(trial, i)));
}

static void enqueue_sends(trial_t *trial)
{
    for (size_t i = 0; trial->leader && i < trial->count; i++)
        must(ferry_enqueue_send(trial->comm, &trial->words[i], sizeof *trial->words, trial->peer,
                                (int64_t)i, trial_stream(trial, i)));
}

static void pile_receives(trial_t *trial)
{
    trial_hold(trial);
    enqueue_receives(trial);
}

static void pile_sends(trial_t *trial)
{
    trial_hold(trial);
    enqueue_sends(trial);
    trial_barrier(trial);
}

static void pile_matched(trial_t *trial)
{
    pile_receives(trial);
    trial_send_backwards(trial);
    trial_barrier(trial);
}

static void post_receives(trial_t *trial)
{
    for (size_t i = 0; trial->leader && i < trial->count; i++)
        must(ferry_irecv(trial->comm, &trial->words[i], sizeof *trial->words, trial->peer,
                         (int64_t)i, trial_stream(trial, i), &trial->requests[i]));
}

static void post_sends(trial_t *trial)
{
    for (size_t i = 0; trial->leader && i < trial->count; i++)
        must(ferry_isend(trial->comm, &trial->words[i], sizeof *trial->words, trial->peer,
                         (int64_t)i, trial_stream(trial, i), &trial->requests[i]));
}

static void pile_posts(trial_t *trial)
{
    trial_hold(trial);
    post_receives(trial);
}

static void pile_detached(trial_t *trial)
{
    pile_posts(trial);
    for (size_t i = 0; trial->leader && i < trial->count; i++)
        must(ferry_detach(trial->comm, trial->requests[i]));
}

/* ---- Calls beside them ---- */

static void wait_for_one(trial_t *trial, size_t i)
{
    must(ferry_enqueue_wait(trial->comm, &trial->requests[i], 1, trial_stream(trial, i)));
}

static void cancel(trial_t *trial, size_t i)
{
    must(ferry_cancel(trial->comm, trial->requests[i]));
}

static void flush_another_stream(trial_t *trial, size_t i)
{
    (void)i;
    must(ferry_enqueue_flush(trial->comm, trial->spare_stream));
}

static void flush_each_stream(trial_t *trial)
{
    for (size_t i = 0; trial->leader && i < trial->stream_count; i++)
        must(ferry_enqueue_flush(trial->comm, trial->streams[i]));
}

static void swap_on_another_stream(trial_t *trial)
{
    int mine = ferry_rank(trial->comm), theirs = -1;
    ferry_op_t ops[2] = {{.struct_size = sizeof *ops,
                          .kind = FERRY_OP_RECV,
                          .buffer = &theirs,
                          .bytes = sizeof theirs,
                          .tag = (int64_t)trial->count,
                          .peer = trial->peer}};
    ops[1] = ops[0];
    ops[1].kind = FERRY_OP_SEND;
    ops[1].buffer = &mine;
    must(ferry_enqueue_batch(trial->comm, ops, 2, trial->spare_stream));
    must(ferry_stream_synchronize(trial->spare_stream));
    trial->wrong |= theirs != trial->peer;
}

static void run_streams(trial_t *trial)
{
    trial_drain(trial);
    must(ferry_flush(trial->comm));
    trial->delivered = true;
}

/* ---- One wait of a stream that runs, until all have arrived ---- */

static void synchronize(trial_t *trial)
{
    must(ferry_stream_synchronize(trial->spare_stream));
    must(ferry_flush(trial->comm));
    trial->delivered = true;
}

static void post_ops(trial_t *trial, ferry_request_t *requests)
{
    trial_describe_ops(trial);
    for (size_t i = 0; i < trial->count; i++)
        must(ferry_post(trial->comm, &trial->ops[i], 1, trial->spare_stream,
                        requests ? &requests[i] : NULL));
}

static void post_with_handles(trial_t *trial)
{
    post_ops(trial, trial->requests);
}

/* The sends' stream waits first, while the receives have yet to be posted. */
static void post_sends_without_handles(trial_t *trial)
{
    if (!trial->leader)
        post_ops(trial, NULL);
}

static void wait_for_all(trial_t *trial)
{
    must(ferry_enqueue_wait(trial->comm, trial->requests, trial->count, trial->spare_stream));
    synchronize(trial);
}

static void flush_all(trial_t *trial)
{
    if (trial->leader)
        post_ops(trial, NULL);
    must(ferry_enqueue_flush(trial->comm, trial->spare_stream));
    synchronize(trial);
}

static void enqueue_all(trial_t *trial)
{
    for (size_t done = 0; done < trial->count; done += FERRY_POST_MAX) {
        size_t left = trial->count - done;
        must(ferry_enqueue_batch(trial->comm, trial->ops + done,
                                 left < FERRY_POST_MAX ? left : FERRY_POST_MAX,
                                 trial->spare_stream));
    }
    synchronize(trial);
}

const outstanding_case_t stream_cases[] = {
    {"posts/irecv", trial_hold, .all = post_receives, .on_device = true},
    {"posts/isend", trial_hold, .all = post_sends, .on_device = true},
    {"posts/enqueue_wait", pile_posts, .each = wait_for_one, .on_device = true},
    {"posts/cancel", pile_posts, .each = cancel, .on_device = true},
    {"posts/enqueue_flush-other", pile_detached, .each = flush_another_stream, .on_device = true},
    {"posts/enqueue_flush", pile_detached, .all = flush_each_stream, .on_device = true},
    {"posts/send-recv", pile_posts, .each = trial_send_to_self, .on_device = true},

    {"enqueued/enqueue_recv", trial_hold, .all = enqueue_receives, .on_device = true},
    {"enqueued/enqueue_send", trial_hold, .all = enqueue_sends, .on_device = true},
    {"enqueued/enqueue_flush-other", pile_receives, .each = flush_another_stream,
     .on_device = true},
    {"enqueued/enqueue_batch", pile_receives, .together = swap_on_another_stream,
     .on_device = true},
    {"enqueued/barrier", pile_sends, .together = trial_barrier, .on_device = true},
    {"enqueued/flush", pile_matched, .all = run_streams, .on_device = true},
    {"enqueued/abort", pile_receives, .all = trial_abort, .on_device = true},

    {"one-wait/enqueue_wait", post_with_handles, .all = wait_for_all, .on_device = true},
    {"one-wait/enqueue_flush", post_sends_without_handles, .all = flush_all, .on_device = true},
    {"one-wait/enqueue_batch", trial_describe_ops, .all = enqueue_all, .on_device = true},
    {"one-wait/enqueue_batch-host", trial_describe_ops, .all = enqueue_all},
    {0},
};
