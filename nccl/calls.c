/* NCCL's transfers, collectives and reductions: checks them, and puts them in Ferry's terms. */
#include "group.h"

static const struct {
    ferry_type_t type;
    unsigned bytes;
    bool is_integer;
} types[ncclNumTypes] = {
    [ncclInt8] = {FERRY_INT8, 1, true},
    [ncclUint8] = {FERRY_UINT8, 1, true},
    [ncclInt32] = {FERRY_INT32, 4, true},
    [ncclUint32] = {FERRY_UINT32, 4, true},
    [ncclInt64] = {FERRY_INT64, 8, true},
    [ncclUint64] = {FERRY_UINT64, 8, true},
    [ncclFloat16] = {FERRY_FLOAT16, 2, false},
    [ncclFloat32] = {FERRY_FLOAT32, 4, false},
    [ncclFloat64] = {FERRY_FLOAT64, 8, false},
    [ncclBfloat16] = {FERRY_BFLOAT16, 2, false},
    [ncclFloat8e4m3] = {FERRY_FLOAT8_E4M3, 1, false},
    [ncclFloat8e5m2] = {FERRY_FLOAT8_E5M2, 1, false},
};

/* What a call has said. */
typedef struct {
    const void *send;
    void *recv;
    size_t count;
    ncclDataType_t type;
    ncclComm_t comm;
    ncclStream_t stream;
    const ncclCollConfig_t *config;
    int rank; /* the peer or the root */
    ncclRedOp_t op;
} arguments_t;

static ncclResult_t check_type(ncclDataType_t type, const char *name)
{
    if ((unsigned)type < ncclNumTypes)
        return ncclSuccess;
    nl_refuse(ncclInvalidArgument, name, "type %d is no ncclDataType_t", (int)type);
    return ncclInvalidArgument;
}

/* Ferry's value serves as the handle of a created one. */
static bool is_created(ncclRedOp_t op)
{
    return (int)op > FERRY_WRAPPED_AVERAGE;
}

static ncclResult_t prepare(nl_call_t *call, const char *name, const arguments_t *given)
{
    ncclComm_t comm = given->comm;
    ncclResult_t result = nl_comm_check_ready(comm, name);
    if (result != ncclSuccess)
        return result;
    if (check_type(given->type, name) != ncclSuccess)
        return ncclInvalidArgument;
    if (given->count > PTRDIFF_MAX / 8)
        return nl_refuse(ncclInvalidArgument, name, "count %zu is too large", given->count);
    if (given->rank < 0 || given->rank >= comm->size)
        return nl_refuse(ncclInvalidArgument, name,
                         "rank %d is out of range: the ranks are 0 to %d", given->rank,
                         comm->size - 1);
    bool has_stream = given->stream || comm->device.kind == FERRY_DEVICE_CUDA;
    call->name = name;
    call->comm = comm;
    call->stream =
        (ferry_stream_t){has_stream ? (int)comm->device.kind : FERRY_STREAM_NONE, given->stream};
    return ncclSuccess;
}

/* ---- Transfers ---- */

static ncclResult_t transfer(const char *name, ferry_op_kind_t kind, const arguments_t *given)
{
    nl_call_t call;
    ncclResult_t result = prepare(&call, name, given);
    if (result == ncclSuccess && given->count && !given->recv)
        result = nl_refuse_null(name, "the buffer");
    if (result != ncclSuccess)
        return nl_group_note(result);
    call.is_transfer = true;
    call.op = (ferry_op_t){.struct_size = sizeof call.op,
                           .kind = kind,
                           .flags = kind == FERRY_OP_RECV ? FERRY_OP_EXACT : 0,
                           .buffer = given->recv,
                           .bytes = given->count * types[given->type].bytes,
                           .peer = given->rank};
    return nl_group_add_call(&call);
}

ncclResult_t ncclSend(const void *buffer, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, ncclStream_t stream)
{
    arguments_t given = {NULL, (void *)buffer, count, type, comm, stream, .rank = peer};
    return transfer(__func__, FERRY_OP_SEND, &given);
}
NCCL_TWIN(ncclSend);

ncclResult_t ncclRecv(void *buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      ncclStream_t stream)
{
    arguments_t given = {NULL, buffer, count, type, comm, stream, .rank = peer};
    return transfer(__func__, FERRY_OP_RECV, &given);
}
NCCL_TWIN(ncclRecv);

/* ---- Collectives ---- */

static ferry_reduction_t reduction_of(ncclRedOp_t op, ncclDataType_t type)
{
    static const ferry_reduction_t reductions[ncclNumOps] = {[ncclSum] = FERRY_SUM,
                                                             [ncclProd] = FERRY_PRODUCT,
                                                             [ncclMax] = FERRY_MAX,
                                                             [ncclMin] = FERRY_MIN,
                                                             [ncclAvg] = FERRY_AVERAGE};
    if (is_created(op))
        return (ferry_reduction_t)op;
    return op == ncclAvg && types[type].is_integer ? FERRY_WRAPPED_AVERAGE : reductions[op];
}

