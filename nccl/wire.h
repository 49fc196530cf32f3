/* What a unique id says, and what its root and its ranks send each other over TCP.
 *
 * The root serves rounds of an all-gather. Each rank sends an offer and its bytes, and then reads
 * replies until one has the bytes of all ranks, or an error. */
#ifndef FERRY_NCCL_WIRE_H
#define FERRY_NCCL_WIRE_H

#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#define NL_ID_MAGIC "ferry-1"

enum {
    NL_RANKS_MAX = 1 << 20,
    NL_OFFER_MAX = 1 << 16,
    NL_LAP_MS = 50 /* between looks at what wakes no descriptor */
};

typedef union {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} nl_address_t;

typedef struct {
    char magic[sizeof NL_ID_MAGIC];
    uint64_t nonce;
    nl_address_t root;
} nl_id_t;

typedef struct {
    uint64_t nonce;
    int32_t rank;
    int32_t size; /* zero: nobody will use this id */
    uint64_t bytes;
} nl_offer_t;

typedef enum {
    NL_REPLY_ALL,
    NL_REPLY_MISSING, /* names the ranks that the round waits for */
    NL_REPLY_LEFT,    /* these two have the text of an error */
    NL_REPLY_MISUSE
} nl_reply_kind_t;

typedef struct {
    uint64_t nonce;
    uint64_t kind, bytes;
} nl_reply_t;

static inline socklen_t nl_address_length(const nl_address_t *address)
{
    return address->any.sa_family == AF_INET ? sizeof address->four : sizeof address->six;
}

/* For a socket that blocks. */
static inline bool nl_send_all(int fd, const void *data, size_t bytes, int flags)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t sent = send(fd, (const char *)data + done, bytes - done, flags | MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        done += sent > 0 ? (size_t)sent : 0;
    }
    return true;
}

#endif
