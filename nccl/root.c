#include "root.h"

#include "settings.h"
#include "thread.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    RANKS_NAMED = 16
};

typedef struct {
    int fd;     /* -1 once it has been dropped */
    int rank;   /* -1 until its first offer */
    size_t got; /* of this round's offer, and the bytes behind it */
    nl_offer_t offer;
    char *bytes;
} caller_t;

typedef enum {
    ABSENT,
    JOINED,
    OFFERED
} rank_state_t;

typedef struct {
    uint64_t nonce;
    int listener;
    size_t count, capacity;
    caller_t *callers;
    struct pollfd *polls; /* one more, for the listener */
    int size, present, offered;
    unsigned char *states; /* rank_state_t, by rank */
    bool over;             /* no round can end any more */
    nl_reply_kind_t verdict;
    char why[256];
} root_t;

#define END(root, kind, ...)                                                                       \
    do {                                                                                           \
        if (!(root)->over) {                                                                       \
            snprintf((root)->why, sizeof(root)->why, __VA_ARGS__);                                 \
            (root)->verdict = (kind);                                                              \
        }                                                                                          \
        (root)->over = true;                                                                       \
    } while (0)

static bool has_offered(const caller_t *caller)
{
    return caller->fd >= 0 && caller->bytes &&
           caller->got == sizeof caller->offer + caller->offer.bytes;
}

/* A failure shows as the end of that connection. */
static void tell(const root_t *root, const caller_t *caller, nl_reply_kind_t kind, const void *data,
                 size_t bytes)
{
    nl_reply_t reply = {root->nonce, kind, bytes};
    if (nl_send_all(caller->fd, &reply, sizeof reply, MSG_MORE))
        nl_send_all(caller->fd, data, bytes, 0);
}

static void drop(root_t *root, caller_t *caller)
{
    close(caller->fd);
    free(caller->bytes);
    caller->bytes = NULL;
    caller->fd = -1;
    if (caller->rank < 0)
        return;
    root->present--;
    END(root, NL_REPLY_LEFT, "rank %d has given up or died before the communicator was complete",
        caller->rank);
}

/* ---- Offers ---- */

static void add_rank(root_t *root, caller_t *caller)
{
    const nl_offer_t *offer = &caller->offer;
    if (!root->states && (root->states = calloc((size_t)offer->size, 1)))
        root->size = offer->size;
    if (!root->states) {
        END(root, NL_REPLY_LEFT, "the maker of the id is out of memory");
    } else if (offer->size != root->size) {
        END(root, NL_REPLY_MISUSE, "rank %d counts %d ranks, but an earlier one counts %d",
            offer->rank, offer->size, root->size);
    } else if (root->states[offer->rank] != ABSENT) {
        END(root, NL_REPLY_MISUSE, "two callers are rank %d, or the id has been used before",
            offer->rank);
    } else {
        caller->rank = offer->rank;
        root->present++;
    }
}

/* False for a stranger's, and for the last word on an id that is not needed. */
static bool take_header(root_t *root, caller_t *caller)
{
    const nl_offer_t *offer = &caller->offer;
    if (offer->nonce != root->nonce)
        return false;
    if (!offer->size)
        END(root, NL_REPLY_MISUSE, "the id was given to ncclCommInitRankScalable");
    return offer->rank >= 0 && offer->rank < offer->size && offer->size <= NL_RANKS_MAX &&
           offer->bytes <= NL_OFFER_MAX && (caller->bytes = malloc(offer->bytes + 1));
}

/* One that has offered is readable only because it has left. */
static void hear(root_t *root, caller_t *caller)
{
    const size_t header = sizeof caller->offer;
    bool in_bytes = caller->got >= header;
    char *to =
        in_bytes ? caller->bytes + (caller->got - header) : (char *)&caller->offer + caller->got;
    size_t wanted = header + (in_bytes ? caller->offer.bytes : 0) - caller->got;
    ssize_t got = wanted ? recv(caller->fd, to, wanted, MSG_DONTWAIT) : 0;
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    caller->got += got > 0 ? (size_t)got : 0;
    if (got <= 0 || (caller->got == header && !take_header(root, caller))) {
        drop(root, caller);
        return;
    }
    if (has_offered(caller) && caller->rank < 0)
        add_rank(root, caller);
    if (has_offered(caller) && caller->rank >= 0) {
        root->states[caller->rank] = OFFERED;
        root->offered++;
    }
}

/* ---- Replies ---- */

static char *gather(root_t *root, size_t *bytes)
{
    char *all = NULL;
    for (caller_t *caller = root->callers; caller < root->callers + root->count; caller++) {
        if (caller->rank < 0)
            continue;
        if (!all && (all = malloc((size_t)root->size * caller->offer.bytes + 1)))
            *bytes = caller->offer.bytes;
        if (!all)
            END(root, NL_REPLY_LEFT, "the maker of the id is out of memory");
        else if (caller->offer.bytes != *bytes)
            END(root, NL_REPLY_MISUSE, "the ranks run different releases of Ferry");
        else
            memcpy(all + (size_t)caller->rank * *bytes, caller->bytes, *bytes);
    }
    return all;
}

