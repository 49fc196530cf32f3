/* Passes descriptors between one user's processes. The listening socket has an abstract
 * name, so it needs no right to trace the other process, only its network namespace. A caller
 * shows a ticket, which the IPC socket's owner has learnt in some other way. Nothing here waits. */
#ifndef FERRY_BASE_IPC_SOCKET_H
#define FERRY_BASE_IPC_SOCKET_H

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    FY_IPC_SOCKET_CALLERS = 64,
    FY_IPC_SOCKET_DESCRIPTORS = 128 /* in one message */
};

typedef struct {
    uint64_t major, minor;
} fy_ticket_t;

typedef struct {
    uint64_t name; /* zero while it is closed */
    int listener;
    unsigned count;
    struct {
        int socket;
        bool known;
        fy_ticket_t ticket;
    } callers[FY_IPC_SOCKET_CALLERS]; /* that have not been asked for yet, oldest first */
} fy_ipc_socket_t;

/* On zeroed memory. It stays closed on failure. */
void fy_ipc_socket_open(fy_ipc_socket_t *ipc);
void fy_ipc_socket_close(fy_ipc_socket_t *ipc);

/* The connection that has shown this ticket, now the caller's to close; or -1. */
int fy_ipc_socket_admit(fy_ipc_socket_t *ipc, fy_ticket_t ticket);

/* FERRY_ERR_NOMEM if a later try may succeed, here and below. */
ferry_status_t fy_ipc_socket_call(uint64_t name, fy_ticket_t ticket, int *connection);

ferry_status_t fy_ipc_socket_send(int connection, const void *data, size_t bytes,
                                  const int *descriptors, unsigned count);

/* `bytes` and `count` give the room, and get what came. FERRY_PENDING if nothing has yet.
 * `descriptors` may be NULL, with `count`. */
ferry_status_t fy_ipc_socket_receive(int connection, void *data, size_t *bytes, int *descriptors,
                                     unsigned *count);

#endif
