#include "collectives/entry.h"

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

/* The other ranks would wait for this one, so a failure is the whole communicator's. */
static ferry_status_t spread_failure(const fy_call_t *call, ferry_status_t status)
{
    fy_set_error("%s failed: %s", fy_collective_info(call->collective).name, ferry_last_error());
    fy_batch_fail(call->comm, status);
    return status;
}

/* ---- Sizes ---- */

/* Copies the sizes to `arrays`, and behind them the offsets, which the caller may have left out. */
static ferry_status_t lay_out(fy_chunks_t *buffer, const char *name, const size_t *sizes,
                              const size_t *offsets, size_t *arrays, int ranks)
{
    if (!sizes)
        return fy_fail(FERRY_ERR_INVALID, "%s_bytes is NULL", name);
    buffer->sizes = arrays;
    buffer->offsets = arrays + ranks;
    for (int rank = 0; rank < ranks; rank++) {
        arrays[rank] = sizes[rank];
        arrays[ranks + rank] = offsets ? offsets[rank] : buffer->bytes;
        size_t start = sizes[rank] ? buffer->offsets[rank] : 0;
        if (start > PTRDIFF_MAX || sizes[rank] > PTRDIFF_MAX - start)
            return fy_fail(FERRY_ERR_INVALID,
                           "block %d of %s, %zu bytes at offset %zu, overflows the address space",
                           rank, name, sizes[rank], start);
        buffer->bytes = FY_MAX(buffer->bytes, start + sizes[rank]);
    }
    return FERRY_OK;
}

static ferry_status_t compare_own_block(const fy_call_t *call, size_t sent, ferry_status_t error)
{
    size_t received = call->recv.sizes[call->rank];
    return sent == received
               ? FERRY_OK
               : fy_fail(error, "rank %d sends itself %zu bytes, but receives %zu bytes",
                         call->rank, sent, received);
}

static ferry_status_t size_gather(fy_call_t *call, const ferry_collective_t *given, size_t *arrays)
{
    if (given->count > PTRDIFF_MAX)
        return fy_fail(FERRY_ERR_INVALID, "%zu bytes overflow the address space", given->count);
    call->send.bytes = given->count;
    if (call->rooted && call->rank != call->root)
        return FERRY_OK;
    ferry_status_t status =
        lay_out(&call->recv, "recv", given->recv_bytes, given->recv_offsets, arrays, call->size);
    if (status == FERRY_OK)
        status = compare_own_block(call, given->count, FERRY_ERR_SIZE);
    /* As much a disagreement as if another rank had seen it, so the others must not wait. */
    return status == FERRY_ERR_SIZE ? spread_failure(call, status) : status;
}

static ferry_status_t size_exchange(fy_call_t *call, const ferry_collective_t *given,
                                    size_t *arrays)
{
    ferry_status_t status =
        lay_out(&call->send, "send", given->send_bytes, given->send_offsets, arrays, call->size);
    if (status == FERRY_OK)
        status = lay_out(&call->recv, "recv", given->recv_bytes, given->recv_offsets,
                         arrays + 2 * (size_t)call->size, call->size);
    return status == FERRY_OK
               ? compare_own_block(call, call->send.sizes[call->rank], FERRY_ERR_INVALID)
               : status;
}

static ferry_status_t size_reduction(fy_call_t *call, const ferry_collective_t *given)
{
    ferry_status_t status = fy_reduction_resolve(call, given->type, given->reduction);
    if (status != FERRY_OK)
        return status;
    size_t element = ferry_type_size(given->type);
    if (given->count > PTRDIFF_MAX / element)
        return fy_fail(FERRY_ERR_INVALID, "%zu elements of %zu bytes overflow the address space",
                       given->count, element);
    call->bytes = given->count * element;
    return FERRY_OK;
}

/* ---- Preparing and running ---- */

size_t fy_collective_arrays(const ferry_comm_t *comm, const ferry_collective_t *collective)
{
    switch (collective->kind) {
    case FERRY_COLLECTIVE_GATHER_V:
    case FERRY_COLLECTIVE_ALL_GATHER_V:
        return 2 * (size_t)comm->size;
    case FERRY_COLLECTIVE_ALL_TO_ALL_V:
        return 4 * (size_t)comm->size;
    default:
        return 0;
    }
}

ferry_status_t fy_collective_prepare(fy_call_t *call, ferry_comm_t *comm,
                                     const ferry_collective_t *collective, ferry_stream_t stream,
                                     size_t *arrays)
{
    static const fy_collective_t kinds[] = {
        [FERRY_COLLECTIVE_BARRIER] = FY_BARRIER,
        [FERRY_COLLECTIVE_BROADCAST] = FY_BROADCAST,
        [FERRY_COLLECTIVE_GATHER] = FY_GATHER,
        [FERRY_COLLECTIVE_SCATTER] = FY_SCATTER,
        [FERRY_COLLECTIVE_ALL_GATHER] = FY_ALL_GATHER,
        [FERRY_COLLECTIVE_GATHER_V] = FY_GATHER_V,
        [FERRY_COLLECTIVE_ALL_GATHER_V] = FY_ALL_GATHER_V,
        [FERRY_COLLECTIVE_ALL_TO_ALL] = FY_ALL_TO_ALL,
        [FERRY_COLLECTIVE_ALL_TO_ALL_V] = FY_ALL_TO_ALL_V,
        [FERRY_COLLECTIVE_REDUCE] = FY_REDUCE,
        [FERRY_COLLECTIVE_ALL_REDUCE] = FY_ALL_REDUCE,
        [FERRY_COLLECTIVE_REDUCE_SCATTER] = FY_REDUCE_SCATTER,
    };
    if (!collective->kind || (size_t)collective->kind >= FY_COUNT(kinds))
        return fy_fail(FERRY_ERR_INVALID, "kind %d is no ferry_collective_kind_t",
                       (int)collective->kind);
    fy_collective_t kind = kinds[collective->kind];
    fy_collective_info_t info = fy_collective_info(kind);
    *call = (fy_call_t){
        .collective = kind,
        .comm = comm,
        .stream = stream,
        .send.data = (char *)collective->send,
        .recv.data = collective->recv,
        .bytes = info.sized ? collective->count : 0,
        .type = FERRY_INT8,
        .root = info.rooted ? collective->root : 0,
        .rank = comm->rank,
        .size = comm->size,
        .rooted = info.rooted,
    };
    ferry_status_t status = FERRY_OK;
    if (info.reduces)
        status = size_reduction(call, collective);
    else if (kind == FY_ALL_TO_ALL_V)
        status = size_exchange(call, collective, arrays);
    else if (kind == FY_GATHER_V || kind == FY_ALL_GATHER_V)
        status = size_gather(call, collective, arrays);
    return status == FERRY_OK ? check(call) : status;
}

void fy_collective_perform(fy_call_t *call)
{
    call->status = ferry_comm_status(call->comm);
    if (call->status != FERRY_OK)
        return;
    fy_trace_push(fy_collective_info(call->collective).name);
    fy_step_room_t room;
    fy_steps_open(call, &room);
    fy_local_open(call);
    fy_local_premultiply(call);
    fy_signature_check(call);
    fy_algorithm_run(call);
    fy_local_seal(call);
    if (call->status != FERRY_OK)
        spread_failure(call, call->status);
    fy_local_close(call);
    fy_steps_close(call);
    fy_trace_pop();
}
