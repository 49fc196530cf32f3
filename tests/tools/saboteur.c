/* Preloaded into ferry-bench to spoil Ferry's transfers, which its data check has to notice.
 *
 * SABOTAGE=lose: every receive succeeds, but into another buffer.
 * SABOTAGE=corrupt: every send carries a copy with one wrong byte. */
#include <dlfcn.h>
#include <ferry.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

enum {
    VICTIM_BYTES = 1000, /* only messages of this size are spoiled */
    SPARES = 1024
};

static bool is_victim(const char *sabotage, size_t bytes, int64_t tag)
{
    const char *chosen = getenv("SABOTAGE");
    return chosen && strcmp(chosen, sabotage) == 0 && bytes == VICTIM_BYTES && tag == 0;
}

static char *spare(void)
{
    static char spares[SPARES][VICTIM_BYTES];
    static size_t next;
    return spares[next++ % SPARES];
}

static void *destination(void *buffer, size_t bytes, int64_t tag)
{
    return is_victim("lose", bytes, tag) ? spare() : buffer;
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

ferry_status_t ferry_post(ferry_comm_t *comm, const ferry_op_t *ops, size_t count,
                          ferry_stream_t stream, ferry_request_t *requests)
{
    static ferry_op_t spoilt[SPARES];
    for (size_t i = 0; i < count; i++) {
        spoilt[i] = ops[i];
        spoilt[i].buffer = ops[i].kind == FERRY_OP_SEND
                               ? (void *)source(ops[i].buffer, ops[i].bytes, ops[i].tag)
                               : destination(ops[i].buffer, ops[i].bytes, ops[i].tag);
    }
    return NEXT(ferry_post)(comm, spoilt, count, stream, requests);
}