static void end_round(root_t *root)
{
    size_t bytes = 0;
    char *all = gather(root, &bytes);
    for (size_t i = 0; !root->over && i < root->count; i++) {
        caller_t *caller = &root->callers[i];
        if (caller->rank < 0)
            continue;
        tell(root, caller, NL_REPLY_ALL, all, (size_t)root->size * bytes);
        free(caller->bytes);
        caller->bytes = NULL;
        caller->got = 0;
        root->states[caller->rank] = JOINED;
    }
    root->offered = 0;
    free(all);
}

static void name_the_missing(const root_t *root)
{
    char text[RANKS_NAMED * 10 + 64];
    int missing = root->size - root->offered;
    int length = sprintf(text, missing == 1 ? "rank" : "ranks");
    for (int rank = 0, named = 0; rank < root->size && named < RANKS_NAMED; rank++) {
        if (root->states[rank] != OFFERED)
            length += sprintf(text + length, "%s %d", named++ ? "," : "", rank);
    }
    if (missing > RANKS_NAMED)
        length += sprintf(text + length, " and %d more", missing - RANKS_NAMED);
    for (const caller_t *caller = root->callers; caller < root->callers + root->count; caller++) {
        if (has_offered(caller))
            tell(root, caller, NL_REPLY_MISSING, text, (size_t)length);
    }
}

static void turn_away(root_t *root)
{
    for (caller_t *caller = root->callers; caller < root->callers + root->count; caller++) {
        if (!has_offered(caller))
            continue;
        tell(root, caller, root->verdict, root->why, strlen(root->why));
        drop(root, caller);
    }
}

/* ---- The thread ---- */

static bool make_room(root_t *root)
{
    if (root->count < root->capacity)
        return true;
    size_t capacity = 2 * root->capacity + 8;
    caller_t *callers = realloc(root->callers, capacity * sizeof *callers);
    root->callers = callers ? callers : root->callers;
    struct pollfd *polls = realloc(root->polls, (capacity + 1) * sizeof *polls);
    root->polls = polls ? polls : root->polls;
    if (callers && polls)
        root->capacity = capacity;
    return callers && polls;
}

static void admit(root_t *root)
{
    const int on = 1;
    int fd;
    while (make_room(root) && (fd = accept4(root->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        root->callers[root->count++] = (caller_t){.fd = fd, .rank = -1};
    }
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
        END(root, NL_REPLY_LEFT, "the maker of the id needs a descriptor for each rank: %m");
}

static void serve_callers(root_t *root)
{
    size_t count = 0;
    for (size_t i = 0; i < root->count; i++) {
        if (root->callers[i].fd < 0)
            continue;
        root->polls[count] = (struct pollfd){.fd = root->callers[i].fd, .events = POLLIN};
        root->callers[count++] = root->callers[i];
    }
    root->count = count;
    root->polls[count] = (struct pollfd){.fd = root->listener, .events = POLLIN};
    if (poll(root->polls, count + 1, root->offered ? NL_LAP_MS : -1) <= 0)
        return;
    for (size_t i = 0; i < count; i++) {
        if (root->polls[i].revents)
            hear(root, &root->callers[i]);
    }
    if (root->polls[count].revents)
        admit(root);
}

static void free_root(root_t *root)
{
    for (size_t i = 0; i < root->count; i++) {
        if (root->callers[i].fd >= 0)
            drop(root, &root->callers[i]);
    }
    if (root->listener >= 0)
        close(root->listener);
    free(root->callers);
    free(root->polls);
    free(root->states);
    free(root);
}

static void *serve(void *argument)
{
    root_t *root = argument;
    pthread_setname_np(pthread_self(), "ferry-nccl-id");
    for (int64_t named_at = 0; !root->over || root->present;) {
        serve_callers(root);
        if (!root->over && root->offered && root->offered == root->size)
            end_round(root);
        if (root->over) {
            turn_away(root);
        } else if (root->offered && nl_now_ms() - named_at >= NL_LAP_MS) {
            name_the_missing(root);
            named_at = nl_now_ms();
        }
    }
    free_root(root);
    return NULL;
}

ncclResult_t nl_root_start(nl_address_t address, nl_id_t *id, nl_error_t *error)
{
    root_t *root = calloc(1, sizeof *root);
    if (!root)
        return nl_error_set(error, ncclSystemError, "out of memory");
    socklen_t length = nl_address_length(&address);
    pthread_t thread;
    root->nonce = nl_nonce();
    root->listener = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool listens =
        root->listener >= 0 && make_room(root) && !bind(root->listener, &address.any, length) &&
        !listen(root->listener, SOMAXCONN) && !getsockname(root->listener, &address.any, &length);
    *id = (nl_id_t){NL_ID_MAGIC, root->nonce, address};
    if (!listens || (errno = nl_thread_start(&thread, serve, root))) {
        nl_error_set(error, ncclSystemError, "cannot listen for the ranks: %m");
        free_root(root);
        return ncclSystemError;
    }
    pthread_detach(thread);
    return ncclSuccess;
}
