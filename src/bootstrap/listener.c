#include "bootstrap/listener.h"

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/list.h"
#include "bootstrap/wire.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define REQUEST_TIME (60 * FY_SECOND) /* after which a silent caller is dropped */

enum {
    REMEMBERED = 256,
    EVENTS = 64
};

typedef struct {
    fy_list_t node;
    int fd;
    int64_t since;
    size_t got;
    fy_join_request_t request;
} caller_t;

typedef struct {
    uint64_t key;
    bool over;
} record_t;

struct fy_listener {
    pthread_mutex_t lock;
    int socket, events;
    uint64_t identity;
    fy_list_t callers;
    atomic_int agreements;
    unsigned next_record;
    record_t records[REMEMBERED];
};

/* An agreement says so little that it fits any socket's buffer. */
void fy_packet_send(int fd, fy_packet_type_t type, const void *body, size_t bytes)
{
    fy_packet_t packet = {FY_PACKET_MAGIC, type, (uint32_t)bytes};
    struct iovec parts[] = {{&packet, sizeof packet}, {(void *)(uintptr_t)body, bytes}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = FY_COUNT(parts)};
    if (sendmsg(fd, &message, MSG_NOSIGNAL) != (ssize_t)(sizeof packet + bytes))
        shutdown(fd, SHUT_RDWR);
}

static bool watch(fy_listener_t *listener, int fd, caller_t *caller)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = caller};
    return epoll_ctl(listener->events, EPOLL_CTL_ADD, fd, &event) == 0;
}

ferry_status_t fy_listener_open(fy_address_t *address, fy_listener_t **listener)
{
    fy_listener_t *made = calloc(1, sizeof *made);
    if (!made)
        return fy_fail_memory("a listener");
    fy_socket_address_t at;
    socklen_t length = fy_address_to_socket(address, &at);
    pthread_mutex_init(&made->lock, NULL);
    fy_list_init(&made->callers);
    fy_stdio_plug();
    made->identity = address->identity;
    made->events = epoll_create1(EPOLL_CLOEXEC);
    made->socket = made->events < 0 ? -1 : fy_wire_socket(at.any.sa_family);
    if (made->socket < 0 || bind(made->socket, &at.any, length) ||
        listen(made->socket, SOMAXCONN) || getsockname(made->socket, &at.any, &length) ||
        !watch(made, made->socket, NULL)) {
        int error = errno;
        fy_listener_close(made);
        return fy_fail_errno(FERRY_ERR_BOOTSTRAP, error, "cannot listen for other ranks");
    }
    address->port = ntohs(at.any.sa_family == AF_INET ? at.four.sin_port : at.six.sin6_port);
    *listener = made;
    return FERRY_OK;
}

/* Returns the connection. */
static int release(fy_listener_t *listener, caller_t *caller)
{
    int fd = caller->fd;
    epoll_ctl(listener->events, EPOLL_CTL_DEL, fd, NULL);
    fy_list_remove(&caller->node);
    free(caller);
    return fd;
}

void fy_listener_close(fy_listener_t *listener)
{
    if (!listener)
        return;
    FY_EACH (node, &listener->callers)
        close(release(listener, FY_OWNER(node, caller_t, node)));
    if (listener->socket >= 0)
        close(listener->socket);
    if (listener->events >= 0)
        close(listener->events);
    pthread_mutex_destroy(&listener->lock);
    free(listener);
}

static record_t *find_record(fy_listener_t *listener, uint64_t key)
{
    for (size_t i = 0; i < REMEMBERED; i++) {
        if (listener->records[i].key == key)
            return &listener->records[i];
    }
    return NULL;
}

static bool has_request(const caller_t *caller)
{
    return caller->got == sizeof caller->request;
}

static void turn_away(fy_listener_t *listener, caller_t *caller)
{
    static const char why[] = "it has finished with this epoch, or given it up; use a new one";
    fy_packet_send(caller->fd, FY_PACKET_QUIT, why, strlen(why));
    close(release(listener, caller));
}

