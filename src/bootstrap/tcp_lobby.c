#include "bootstrap/tcp_lobby.h"

#include "base/clock.h"
#include "base/log.h"
#include "bootstrap/wire.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define LINGER (3 * FY_SECOND)     /* after a failure, to tell the ranks that are still coming */
#define HELLO_TIME (2 * FY_SECOND) /* after which a silent visitor gives way to a new one */
#define WARN_AFTER (15 * FY_SECOND)

enum {
    VISITORS_MAX = 64,
    DISMISSED = -2 /* in `members`: the rank came, and was told of the failure */
};

/* A connection whose hello is not complete yet. */
typedef struct {
    int fd;
    int64_t since;
    size_t got;
    fy_hello_t hello;
} visitor_t;

typedef struct {
    fy_bootstrap_t *bootstrap;
    const fy_launcher_t *launcher;
    int listener;
    int *members;
    int absent;
    visitor_t visitors[VISITORS_MAX];
    int visitor_count;
    int visitor_limit;     /* falls when descriptors run out */
    int strangers;         /* ranks of other jobs that were turned away */
    bool oversized;        /* a rank believes in more ranks than `members` has places */
    ferry_status_t status; /* the first failure, whose text is `verdict` */
    char verdict[FY_ERROR_MAX];
} lobby_t;

static int listen_at(const struct sockaddr *address, socklen_t length, int *listener)
{
    const int off = 0;
    int fd = fy_wire_socket(address->sa_family);
    if (fd < 0)
        return errno;
    if (address->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    if (bind(fd, address, length) != 0 || listen(fd, SOMAXCONN) != 0) {
        int error = errno;
        close(fd);
        return error;
    }
    *listener = fd;
    return 0;
}

static int listen_everywhere(int port, int *listener)
{
    const struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
    const struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = six.sin6_port};
    int error = listen_at((const struct sockaddr *)&six, sizeof six, listener);
    if (error && error != EADDRINUSE)
        error = listen_at((const struct sockaddr *)&four, sizeof four, listener);
    return error;
}

static ferry_status_t open_listener(const fy_launcher_t *launcher, int *listener)
{
    struct addrinfo *addresses = NULL;
    bool loopback = fy_wire_root_is_loopback(launcher);
    int unresolved = fy_wire_resolve(launcher, &addresses);
    /* Rank 0 needs no address to listen everywhere, but a misspelt name should fail now. */
    if (unresolved && (loopback || unresolved != EAI_AGAIN))
        return FERRY_ERR_BOOTSTRAP;
    int error = loopback ? listen_at(addresses->ai_addr, addresses->ai_addrlen, listener)
                         : listen_everywhere(launcher->port, listener);
    if (!unresolved)
        freeaddrinfo(addresses);
    if (error == EADDRINUSE)
        return fy_fail(FERRY_ERR_BOOTSTRAP,
                       "rank 0 cannot listen at %s: the port is in use, perhaps by another job or "
                       "a second rank 0; choose another with FERRY_ROOT=host:port",
                       launcher->root);
    if (error)
        return fy_fail_errno(FERRY_ERR_BOOTSTRAP, error, "rank 0 cannot listen at %s",
                             launcher->root);
    return FERRY_OK;
}

static void turn_away(int fd, const char *reason)
{
    fy_wire_send(fd, FY_WIRE_REFUSAL, reason, strlen(reason), 0);
    close(fd);
}

void fy_lobby_dismiss(int *members, int size)
{
    for (int rank = 1; rank < size; rank++) {
        if (members[rank] >= 0) {
            turn_away(members[rank], ferry_last_error());
            members[rank] = DISMISSED;
        }
    }
}

/* Makes ferry_last_error the outcome for every rank, unless there is one already. */
static void condemn(lobby_t *lobby, ferry_status_t status)
{
    int64_t end = fy_now() + LINGER;
    if (lobby->status != FERRY_OK)
        return;
    lobby->status = status;
    snprintf(lobby->verdict, sizeof lobby->verdict, "%s", ferry_last_error());
    fy_lobby_dismiss(lobby->members, lobby->bootstrap->size);
    if (end < lobby->bootstrap->deadline)
        lobby->bootstrap->deadline = end;
}