static ncclResult_t check_collective(const char *name, ferry_collective_kind_t kind,
                                     const arguments_t *given)
{
    const ncclCollConfig_t *config = given->config;
    bool is_root = given->rank == given->comm->rank;
    bool reads =
        is_root || (kind != FERRY_COLLECTIVE_BROADCAST && kind != FERRY_COLLECTIVE_SCATTER);
    bool writes = is_root || (kind != FERRY_COLLECTIVE_REDUCE && kind != FERRY_COLLECTIVE_GATHER);
    if ((unsigned)given->op >= ncclNumOps && !is_created(given->op))
        return nl_refuse(ncclInvalidArgument, name, "op %d is no ncclRedOp_t", (int)given->op);
    if (given->count && reads && !given->send)
        return nl_refuse_null(name, "sendbuff");
    if (given->count && writes && !given->recv)
        return nl_refuse_null(name, "recvbuff");
    if (!config)
        return ncclSuccess;
    ncclResult_t result = nl_check_header(&config->header, sizeof config->header, name);
    if (result == ncclSuccess && config->header.size >= sizeof *config &&
        config->launchCompletionEvent)
        return nl_refuse(ncclInvalidUsage, name, "Ferry records no launchCompletionEvent");
    return result;
}

/* An empty one is dropped, as in NCCL. */
static ncclResult_t collective(const char *name, ferry_collective_kind_t kind,
                               const arguments_t *given)
{
    nl_call_t call;
    ncclResult_t result = prepare(&call, name, given);
    if (result == ncclSuccess)
        result = check_collective(name, kind, given);
    if (result != ncclSuccess || !given->count)
        return nl_group_note(result);
    bool reduces = kind == FERRY_COLLECTIVE_REDUCE || kind == FERRY_COLLECTIVE_ALL_REDUCE ||
                   kind == FERRY_COLLECTIVE_REDUCE_SCATTER;
    call.is_transfer = false;
    call.collective = (ferry_collective_t){
        .struct_size = sizeof call.collective,
        .kind = kind,
        .root = given->rank,
        .send = given->send,
        .recv = given->recv,
        .count = given->count * (reduces ? 1 : types[given->type].bytes),
        .type = types[given->type].type,
        .reduction = reduction_of(given->op, given->type),
    };
    return nl_group_add_call(&call);
}

#define LIST(...) __VA_ARGS__

/* Defines both forms. `parameters` follow the count, and `fields` say where they go. */
#define COLLECTIVE(name, kind, parameters, fields)                                                 \
    ncclResult_t name(const void *send, void *recv, size_t count, LIST parameters,                 \
                      ncclComm_t comm, ncclStream_t stream)                                        \
    {                                                                                              \
        arguments_t given = {send, recv, count, type, comm, stream, NULL, LIST fields};            \
        return collective(__func__, FERRY_COLLECTIVE_##kind, &given);                              \
    }                                                                                              \
    ncclResult_t name##Config(const void *send, void *recv, size_t count, LIST parameters,         \
                              ncclComm_t comm, ncclStream_t stream,                                \
                              const ncclCollConfig_t *config)                                      \
    {                                                                                              \
        arguments_t given = {send, recv, count, type, comm, stream, config, LIST fields};          \
        return collective(__func__, FERRY_COLLECTIVE_##kind, &given);                              \
    }                                                                                              \
    NCCL_TWIN(name);                                                                               \
    NCCL_TWIN(name##Config)

COLLECTIVE(ncclAllGather, ALL_GATHER, (ncclDataType_t type), (.rank = 0));
COLLECTIVE(ncclAlltoAll, ALL_TO_ALL, (ncclDataType_t type), (.rank = 0));
COLLECTIVE(ncclBroadcast, BROADCAST, (ncclDataType_t type, int root), (.rank = root));
COLLECTIVE(ncclGather, GATHER, (ncclDataType_t type, int root), (.rank = root));
COLLECTIVE(ncclScatter, SCATTER, (ncclDataType_t type, int root), (.rank = root));
COLLECTIVE(ncclAllReduce, ALL_REDUCE, (ncclDataType_t type, ncclRedOp_t op), (.op = op));
COLLECTIVE(ncclReduceScatter, REDUCE_SCATTER, (ncclDataType_t type, ncclRedOp_t op), (.op = op));
COLLECTIVE(ncclReduce, REDUCE, (ncclDataType_t type, ncclRedOp_t op, int root),
           (.rank = root, .op = op));

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       ncclStream_t stream)
{
    arguments_t given = {buffer, buffer, count, type, comm, stream, .rank = root};
    return collective(__func__, FERRY_COLLECTIVE_BROADCAST, &given);
}
NCCL_TWIN(ncclBcast);

/* ---- Reductions ---- */

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    ferry_reduction_t made;
    if (!op || !comm)
        return nl_refuse_null(__func__, op ? "comm" : "op");
    if (check_type(type, __func__) != ncclSuccess)
        return ncclInvalidArgument;
    if ((unsigned)residence > ncclScalarHostImmediate)
        return nl_refuse(ncclInvalidArgument, __func__, "residence %d is unknown", (int)residence);
    ferry_status_t status = ferry.reduction_create_premul_sum(
        scalar, types[type].type,
        residence == ncclScalarDevice ? FERRY_SCALAR_DEFERRED : FERRY_SCALAR_NOW, &made);
    if (status != FERRY_OK)
        return nl_refuse(status == FERRY_ERR_INVALID ? ncclInvalidArgument : nl_result_of(status),
                         __func__, "%s", ferry.last_error());
    *op = (ncclRedOp_t)made;
    return ncclSuccess;
}
NCCL_TWIN(ncclRedOpCreatePreMulSum);

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
    if (!comm)
        return nl_refuse_null(__func__, "comm");
    if (!is_created(op))
        return nl_refuse(ncclInvalidArgument, __func__, "op %d was never created", (int)op);
    return nl_group_destroy_reduction((ferry_reduction_t)op, __func__);
}
NCCL_TWIN(ncclRedOpDestroy);
