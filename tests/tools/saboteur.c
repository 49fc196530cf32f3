/* Preloaded into ferry-bench to spoil Ferry's transfers, which its data check has to notice.
 *
 * SABOTAGE=lose: every receive succeeds, but into another buffer.
 * SABOTAGE=corrupt: every send carries a copy with one wrong byte.
 * SABOTAGE=stale-row, stale-sum: only one receive, or the result of one all-reduce, is lost.
 * SABOTAGE=batches: the receives of ferry_enqueue_batch are lost.
 * SABOTAGE=polling: the same, on the latest communicator made with FERRY_WAIT=poll. */
#include <dlfcn.h>
#include <ferry.h>
#include <ferry/collectives.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

enum {
    VICTIM_BYTES = 1000, /* only messages of this size are spoiled */
    SPARES = 1024,
    TURN = 7 /* past the two batches of one step with which calibration starts */
};

static const ferry_comm_t *polling;

static bool is_set(const char *name, const char *value)
{
    const char *found = getenv(name);
    return found && strcmp(found, value) == 0;
}

static bool its_turn(void)
{
    static int calls;
    return ++calls == TURN;
}

static bool is_victim(const char *sabotage, size_t bytes, int64_t tag)
{
    return is_set("SABOTAGE", sabotage) && bytes == VICTIM_BYTES && tag == 0;
}

static char *spare(void)
{
    static char spares[SPARES][VICTIM_BYTES];
    static size_t next;
    return spares[next++ % SPARES];
}

static void *destination(void *buffer, size_t bytes, int64_t tag)
{
    bool lost = is_victim("lose", bytes, tag) || (is_victim("stale-row", bytes, tag) && its_turn());
    return lost ? spare() : buffer;
}

static const void *source(const void *buffer, size_t bytes, int64_t tag)
{
    if (!is_victim("corrupt", bytes, tag))
        return buffer;
    char *copy = memcpy(spare(), buffer, bytes);
    copy[bytes / 3]++;
    return copy;
}

ferry_status_t ferry_send(ferry_comm_t *comm, const void *buffer, size_t bytes, int peer,
                          int64_t tag, ferry_stream_t stream)
{
    return NEXT(ferry_send)(comm, source(buffer, bytes, tag), bytes, peer, tag, stream);
}

ferry_status_t ferry_recv(ferry_comm_t *comm, void *buffer, size_t capacity, int peer, int64_t tag,
                          ferry_stream_t stream, ferry_message_t *got)
{
    return NEXT(ferry_recv)(comm, destination(buffer, capacity, tag), capacity, peer, tag, stream,
                            got);
}

static ferry_op_t *spoil(const ferry_op_t *ops, size_t count)
{
    static ferry_op_t spoilt[SPARES];
    for (size_t i = 0; i < count; i++) {
        spoilt[i] = ops[i];
        spoilt[i].buffer = ops[i].kind == FERRY_OP_SEND
                               ? (void *)source(ops[i].buffer, ops[i].bytes, ops[i].tag)
                               : destination(ops[i].buffer, ops[i].bytes, ops[i].tag);
    }
    return spoilt;
}

ferry_status_t ferry_post(ferry_comm_t *comm, const ferry_op_t *ops, size_t count,
                          ferry_stream_t stream, ferry_request_t *requests)
{
    return NEXT(ferry_post)(comm, spoil(ops, count), count, stream, requests);
}

static void lose_receives(ferry_op_t *ops, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ops[i].kind == FERRY_OP_RECV && ops[i].bytes == VICTIM_BYTES)
            ops[i].buffer = spare();
}

ferry_status_t ferry_enqueue_batch(ferry_comm_t *comm, const ferry_op_t *ops, size_t count,
                                   ferry_stream_t stream)
{
    ferry_op_t *spoilt = spoil(ops, count);
    if (is_set("SABOTAGE", "batches") || (is_set("SABOTAGE", "polling") && comm == polling))
        lose_receives(spoilt, count);
    return NEXT(ferry_enqueue_batch)(comm, spoilt, count, stream);
}

ferry_status_t ferry_all_reduce(ferry_comm_t *comm, const void *send, void *recv, size_t count,
                                ferry_type_t type, ferry_reduction_t reduction,
                                ferry_stream_t stream)
{
    if (is_set("SABOTAGE", "stale-sum") && its_turn())
        recv = (void *)send;
    return NEXT(ferry_all_reduce)(comm, send, recv, count, type, reduction, stream);
}

ferry_status_t ferry_comm_create(const ferry_config_t *config, ferry_comm_t **comm)
{
    ferry_status_t status = NEXT(ferry_comm_create)(config, comm);
    if (status == FERRY_OK && is_set("FERRY_WAIT", "poll"))
        polling = *comm;
    return status;
}
