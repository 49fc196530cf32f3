/* The public collectives: their checks, and what happens before and after an algorithm. */
#include "collectives/call.h"

#include <stdlib.h>

/* How many blocks a buffer holds, and on which ranks. */
typedef enum {
    NONE = 0,
    ONE = 1,
    EACH = 2,
    AT_ROOT = 4
} shape_t;

static const struct {
    unsigned send, recv;
} shapes[FY_COLLECTIVES] = {
    [FY_BARRIER] = {NONE, NONE},         [FY_BROADCAST] = {NONE, ONE},
    [FY_GATHER] = {ONE, EACH | AT_ROOT}, [FY_SCATTER] = {EACH | AT_ROOT, ONE},
    [FY_ALL_GATHER] = {ONE, EACH},       [FY_ALL_TO_ALL] = {EACH, EACH},
    [FY_ALL_TO_ALL_V] = {NONE, NONE},    [FY_GATHER_V] = {NONE, NONE},
    [FY_ALL_GATHER_V] = {NONE, NONE},    [FY_REDUCE] = {ONE, ONE | AT_ROOT},
    [FY_ALL_REDUCE] = {ONE, ONE},        [FY_REDUCE_SCATTER] = {EACH, ONE},
};

/* ---- Checks ---- */

static ferry_status_t measure(const fy_call_t *call, unsigned shape, const char *name,
                              fy_chunks_t *buffer)
{
    static char nothing;
    size_t blocks = shape & EACH ? (size_t)call->size : shape & ONE;
    if (blocks && call->bytes > PTRDIFF_MAX / blocks)
        return fy_fail(FERRY_ERR_INVALID, "%zu blocks of %zu bytes overflow the address space",
                       blocks, call->bytes);
    buffer->step = call->bytes;
    if (blocks && (!(shape & AT_ROOT) || call->rank == call->root))
        buffer->bytes = blocks * call->bytes;
    if (!buffer->bytes)
        buffer->data = &nothing;
    if (!buffer->data)
        return fy_fail(FERRY_ERR_INVALID, "%s is NULL, with %zu bytes", name, buffer->bytes);
    if (buffer->bytes && (uintptr_t)buffer->data % ferry_type_size(call->type))
        return fy_fail(FERRY_ERR_INVALID, "%s is not aligned to its elements of %zu bytes", name,
                       ferry_type_size(call->type));
    return FERRY_OK;
}

static bool is_in_place(const fy_call_t *call)
{
    const fy_chunks_t *send = &call->send;
    const fy_chunks_t *recv = &call->recv;
    size_t mine = (size_t)call->rank * call->bytes;
    if (recv->sizes && !send->sizes)
        return send->data == recv->data + recv->offsets[call->rank];
    if (send->sizes || send->bytes == recv->bytes)
        return send->data == recv->data;
    return send->bytes < recv->bytes ? send->data == recv->data + mine
                                     : recv->data == send->data + mine;
}

static ferry_status_t check(fy_call_t *call)
{
    bool one_buffer = call->collective == FY_BROADCAST;
    if (call->root < 0 || call->root >= call->size)
        return fy_fail(FERRY_ERR_INVALID, "root %d is out of range: the ranks are 0 to %d",
                       call->root, call->size - 1);
    ferry_status_t status = measure(call, shapes[call->collective].send, "send", &call->send);
    if (status == FERRY_OK)
        status = measure(call, shapes[call->collective].recv, one_buffer ? "buffer" : "recv",
                         &call->recv);
    if (status == FERRY_OK)
        status = fy_local_locate(call);
    if (status == FERRY_OK && fy_chunks_overlap(&call->send, &call->recv) && !is_in_place(call))
        return fy_fail(FERRY_ERR_INVALID, "send and recv overlap, but are not in place");
    return status;
}

/* ---- Running ---- */

/* The other ranks would wait for this one, so a failure is the whole communicator's. */
static void spread_failure(fy_call_t *call)
{
    fy_set_error("%s failed: %s", fy_collective_info(call->collective).name, ferry_last_error());
    fy_batch_fail(call->comm, call->status);
}

static void perform(fy_call_t *call)
{
    fy_local_open(call);
    fy_local_premultiply(call);
    fy_signature_check(call);
    fy_algorithm_run(call);
    fy_local_seal(call);
    if (call->status != FERRY_OK)
        spread_failure(call);
    fy_local_close(call);
    free(call->plans);
    free(call->requests);
}

