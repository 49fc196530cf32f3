#include "base/ipc_socket.h"

#include "base/descriptors.h"
#include "base/thread.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    BACKLOG = 1024
};

typedef union {
    struct cmsghdr header;
    char room[CMSG_SPACE(FY_IPC_SOCKET_DESCRIPTORS * sizeof(int))];
} rights_t;

static socklen_t address_of(uint64_t name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "ferry-ipc.%" PRIx64, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* An abstract name has no permissions. */
static bool is_own_user(int connection)
{
    struct ucred who;
    socklen_t bytes = sizeof who;
    return !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &who, &bytes) && who.uid == geteuid();
}

static ferry_status_t fail(int cause, const char *what)
{
    bool passes = cause == EAGAIN || cause == EMFILE || cause == ENFILE || cause == ENOBUFS ||
                  cause == ENOMEM || cause == ETOOMANYREFS;
    return fy_fail_errno(passes ? FERRY_ERR_NOMEM : FERRY_ERR_UNSUPPORTED, cause, "%s", what);
}

void fy_ipc_socket_open(fy_ipc_socket_t *ipc)
{
    struct sockaddr_un address;
    uint64_t name = fy_nonce() | 1;
    socklen_t bytes = address_of(name, &address);
    ipc->listener = new_socket();
    if (ipc->listener < 0)
        return;
    if (bind(ipc->listener, (struct sockaddr *)&address, bytes) || listen(ipc->listener, BACKLOG))
        close(ipc->listener);
    else
        ipc->name = name;
}

static int take_caller(fy_ipc_socket_t *ipc, unsigned index)
{
    int connection = ipc->callers[index].socket;
    memmove(&ipc->callers[index], &ipc->callers[index + 1],
            (--ipc->count - index) * sizeof *ipc->callers);
    return connection;
}

void fy_ipc_socket_close(fy_ipc_socket_t *ipc)
{
    while (ipc->count)
        close(take_caller(ipc, 0));
    if (ipc->name)
        close(ipc->listener);
    ipc->name = 0;
}

static bool has_shown(fy_ipc_socket_t *ipc, unsigned index, fy_ticket_t ticket)
{
    fy_ticket_t *shown = &ipc->callers[index].ticket;
    if (!ipc->callers[index].known)
        ipc->callers[index].known =
            recv(ipc->callers[index].socket, shown, sizeof *shown, 0) == sizeof *shown;
    return ipc->callers[index].known && shown->major == ticket.major &&
           shown->minor == ticket.minor;
}

int fy_ipc_socket_admit(fy_ipc_socket_t *ipc, fy_ticket_t ticket)
{
    for (unsigned i = 0; i < ipc->count; i++) {
        if (has_shown(ipc, i, ticket))
            return take_caller(ipc, i);
    }
    fy_stdio_plug();
    for (int tries = 0; ipc->name && tries < BACKLOG; tries++) {
        int connection = accept4(ipc->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (connection < 0)
            break;
        if (!is_own_user(connection)) {
            close(connection);
            continue;
        }
        if (ipc->count == FY_IPC_SOCKET_CALLERS)
            close(take_caller(ipc, 0));
        ipc->callers[ipc->count].socket = connection;
        ipc->callers[ipc->count].known = false;
        if (has_shown(ipc, ipc->count++, ticket))
            return take_caller(ipc, ipc->count - 1);
    }
    return -1;
}

ferry_status_t fy_ipc_socket_call(uint64_t name, fy_ticket_t ticket, int *connection)
{
    struct sockaddr_un address;
    socklen_t bytes = address_of(name, &address);
    ferry_status_t status;
    int made = new_socket();
    if (made < 0)
        return fail(errno, "socket");
    if (connect(made, (struct sockaddr *)&address, bytes))
        status = fail(errno, "descriptors reach only a peer in this network namespace");
    else if (!is_own_user(made))
        status = fy_fail(FERRY_ERR_UNSUPPORTED, "the peer's socket is another user's");
    else
        status = fy_ipc_socket_send(made, &ticket, sizeof ticket, NULL, 0);
    if (status == FERRY_OK)
        *connection = made;
    else
        close(made);
    return status;
}

ferry_status_t fy_ipc_socket_send(int connection, const void *data, size_t bytes,
                                  const int *descriptors, unsigned count)
{
    rights_t rights = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, bytes}, .msg_iovlen = 1};
    if (count) {
        rights.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(rights.room + CMSG_LEN(0), descriptors, count * sizeof(int));
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return sendmsg(connection, &message, MSG_NOSIGNAL) < 0 ? fail(errno, "sendmsg") : FERRY_OK;
}

ferry_status_t fy_ipc_socket_receive(int connection, void *data, size_t *bytes, int *descriptors,
                                     unsigned *count)
{
    rights_t rights = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){data, *bytes}, .msg_iovlen = 1};
    unsigned came = 0;
    if (descriptors) {
        message.msg_control = &rights;
        message.msg_controllen = CMSG_LEN(*count * sizeof(int));
    }
    ssize_t length = recvmsg(connection, &message, MSG_CMSG_CLOEXEC);
    if (length < 0)
        return errno == EAGAIN ? FERRY_PENDING : fail(errno, "recvmsg");
    if (descriptors && message.msg_controllen && rights.header.cmsg_type == SCM_RIGHTS) {
        came = (unsigned)((rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int));
        memcpy(descriptors, rights.room + CMSG_LEN(0), came * sizeof(int));
    }
    if (!length || (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC))) {
        while (came)
            close(descriptors[--came]);
        return fail(length ? EMFILE : ECONNRESET, "recvmsg");
    }
    *bytes = (size_t)length;
    if (descriptors)
        *count = came;
    return FERRY_OK;
}
