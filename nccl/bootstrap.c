#include "bootstrap.h"

#include "settings.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    DISMISSAL_MS = 1000
};

_Static_assert(sizeof(nl_id_t) <= sizeof(ncclUniqueId), "an id must fit");

bool nl_id_read(const ncclUniqueId *given, nl_id_t *id)
{
    memcpy(id, given, sizeof *id);
    int family = id->root.any.sa_family;
    return memcmp(id->magic, NL_ID_MAGIC, sizeof id->magic) == 0 &&
           (family == AF_INET || family == AF_INET6);
}

void nl_id_write(const nl_id_t *id, ncclUniqueId *out)
{
    *out = (ncclUniqueId){0};
    memcpy(out, id, offsetof(nl_id_t, root) + nl_address_length(&id->root));
}

static bool lose_root(const nl_bootstrap_t *bootstrap, const char *why)
{
    const nl_address_t *root = &bootstrap->id.root;
    bool four = root->any.sa_family == AF_INET;
    char ip[INET6_ADDRSTRLEN] = "";
    inet_ntop(root->any.sa_family, four ? (const void *)&root->four.sin_addr : &root->six.sin6_addr,
              ip, sizeof ip);
    nl_error_set(
        bootstrap->error, ncclRemoteError,
        "rank %d cannot reach the maker of the id, at %s port %d: %s. That process has "
        "ended, the id is used up, or NCCL_SOCKET_IFNAME must name another interface there",
        bootstrap->rank, ip, ntohs(four ? root->four.sin_port : root->six.sin6_port), why);
    return false;
}

static bool await(nl_bootstrap_t *bootstrap, short events)
{
    struct pollfd source = {.fd = bootstrap->fd, .events = events};
    do {
        int64_t waited = nl_now_ms() - bootstrap->start;
        if (*bootstrap->canceled) {
            nl_error_set(bootstrap->error, ncclInvalidUsage, "the communicator was aborted");
            return false;
        }
        if (waited >= bootstrap->deadline) {
            nl_error_set(bootstrap->error, ncclTimeout,
                         "rank %d of %d has waited in vain for %s (FERRY_BOOTSTRAP_TIMEOUT)",
                         bootstrap->rank, bootstrap->size, bootstrap->missing);
            return false;
        }
        if (waited >= bootstrap->warn_after) {
            nl_print("warning", "rank %d of %d has waited %.1f s for %s to start the communicator",
                     bootstrap->rank, bootstrap->size, (double)waited / 1000, bootstrap->missing);
            bootstrap->warn_after = 2 * waited;
        }
    } while (poll(&source, 1, NL_LAP_MS) <= 0);
    return true;
}

static bool dial(nl_bootstrap_t *bootstrap)
{
    const nl_address_t *root = &bootstrap->id.root;
    const int on = 1;
    int error = 0;
    bootstrap->start = nl_now_ms();
    snprintf(bootstrap->missing, sizeof bootstrap->missing, "the maker of the id");
    bootstrap->fd = socket(root->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bootstrap->fd < 0) {
        nl_error_set(bootstrap->error, ncclSystemError, "cannot open a socket: %m");
        return false;
    }
    setsockopt(bootstrap->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(bootstrap->fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    if (connect(bootstrap->fd, &root->any, nl_address_length(root)) && errno != EINPROGRESS)
        return lose_root(bootstrap, strerror(errno));
    if (!await(bootstrap, POLLOUT))
        return false;
    getsockopt(bootstrap->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    fcntl(bootstrap->fd, F_SETFL, 0);
    return !error || lose_root(bootstrap, strerror(error));
}

bool nl_bootstrap_open(nl_bootstrap_t *bootstrap)
{
    bootstrap->deadline = nl_start_timeout();
    bootstrap->warn_after = nl_stall_warning();
    return dial(bootstrap);
}

void nl_bootstrap_close(nl_bootstrap_t *bootstrap)
{
    if (bootstrap->fd >= 0)
        close(bootstrap->fd);
    bootstrap->fd = -1;
}

static bool offer(const nl_bootstrap_t *bootstrap, const void *mine, size_t bytes)
{
    nl_offer_t header = {bootstrap->id.nonce, bootstrap->rank, bootstrap->size, bytes};
    return (nl_send_all(bootstrap->fd, &header, sizeof header, bytes ? MSG_MORE : 0) &&
            nl_send_all(bootstrap->fd, mine, bytes, 0)) ||
           lose_root(bootstrap, strerror(errno));
}

static bool receive(nl_bootstrap_t *bootstrap, void *to, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        if (!await(bootstrap, POLLIN))
            return false;
        ssize_t got = recv(bootstrap->fd, (char *)to + done, bytes - done, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
            return lose_root(bootstrap, got ? strerror(errno) : "it has hung up");
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

static bool hear_all(nl_bootstrap_t *bootstrap, void *all, size_t bytes)
{
    for (nl_reply_t reply; receive(bootstrap, &reply, sizeof reply);) {
        char text[sizeof bootstrap->missing] = "";
        bool fits = reply.kind == NL_REPLY_ALL ? reply.bytes == bytes : reply.bytes < sizeof text;
        if (reply.nonce != bootstrap->id.nonce || !fits)
            return lose_root(bootstrap, "another program answers there");
        if (reply.kind == NL_REPLY_ALL)
            return receive(bootstrap, all, bytes);
        if (!receive(bootstrap, text, reply.bytes))
            return false;
        if (reply.kind != NL_REPLY_MISSING) {
            nl_error_set(bootstrap->error,
                         reply.kind == NL_REPLY_LEFT ? ncclRemoteError : ncclInvalidUsage, "%s",
                         text);
            return false;
        }
        memcpy(bootstrap->missing, text, sizeof text);
    }
    return false;
}

int nl_bootstrap_gather(void *bootstrap, const void *mine, void *all, size_t bytes)
{
    size_t size = (size_t)((nl_bootstrap_t *)bootstrap)->size;
    return !(offer(bootstrap, mine, bytes) && hear_all(bootstrap, all, size * bytes));
}

void nl_id_dismiss(const nl_id_t *id)
{
    static const atomic_bool never;
    nl_error_t ignored;
    nl_bootstrap_t bootstrap = {.id = *id,
                                .canceled = &never,
                                .error = &ignored,
                                .deadline = DISMISSAL_MS,
                                .warn_after = INT64_MAX};
    if (dial(&bootstrap))
        offer(&bootstrap, NULL, 0);
    nl_bootstrap_close(&bootstrap);
}