static ferry_status_t run(fy_call_t *call)
{
    ferry_comm_t *comm = call->comm;
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    comm->callers++;
    fy_trace_push(fy_collective_info(call->collective).name);
    call->rank = comm->rank;
    call->size = comm->size;
    call->rooted = fy_collective_info(call->collective).rooted;
    call->status = check(call);
    if (call->status == FERRY_OK)
        call->status = ferry_comm_status(comm);
    if (call->status == FERRY_OK)
        perform(call);
    fy_trace_pop();
    comm->callers--;
    return call->status;
}

static fy_call_t describe(fy_collective_t collective, ferry_comm_t *comm, const void *send,
                          void *recv, int root, ferry_stream_t stream)
{
    return (fy_call_t){
        .collective = collective,
        .comm = comm,
        .stream = stream,
        .send.data = (char *)send,
        .recv.data = recv,
        .type = FERRY_INT8,
        .root = root,
    };
}

static ferry_status_t move(fy_call_t call, size_t bytes)
{
    call.bytes = bytes;
    return run(&call);
}

static ferry_status_t reduce(fy_call_t call, size_t count, ferry_type_t type,
                             ferry_reduction_t reduction)
{
    ferry_status_t status = fy_reduction_resolve(&call, type, reduction);
    if (status != FERRY_OK)
        return status;
    size_t element = ferry_type_size(type);
    if (count > PTRDIFF_MAX / element)
        return fy_fail(FERRY_ERR_INVALID, "%zu elements of %zu bytes overflow the address space",
                       count, element);
    return move(call, count * element);
}

/* ---- The calls ---- */

ferry_status_t ferry_barrier(ferry_comm_t *comm, ferry_stream_t stream)
{
    return move(describe(FY_BARRIER, comm, NULL, NULL, 0, stream), 0);
}

ferry_status_t ferry_broadcast(ferry_comm_t *comm, void *buffer, size_t bytes, int root,
                               ferry_stream_t stream)
{
    return move(describe(FY_BROADCAST, comm, NULL, buffer, root, stream), bytes);
}

ferry_status_t ferry_gather(ferry_comm_t *comm, const void *send, void *recv, size_t bytes,
                            int root, ferry_stream_t stream)
{
    return move(describe(FY_GATHER, comm, send, recv, root, stream), bytes);
}

ferry_status_t ferry_scatter(ferry_comm_t *comm, const void *send, void *recv, size_t bytes,
                             int root, ferry_stream_t stream)
{
    return move(describe(FY_SCATTER, comm, send, recv, root, stream), bytes);
}

ferry_status_t ferry_all_gather(ferry_comm_t *comm, const void *send, void *recv, size_t bytes,
                                ferry_stream_t stream)
{
    return move(describe(FY_ALL_GATHER, comm, send, recv, 0, stream), bytes);
}

ferry_status_t ferry_all_to_all(ferry_comm_t *comm, const void *send, void *recv, size_t bytes,
                                ferry_stream_t stream)
{
    return move(describe(FY_ALL_TO_ALL, comm, send, recv, 0, stream), bytes);
}

/* `packed` has room for the offsets that the caller may have left out. */
static ferry_status_t lay_out(fy_chunks_t *buffer, const char *name, const size_t *sizes,
                              const size_t *offsets, size_t *packed, int ranks)
{
    if (!sizes)
        return fy_fail(FERRY_ERR_INVALID, "%s_bytes is NULL", name);
    buffer->sizes = sizes;
    buffer->offsets = offsets ? offsets : packed;
    for (int rank = 0; rank < ranks; rank++) {
        packed[rank] = buffer->bytes;
        size_t start = sizes[rank] ? buffer->offsets[rank] : 0;
        if (start > PTRDIFF_MAX || sizes[rank] > PTRDIFF_MAX - start)
            return fy_fail(FERRY_ERR_INVALID,
                           "block %d of %s, %zu bytes at offset %zu, overflows the address space",
                           rank, name, sizes[rank], start);
        buffer->bytes = FY_MAX(buffer->bytes, start + sizes[rank]);
    }
    return FERRY_OK;
}

/* Room for the offsets of `layouts` buffers. */
static size_t *new_offsets(fy_call_t *call, size_t layouts)
{
    size_t *offsets = malloc(layouts * (size_t)call->comm->size * sizeof *offsets);
    if (!offsets) {
        call->status = fy_fail_memory("the offsets");
        spread_failure(call);
    }
    return offsets;
}