static bool has_hung_up(int fd)
{
    struct pollfd entry = {.fd = fd, .events = POLLRDHUP};
    return fy_wire_poll(&entry, 1, 0) == 0;
}

static void check_claim(lobby_t *lobby, const fy_hello_t *hello)
{
    int size = lobby->bootstrap->size;
    if (hello->size != size) {
        lobby->oversized |= hello->size > size;
        condemn(lobby, fy_fail(FERRY_ERR_BOOTSTRAP, "rank %d has size %d, but rank 0 has size %d",
                               hello->rank, hello->size, size));
    } else if (lobby->members[hello->rank] >= 0) {
        condemn(lobby, fy_fail(FERRY_ERR_BOOTSTRAP,
                               has_hung_up(lobby->members[hello->rank])
                                   ? "rank %d left during start-up and was started again"
                                   : "two processes claim rank %d; if they belong to different "
                                     "jobs, give each job its own FERRY_JOB",
                               hello->rank));
    }
}

/* Takes over `fd`. */
static void admit(lobby_t *lobby, int fd, const fy_hello_t *hello)
{
    fy_bootstrap_t *bootstrap = lobby->bootstrap;
    if (strcmp(hello->token, lobby->launcher->token) != 0) {
        lobby->strangers++;
        turn_away(fd, "that port belongs to another job: the job token (FERRY_JOB) differs");
        return;
    }
    check_claim(lobby, hello);
    if (hello->rank < bootstrap->size) {
        lobby->absent -= lobby->members[hello->rank] == -1;
        lobby->members[hello->rank] = lobby->status == FERRY_OK ? fd : DISMISSED;
    }
    int64_t deadline = fy_after(fy_now(), fy_from_ms(hello->patience_ms));
    if (lobby->status != FERRY_OK)
        turn_away(fd, lobby->verdict);
    else if (deadline < bootstrap->deadline)
        bootstrap->deadline = deadline;
}

/* Keeps the visitors in order of arrival. */
static void remove_visitor(lobby_t *lobby, int index)
{
    visitor_t *visitor = &lobby->visitors[index];
    lobby->visitor_count--;
    memmove(visitor, visitor + 1, (size_t)(lobby->visitor_count - index) * sizeof *visitor);
}

static void hear_visitor(lobby_t *lobby, int index)
{
    visitor_t *visitor = &lobby->visitors[index];
    ssize_t got = recv(visitor->fd, (char *)&visitor->hello + visitor->got,
                       sizeof visitor->hello - visitor->got, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got > 0 && (visitor->got += (size_t)got) < sizeof visitor->hello)
        return;
    if (got > 0 && fy_hello_valid(&visitor->hello))
        admit(lobby, visitor->fd, &visitor->hello);
    else
        close(visitor->fd);
    remove_visitor(lobby, index);
}

static void run_out(lobby_t *lobby, int error)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    /* The visitors may be all that is missing, or be about to give their descriptors back. */
    if (lobby->visitor_count > 0) {
        lobby->visitor_limit = lobby->visitor_count;
        return;
    }
    if (lobby->status != FERRY_OK)
        lobby->bootstrap->deadline = 0;
    condemn(lobby, fy_fail_errno(FERRY_ERR_BOOTSTRAP, error,
                                 "rank 0 needs a descriptor for each of %d ranks and may open %llu",
                                 lobby->bootstrap->size, (unsigned long long)limit.rlim_cur));
}

static void accept_visitor(lobby_t *lobby)
{
    if (lobby->visitor_count == lobby->visitor_limit) {
        close(lobby->visitors[0].fd);
        remove_visitor(lobby, 0);
    }
    int fd = accept4(lobby->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        /* Any other error belongs to the one connection. */
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
            run_out(lobby, errno);
    } else if (fy_wire_send(fd, FY_WIRE_GREETING, NULL, 0, 0) != 0) {
        close(fd);
    } else {
        lobby->visitors[lobby->visitor_count++] = (visitor_t){.fd = fd, .since = fy_now()};
    }
}