/* After its request, a caller is readable only because it has left. */
static void hear(fy_listener_t *listener, caller_t *caller)
{
    ssize_t got = has_request(caller) ? 0
                                      : recv(caller->fd, (char *)&caller->request + caller->got,
                                             sizeof caller->request - caller->got, 0);
    if (got <= 0) {
        if (got == 0 || (errno != EAGAIN && errno != EINTR))
            close(release(listener, caller));
        return;
    }
    caller->got += (size_t)got;
    const record_t *record =
        has_request(caller) ? find_record(listener, caller->request.key) : NULL;
    if (record && record->over)
        turn_away(listener, caller);
}

/* Returns an errno if this process has run short. A caller that it closed would take it for dead,
 * so it accepts none that it has no room for. */
static int greet(fy_listener_t *listener)
{
    caller_t *caller = malloc(sizeof *caller);
    if (!caller)
        return ENOMEM;
    fy_stdio_plug();
    int fd = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        int error = errno;
        free(caller);
        return error == EMFILE || error == ENFILE || error == ENOMEM ? error : 0;
    }
    *caller = (caller_t){.fd = fd, .since = fy_now()};
    fy_list_append(&listener->callers, &caller->node);
    fy_packet_send(fd, FY_PACKET_GREETING, &listener->identity, sizeof listener->identity);
    if (!watch(listener, fd, caller))
        turn_away(listener, caller);
    return 0;
}

ferry_status_t fy_listener_serve(fy_listener_t *listener)
{
    struct epoll_event events[EVENTS];
    int error = 0;
    pthread_mutex_lock(&listener->lock);
    for (int turn = 0, count = 1; turn < EVENTS && count > 0 && !error; turn++) {
        count = epoll_wait(listener->events, events, EVENTS, 0);
        for (int i = 0; i < count; i++) {
            if (events[i].data.ptr)
                hear(listener, events[i].data.ptr);
            else
                error = greet(listener);
        }
    }
    FY_EACH (node, &listener->callers) {
        caller_t *caller = FY_OWNER(node, caller_t, node);
        if (!has_request(caller) && fy_now() - caller->since > REQUEST_TIME)
            turn_away(listener, caller);
    }
    pthread_mutex_unlock(&listener->lock);
    return error ? fy_fail_errno(FERRY_ERR_NOMEM, error, "cannot accept another rank's call")
                 : FERRY_OK;
}

int fy_listener_descriptor(const fy_listener_t *listener)
{
    return listener->events;
}

int fy_listener_agreements(const fy_listener_t *listener)
{
    return listener->agreements;
}

static void remember(fy_listener_t *listener, uint64_t key, bool over)
{
    record_t *record = find_record(listener, key);
    *(record ? record : &listener->records[listener->next_record++ % REMEMBERED]) =
        (record_t){key, over};
}

bool fy_listener_begin(fy_listener_t *listener, uint64_t key)
{
    pthread_mutex_lock(&listener->lock);
    bool fresh = !find_record(listener, key);
    if (fresh)
        remember(listener, key, false);
    listener->agreements += fresh;
    pthread_mutex_unlock(&listener->lock);
    return fresh;
}

void fy_listener_end(fy_listener_t *listener, uint64_t key)
{
    pthread_mutex_lock(&listener->lock);
    remember(listener, key, true);
    listener->agreements--;
    FY_EACH (node, &listener->callers) {
        caller_t *caller = FY_OWNER(node, caller_t, node);
        if (has_request(caller) && caller->request.key == key)
            turn_away(listener, caller);
    }
    pthread_mutex_unlock(&listener->lock);
}

int fy_listener_admit(fy_listener_t *listener, fy_join_request_t request, bool *differs)
{
    int fd = -1;
    *differs = false;
    pthread_mutex_lock(&listener->lock);
    FY_EACH (node, &listener->callers) {
        caller_t *caller = FY_OWNER(node, caller_t, node);
        if (!has_request(caller) || caller->request.from != request.from ||
            caller->request.epoch != request.epoch)
            continue;
        *differs = caller->request.key != request.key;
        fd = release(listener, caller);
        if (!*differs)
            break;
        static const char why[] = "it has another list of addresses for this epoch";
        fy_packet_send(fd, FY_PACKET_QUIT, why, strlen(why));
        close(fd);
        fd = -1;
        break;
    }
    pthread_mutex_unlock(&listener->lock);
    return fd;
}