static ferry_status_t gather_uneven(fy_call_t call, size_t send_bytes, const size_t *recv_bytes,
                                    const size_t *recv_offsets)
{
    const ferry_comm_t *comm = call.comm;
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    if (send_bytes > PTRDIFF_MAX)
        return fy_fail(FERRY_ERR_INVALID, "%zu bytes overflow the address space", send_bytes);
    call.send.bytes = send_bytes;
    if (fy_collective_info(call.collective).rooted && comm->rank != call.root)
        return run(&call);
    size_t *packed = new_offsets(&call, 1);
    if (!packed)
        return call.status;
    ferry_status_t status =
        lay_out(&call.recv, "recv", recv_bytes, recv_offsets, packed, comm->size);
    if (status == FERRY_OK && send_bytes != recv_bytes[comm->rank]) {
        /* As much a disagreement as if another rank had seen it, so the others must not wait. */
        status = call.status =
            fy_fail(FERRY_ERR_SIZE, "rank %d sends itself %zu bytes, but receives %zu bytes",
                    comm->rank, send_bytes, recv_bytes[comm->rank]);
        spread_failure(&call);
    }
    if (status == FERRY_OK)
        status = run(&call);
    free(packed);
    return status;
}

ferry_status_t ferry_gather_v(ferry_comm_t *comm, const void *send, size_t send_bytes, void *recv,
                              const size_t *recv_bytes, const size_t *recv_offsets, int root,
                              ferry_stream_t stream)
{
    return gather_uneven(describe(FY_GATHER_V, comm, send, recv, root, stream), send_bytes,
                         recv_bytes, recv_offsets);
}

ferry_status_t ferry_all_gather_v(ferry_comm_t *comm, const void *send, size_t send_bytes,
                                  void *recv, const size_t *recv_bytes, const size_t *recv_offsets,
                                  ferry_stream_t stream)
{
    return gather_uneven(describe(FY_ALL_GATHER_V, comm, send, recv, 0, stream), send_bytes,
                         recv_bytes, recv_offsets);
}

ferry_status_t ferry_all_to_all_v(ferry_comm_t *comm, const void *send, const size_t *send_bytes,
                                  const size_t *send_offsets, void *recv, const size_t *recv_bytes,
                                  const size_t *recv_offsets, ferry_stream_t stream)
{
    if (fy_check_comm(comm) != FERRY_OK)
        return FERRY_ERR_INVALID;
    fy_call_t call = describe(FY_ALL_TO_ALL_V, comm, send, recv, 0, stream);
    int size = comm->size;
    size_t *packed = new_offsets(&call, 2);
    if (!packed)
        return call.status;
    ferry_status_t status = lay_out(&call.send, "send", send_bytes, send_offsets, packed, size);
    if (status == FERRY_OK)
        status = lay_out(&call.recv, "recv", recv_bytes, recv_offsets, packed + size, size);
    if (status == FERRY_OK && send_bytes[comm->rank] != recv_bytes[comm->rank])
        status =
            fy_fail(FERRY_ERR_INVALID, "rank %d sends itself %zu bytes, but receives %zu bytes",
                    comm->rank, send_bytes[comm->rank], recv_bytes[comm->rank]);
    if (status == FERRY_OK)
        status = run(&call);
    free(packed);
    return status;
}

ferry_status_t ferry_reduce(ferry_comm_t *comm, const void *send, void *recv, size_t count,
                            ferry_type_t type, ferry_reduction_t reduction, int root,
                            ferry_stream_t stream)
{
    return reduce(describe(FY_REDUCE, comm, send, recv, root, stream), count, type, reduction);
}

ferry_status_t ferry_all_reduce(ferry_comm_t *comm, const void *send, void *recv, size_t count,
                                ferry_type_t type, ferry_reduction_t reduction,
                                ferry_stream_t stream)
{
    return reduce(describe(FY_ALL_REDUCE, comm, send, recv, 0, stream), count, type, reduction);
}

ferry_status_t ferry_reduce_scatter(ferry_comm_t *comm, const void *send, void *recv, size_t count,
                                    ferry_type_t type, ferry_reduction_t reduction,
                                    ferry_stream_t stream)
{
    return reduce(describe(FY_REDUCE_SCATTER, comm, send, recv, 0, stream), count, type, reduction);
}