/* When there is, or will be, room for another visitor. */
static int64_t next_vacancy(const lobby_t *lobby)
{
    return lobby->visitor_count < lobby->visitor_limit ? 0 : lobby->visitors[0].since + HELLO_TIME;
}

static void serve_once(lobby_t *lobby, int64_t until)
{
    struct pollfd polls[VISITORS_MAX + 1];
    int count = lobby->visitor_count;
    int64_t vacancy = next_vacancy(lobby);
    bool room = vacancy <= fy_now();
    for (int i = 0; i < count; i++)
        polls[i] = (struct pollfd){.fd = lobby->visitors[i].fd, .events = POLLIN};
    polls[count] = (struct pollfd){.fd = room ? lobby->listener : -1, .events = POLLIN};

    int error = fy_wire_poll(polls, count + 1, room || until < vacancy ? until : vacancy);
    if (error && error != ETIMEDOUT) {
        condemn(lobby, fy_fail_errno(FERRY_ERR_BOOTSTRAP, error, "rank 0 waiting for the others"));
        lobby->bootstrap->deadline = 0;
    }
    if (error)
        return;
    for (int i = count - 1; i >= 0; i--)
        if (polls[i].revents)
            hear_visitor(lobby, i);
    if (polls[count].revents && (lobby->absent > 0 || lobby->status != FERRY_OK))
        accept_visitor(lobby);
}

static fy_ranks_t absent_ranks(const lobby_t *lobby)
{
    fy_ranks_t absent = {0};
    for (int rank = 1; rank < lobby->bootstrap->size; rank++)
        if (lobby->members[rank] == -1)
            fy_ranks_add(&absent, rank);
    return absent;
}

static void give_up(lobby_t *lobby)
{
    fy_ranks_t absent = absent_ranks(lobby);
    ferry_status_t status = fy_fail_missing(lobby->bootstrap, &absent);
    if (lobby->strangers)
        fy_set_error("%s; %d with another job token (FERRY_JOB) had to be turned away",
                     ferry_last_error(), lobby->strangers);
    condemn(lobby, status);
}

static void serve(lobby_t *lobby)
{
    const fy_bootstrap_t *bootstrap = lobby->bootstrap;
    int64_t warn_at = bootstrap->start + WARN_AFTER;
    while ((lobby->absent > 0 || lobby->oversized) && fy_now() < bootstrap->deadline) {
        serve_once(lobby, warn_at < bootstrap->deadline ? warn_at : bootstrap->deadline);
        if (lobby->absent > 0 && fy_now() >= warn_at) {
            fy_ranks_t absent = absent_ranks(lobby);
            fy_log(FERRY_LOG_WARN, "still waiting for %s at %s", fy_ranks_words(&absent),
                   lobby->launcher->root);
            warn_at = FY_NEVER;
        }
    }
    if (lobby->absent > 0)
        give_up(lobby);
}

ferry_status_t fy_lobby_run(fy_bootstrap_t *bootstrap, const fy_launcher_t *launcher, int *members)
{
    lobby_t lobby = {.bootstrap = bootstrap,
                     .launcher = launcher,
                     .listener = -1,
                     .absent = bootstrap->size - 1,
                     .visitor_limit = VISITORS_MAX};
    lobby.members = members;
    ferry_status_t status = open_listener(launcher, &lobby.listener);
    if (status != FERRY_OK)
        return status;
    serve(&lobby);
    /* A child that another thread has forked meanwhile would keep a closed listener alive. */
    shutdown(lobby.listener, SHUT_RDWR);
    close(lobby.listener);
    for (int i = 0; i < lobby.visitor_count; i++)
        turn_away(lobby.visitors[i].fd,
                  lobby.status == FERRY_OK ? "every rank of that job has joined" : lobby.verdict);
    if (lobby.status != FERRY_OK)
        return fy_fail(lobby.status, "%s (the root is %s)", lobby.verdict, launcher->root);
    return FERRY_OK;
}
