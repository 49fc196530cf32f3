/* A population of ranks forms one communicator after another, with newcomers in the places of the
 * dead. Victims die just before a randomly chosen packet of the agreement, so also between telling
 * one rank and the next. */
#include "support.h"

#include <signal.h>

enum {
    RANKS = 5
};

typedef struct {
    uint64_t epoch;
    int count;
    int fuse; /* the number of notes after which it dies; negative for never */
    ferry_address_t list[RANKS];
} order_t;

static int fuse = -1;

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names
void __real_fy_packet_send(int fd, int type, const void *body, size_t bytes);
void __wrap_fy_packet_send(int fd, int type, const void *body, size_t bytes);

void __wrap_fy_packet_send(int fd, int type, const void *body, size_t bytes)
{
    if (fuse >= 0 && fuse-- == 0)
        raise(SIGKILL);
    __real_fy_packet_send(fd, type, body, bytes);
}

// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)

/* A bit for each address of the order. */
static unsigned members_of(ferry_comm_t *comm, const order_t *order)
{
    unsigned members = 0;
    for (int rank = 0, at = 0; rank < ferry_size(comm); rank++) {
        ferry_address_t address;
        OK(ferry_comm_address(comm, rank, &address));
        while (at < order->count && strcmp(order->list[at].text, address.text) != 0)
            at++;
        CHECK(at < order->count);
        members |= 1U << at;
    }
    return members;
}

static void greet_living(ferry_comm_t *comm, uint64_t epoch, unsigned members, unsigned living)
{
    for (int receiving = 0; receiving < 2; receiving++) {
        for (int at = 0; at < RANKS; at++) {
            int rank = __builtin_popcount(members & ((1U << at) - 1));
            if (!(living >> at & 1) || rank == ferry_rank(comm))
                continue;
            if (receiving)
                CHECK(recv_word(comm, rank) == word_of(rank, (long)epoch, 0));
            else
                send_word(comm, rank, word_of(ferry_rank(comm), (long)epoch, 0));
        }
    }
}

static void be_member(int parent)
{
    order_t order;
    ferry_address_t own;
    ferry_comm_t *comm = open_rank(&own);
    put(parent, &own, sizeof own);
    while (get(parent, &order, sizeof order) && order.count) {
        unsigned living;
        fuse = order.fuse;
        ferry_comm_t *next = form(comm, order.list, order.count, 1, order.epoch);
        fuse = -1;
        unsigned members = members_of(next, &order);
        put(parent, &members, sizeof members);
        CHECK(get(parent, &living, sizeof living));
        greet_living(next, order.epoch, members, living);
        OK(ferry_comm_destroy(comm));
        comm = next;
        put(parent, &living, sizeof living);
    }
    OK(ferry_comm_destroy(comm));
}

/* Returns how many have died. */
static int run_epoch(child_t *children, order_t *order, unsigned *seed)
{
    unsigned before = 0, living = 0, agreed = 0, members;
    for (int at = 0; at < RANKS; at++) {
        order->fuse = rand_r(seed) % 4 ? -1 : rand_r(seed) % (4 * (RANKS - 1));
        before |= (unsigned)(children[at].pid != 0) << at;
        if (children[at].pid)
            put(children[at].socket, order, sizeof *order);
    }
    for (int at = 0; at < RANKS; at++) {
        if (children[at].pid && get(children[at].socket, &members, sizeof members)) {
            CHECK(!living || members == agreed);
            agreed = members;
            living |= 1U << at;
        } else if (children[at].pid) {
            reap(children[at], true);
            children[at].pid = 0;
        }
    }
    CHECK(!(living & ~agreed) && !(agreed & ~before));
    for (int at = 0; at < RANKS; at++) {
        if (children[at].pid)
            put(children[at].socket, &living, sizeof living);
    }
    for (int at = 0; at < RANKS; at++)
        CHECK(!children[at].pid || get(children[at].socket, &members, sizeof members));
    return __builtin_popcount(before & ~living);
}

void test_kills(unsigned seed, int epochs)
{
    child_t children[RANKS] = {0};
    order_t order = {.count = RANKS};
    int deaths = 0;
    for (order.epoch = 0; order.epoch < (uint64_t)epochs; order.epoch++) {
        for (int at = 0; at < RANKS; at++) {
            if (children[at].pid || (order.epoch && rand_r(&seed) % 3 == 0))
                continue; /* a dead rank's address stays on the list */
            children[at] = spawn(be_member);
            CHECK(get(children[at].socket, &order.list[at], sizeof *order.list));
        }
        deaths += run_epoch(children, &order, &seed);
    }
    order.count = 0;
    for (int at = 0; at < RANKS; at++) {
        if (children[at].pid) {
            put(children[at].socket, &order, sizeof order);
            reap(children[at], false);
        }
    }
    printf("%d deaths in %d epochs\n", deaths, epochs);
    CHECK(deaths > 0);
}
