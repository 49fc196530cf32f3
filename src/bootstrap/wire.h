/* The frames of the TCP bootstrap, on non-blocking sockets.
 *
 *   root:   GREETING            so that a member sends nothing to another service on that port
 *   member: HELLO
 *   then, for each exchange,
 *   member: RECORD
 *   root:   RECORD of each rank, in order
 *
 * In place of a RECORD the root may send a REFUSAL, whose text says why the start has failed. */
#ifndef FERRY_BOOTSTRAP_WIRE_H
#define FERRY_BOOTSTRAP_WIRE_H

#include "bootstrap/client.h"

#include <poll.h>

#define FY_WIRE_MAGIC UINT32_C(0x31595246)

typedef enum {
    FY_WIRE_GREETING = 1,
    FY_WIRE_HELLO,
    FY_WIRE_RECORD,
    FY_WIRE_REFUSAL
} fy_wire_type_t;

typedef struct {
    uint32_t magic;
    uint32_t type;
    uint32_t bytes; /* that follow */
} fy_wire_header_t;

typedef struct {
    fy_wire_header_t header;
    int32_t rank, size;
    int32_t timeout_ms; /* until the member's deadline; negative for none */
    char token[FY_TOKEN_MAX];
} fy_hello_t;

/* Whether the type is known and the length is one that it may have. */
bool fy_wire_header_valid(const fy_wire_header_t *header);
bool fy_hello_valid(const fy_hello_t *hello);

/* These return 0 or an errno: ETIMEDOUT at the deadline, ECONNRESET once the other side has
 * closed, EPROTO for a bad header. They outlast signals, and after the deadline they still do
 * what needs no waiting. */
int fy_wire_poll(struct pollfd *polls, int count, int64_t deadline);
int fy_wire_write(int fd, const void *data, size_t bytes, int64_t deadline);
int fy_wire_read(int fd, void *data, size_t bytes, int64_t deadline);
int fy_wire_send(int fd, fy_wire_type_t type, const void *body, size_t bytes, int64_t deadline);
int fy_wire_read_header(int fd, fy_wire_header_t *header, int64_t deadline);

/* A non-blocking TCP socket, or -1 with errno set. */
int fy_wire_socket(int family);

/* Looks up the root. Returns what getaddrinfo does, and records the reason for a failure. */
struct addrinfo;
int fy_wire_resolve(const fy_launcher_t *launcher, struct addrinfo **addresses);

/* Whether the root is written as localhost or as a loopback address. A name that only resolves to
 * one does not count, since it may mean something else on the other hosts. */
bool fy_wire_root_is_loopback(const fy_launcher_t *launcher);

#endif
