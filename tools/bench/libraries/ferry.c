#include "job.h"
#include "library.h"

#include <ferry/collectives.h>
#include <stdio.h>

enum {
    TAG = 0
};

static void open_ferry(library_state_t *state)
{
    int version = ferry_version();
    state->takes_gpu_pointers = true;
    snprintf(state->text, sizeof state->text, "Ferry %d.%d.%d", version / 10000,
             version / 100 % 100, version % 100);
}

static void post(const group_t *group)
{
    static ferry_op_t ops[TRANSFER_LIMIT];
    for (size_t i = 0; i < group->count; i++) {
        const transfer_t *t = &group->transfers[i];
        ops[i] = (ferry_op_t){.struct_size = sizeof *ops,
                              .kind = t->send ? FERRY_OP_SEND : FERRY_OP_RECV,
                              .buffer = t->buffer,
                              .bytes = t->bytes,
                              .peer = t->peer,
                              .tag = TAG};
    }
    must(ferry_post(job.comm, ops, group->count, group->stream, NULL));
}

static void wait_posted(const group_t *group)
{
    must(group->stream.kind == FERRY_STREAM_NONE ? ferry_flush(job.comm)
                                                 : ferry_enqueue_flush(job.comm, group->stream));
}

static ferry_status_t transfer_on_host(const transfer_t *t, ferry_stream_t none,
                                       ferry_message_t *got)
{
    return t->send ? ferry_send(job.comm, t->buffer, t->bytes, t->peer, TAG, none)
                   : ferry_recv(job.comm, t->buffer, t->bytes, t->peer, TAG, none, got);
}

static ferry_status_t transfer_on_stream(const transfer_t *t, ferry_stream_t stream)
{
    return t->send ? ferry_enqueue_send(job.comm, t->buffer, t->bytes, t->peer, TAG, stream)
                   : ferry_enqueue_recv(job.comm, t->buffer, t->bytes, t->peer, TAG, stream);
}

static bool exchange(const group_t *group)
{
    if (group->count != 1)
        return false;
    must(group->stream.kind == FERRY_STREAM_NONE
             ? transfer_on_host(group->transfers, group->stream, NULL)
             : transfer_on_stream(group->transfers, group->stream));
    return true;
}

static void swap_columns(const columns_t *columns, ferry_stream_t stream)
{
    ferry_op_t ops[2];
    for (int send = 0; send < 2; send++)
        ops[send] = (ferry_op_t){.struct_size = sizeof *ops,
                                 .kind = send ? FERRY_OP_SEND : FERRY_OP_RECV,
                                 .buffer = send ? columns->send : columns->recv,
                                 .bytes = columns->item_bytes,
                                 .rows = columns->rows,
                                 .row_pitch = columns->pitch,
                                 .peer = columns->peer,
                                 .tag = TAG};
    must(ferry_post(job.comm, ops, 2, stream, NULL));
    wait_posted(&(group_t){.stream = stream});
}

static void all_reduce(const void *send, void *recv, size_t count, ferry_stream_t stream)
{
    must(ferry_all_reduce(job.comm, send, recv, count, FERRY_UINT32, FERRY_SUM, stream));
}

static void settle(void)
{
    must(ferry_flush(job.comm));
}

static const char *route(const transfer_t *transfer)
{
    ferry_message_t got = {.route = FERRY_ROUTE_AUTO};
    must(transfer_on_host(transfer, ferry_no_stream(), &got));
    return ferry_route_string(got.route);
}

const library_t ferry_library = {.name = "ferry",
                                 .summary = "Ferry",
                                 .knows_streams = true,
                                 .open = open_ferry,
                                 .post = post,
                                 .wait = wait_posted,
                                 .exchange = exchange,
                                 .swap_columns = swap_columns,
                                 .all_reduce = all_reduce,
                                 .settle = settle,
                                 .route = route};
