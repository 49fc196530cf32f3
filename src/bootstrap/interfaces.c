#include "bootstrap/interfaces.h"

#include "base/log.h"
#include "bootstrap/rails.h"

#include <stdlib.h>
#include <string.h>

enum {
    ROUTES_ASKED = 16, /* other hosts that the routing table is asked about */
    ALTERNATIVES = 16  /* devices that UCX gets, of those that each reach every host */
};

/* How sure it is that an interface reaches the other hosts. Those of the best grade are chosen. */
typedef enum {
    GRADE_USELESS,
    GRADE_ROUTED,          /* the kernel would send from it to some host */
    GRADE_SUBNET_DOUBTFUL, /* shares a subnet with every host, but may be a local bridge */
    GRADE_SUBNET
} grade_t;

typedef struct {
    bool duplicate; /* another host has the same address, as with docker0 */
    bool routed;
    int neighbours; /* other hosts that have an address in its subnet */
} evidence_t;

/* Two addresses that lead to each other, although UCX would not use both. */
typedef struct {
    const fy_netif_t *own, *remote;
    int rank;
    bool in_subnet;
} missed_t;

typedef struct {
    const fy_network_t *networks; /* of all ranks */
    int size;
    const fy_network_t *own;
    bool ipv6;
    int hosts;            /* other than this one; those whose ranks are scattered count again */
    evidence_t *evidence; /* for each own address */
    missed_t missed;
    fy_rails_t *rails;
} choice_t;

static bool has_address(const fy_network_t *network, const fy_netif_t *netif)
{
    for (size_t i = 0; i < network->count; i++)
        if (memcmp(network->netifs[i].address, netif->address, sizeof netif->address) == 0)
            return true;
    return false;
}

static bool in_subnet(const fy_netif_t *own, const fy_netif_t *other)
{
    int whole = own->prefix / 8;
    int rest = own->prefix % 8;
    return memcmp(own->address, other->address, (size_t)whole) == 0 &&
           (rest == 0 || (own->address[whole] ^ other->address[whole]) >> (8 - rest) == 0);
}

static bool is_reachable(const fy_network_t *own, const fy_netif_t *remote)
{
    return remote->kind != FY_NETIF_DEAD_END && !has_address(own, remote);
}

/* ---- The address family, on which all ranks come to the same answer ---- */

static bool offers(const fy_network_t *network, const fy_network_t *to, bool ipv6)
{
    for (size_t i = 0; i < network->count; i++) {
        const fy_netif_t *netif = &network->netifs[i];
        if (!netif->hidden && fy_netif_is_ipv4(netif) != ipv6 && is_reachable(to, netif))
            return true;
    }
    return false;
}

static bool all_have_family(const fy_network_t *networks, int size, bool ipv6)
{
    for (int rank = 1; rank < size; rank++) {
        const fy_network_t *other = &networks[rank];
        if (!fy_network_is_same(other, networks) && !fy_network_is_same(other, other - 1) &&
            !(offers(other, networks, ipv6) && offers(networks, other, ipv6)))
            return false;
    }
    return true;
}

static bool job_prefers_ipv6(const fy_network_t *networks, int size)
{
    for (int rank = 0; rank < size; rank++) {
        if (networks[rank].place->family)
            return networks[rank].place->family == 6;
    }
    return !all_have_family(networks, size, false) && all_have_family(networks, size, true);
}

static bool ucx_uses(const choice_t *choice, const fy_netif_t *netif)
{
    return !netif->hidden && (!netif->has_rival || fy_netif_is_ipv4(netif) != choice->ipv6);
}

/* ---- The devices ---- */

/* Returns whether UCX would use the pair. Of those that it would not, the surest is kept. */
static bool note_pair(choice_t *choice, missed_t pair)
{
    if (ucx_uses(choice, pair.own) && ucx_uses(choice, pair.remote))
        return true;
    if (!choice->missed.own || pair.in_subnet > choice->missed.in_subnet)
        choice->missed = pair;
    return false;
}

static void weigh(choice_t *choice, int rank)
{
    const fy_network_t *other = &choice->networks[rank];
    for (size_t i = 0; i < choice->own->count; i++) {
        const fy_netif_t *own = &choice->own->netifs[i];
        evidence_t *evidence = &choice->evidence[i];
        bool neighbour = false;
        evidence->duplicate = evidence->duplicate || has_address(other, own);
        for (size_t j = 0; j < other->count && !evidence->duplicate; j++) {
            const fy_netif_t *remote = &other->netifs[j];
            if (in_subnet(own, remote) && is_reachable(choice->own, remote))
                neighbour |= note_pair(choice, (missed_t){own, remote, rank, true});
        }
        evidence->neighbours += neighbour;
    }
}

static void ask_routes(choice_t *choice, int rank)
{
    const fy_network_t *other = &choice->networks[rank];
    for (size_t j = 0; j < other->count; j++) {
        const fy_netif_t *remote = &other->netifs[j];
        int i = is_reachable(choice->own, remote) ? fy_network_route(choice->own, remote) : -1;
        if (i >= 0 && note_pair(choice, (missed_t){&choice->own->netifs[i], remote, rank, false}))
            choice->evidence[i].routed = true;
    }
}

static grade_t grade(const choice_t *choice, size_t i)
{
    const evidence_t *evidence = &choice->evidence[i];
    fy_netif_kind_t kind = choice->own->netifs[i].kind;
    if (evidence->duplicate || kind == FY_NETIF_DEAD_END)
        return GRADE_USELESS;
    if (evidence->neighbours == choice->hosts)
        return kind == FY_NETIF_PLAIN ? GRADE_SUBNET : GRADE_SUBNET_DOUBTFUL;
    return evidence->routed || evidence->neighbours ? GRADE_ROUTED : GRADE_USELESS;
}

/* The addresses are sorted, so hosts with too many alternatives keep the same subnets. */
static grade_t add_best(const choice_t *choice, fy_text_t *list)
{
    for (grade_t wanted = GRADE_SUBNET; wanted != GRADE_USELESS; wanted--) {
        size_t added = 0;
        for (size_t i = 0; i < choice->own->count; i++)
            if (grade(choice, i) == wanted && (added++ < ALTERNATIVES || wanted == GRADE_ROUTED))
                fy_network_add_name(list, choice->own->netifs[i].name);
        if (added)
            return wanted;
    }
    return GRADE_USELESS;
}

/* ---- What stands in the way ---- */

static void explain_missed(const missed_t *missed, fy_text_t *text)
{
    fy_network_add_netif(text, missed->own);
    fy_text_add(text, " leads to rank %d's ", missed->rank);
    fy_network_add_netif(text, missed->remote);
    if (missed->own->hidden || missed->remote->hidden)
        fy_text_add(text, ", but UCX uses only the first address of an interface, and none on lo; "
                          "make those the first addresses of ordinary interfaces");
    else
        fy_text_add(text,
                    ", but UCX uses the other family there; set UCX_TCP_AF_PRIO=%s on all ranks",
                    fy_netif_is_ipv4(missed->own) ? "inet" : "inet6");
}

static void explain_no_path(const choice_t *choice, fy_text_t *text)
{
    char netifs[FY_ERROR_MAX / 4];
    fy_text_t list = fy_text(netifs, sizeof netifs);
    for (size_t i = 0; i < choice->own->count; i++) {
        fy_text_add(&list, "%s", i ? ", " : "");
        fy_network_add_netif(&list, &choice->own->netifs[i]);
        fy_text_add(&list,
                    choice->evidence[i].duplicate ? " is on another host too" : " has no route");
    }
    fy_text_add(text,
                "no interface seems to reach the other hosts (%s); name one in UCX_NET_DEVICES",
                choice->own->count ? netifs : "none is up");
}

/* The user's choice stands, but UCX would report only a peer that does not answer. */
static void warn_of_useless_devices(const choice_t *choice, const char *wanted)
{
    for (size_t i = 0; wanted[0] != '^' && i < choice->own->count; i++) {
        const fy_netif_t *netif = &choice->own->netifs[i];
        char words[128];
        fy_text_t text = fy_text(words, sizeof words);
        if (!choice->evidence[i].duplicate || !ucx_uses(choice, netif) ||
            !fy_network_has_name(wanted, netif->name))
            continue;
        fy_network_add_netif(&text, netif);
        fy_log(FERRY_LOG_WARN, "UCX_NET_DEVICES names %s, an address that another host has too",
               words);
    }
}

/* ---- The whole choice ---- */

static bool is_half_shared(const fy_network_t *own, const fy_network_t *other)
{
    const fy_place_t *here = own->place;
    const fy_place_t *there = other->place;
    return memcmp(here->kernel, there->kernel, sizeof here->kernel) == 0 &&
           memcmp(here->ipc_space, there->ipc_space, sizeof here->ipc_space) == 0 &&
           (memcmp(here->pid_space, there->pid_space, sizeof here->pid_space) != 0 ||
            !fy_network_is_same(own, other));
}

static void choose_among_hosts(const choice_t *choice, fy_paths_t *paths)
{
    fy_text_t list = fy_text(paths->devices, sizeof paths->devices);
    fy_text_t obstacle = fy_text(paths->obstacle, sizeof paths->obstacle);
    const char *wanted = getenv("UCX_NET_DEVICES");
    grade_t best = add_best(choice, &list);
    bool nearest_only = fy_rails_add(choice->rails, &list);
    if (best != GRADE_SUBNET && choice->missed.own)
        explain_missed(&choice->missed, &obstacle);
    else if (!list.length && !wanted)
        explain_no_path(choice, &obstacle);
    else if (nearest_only && !wanted)
        fy_text_add(&obstacle,
                    "this rank uses only the RDMA ports nearest its GPU; if the rails do "
                    "not reach each other, name the ports of one in UCX_NET_DEVICES");
    if (wanted)
        warn_of_useless_devices(choice, wanted);
    else if (!list.length)
        fy_log(FERRY_LOG_WARN, "%s", paths->obstacle);
}

static void choose(choice_t *choice, fy_paths_t *paths)
{
    paths->ipv6 = choice->ipv6 = job_prefers_ipv6(choice->networks, choice->size);
    for (int rank = 0; rank < choice->size; rank++) {
        const fy_network_t *other = &choice->networks[rank];
        paths->half_shared |= is_half_shared(choice->own, other);
        if (!fy_network_is_same(other, choice->own) || getenv("UCX_TLS"))
            fy_rails_compare(choice->rails, &other->place->fabrics);
        if (fy_network_is_same(other, choice->own) ||
            (rank && fy_network_is_same(other, other - 1)))
            continue;
        weigh(choice, rank);
        if (choice->hosts++ < ROUTES_ASKED)
            ask_routes(choice, rank);
    }
    paths->cut_off = choice->rails->cut_off;
    if (choice->hosts || getenv("UCX_TLS"))
        fy_rails_warn_if_unusable(choice->rails);
    if (choice->hosts) {
        choose_among_hosts(choice, paths);
    } else if (choice->own->place->has_loopback) {
        fy_text_t list = fy_text(paths->devices, sizeof paths->devices);
        fy_network_add_name(&list, "lo");
        /* The user's choice of transports may have none that runs on loopback. */
        if (getenv("UCX_TLS"))
            fy_rails_add(choice->rails, &list);
    }
}

static ferry_status_t read_networks(const fy_gathered_t *all, int size, fy_network_t *networks)
{
    for (int rank = 0; rank < size; rank++) {
        if (!fy_network_read(all->data + all->offsets[rank],
                             all->offsets[rank + 1] - all->offsets[rank], &networks[rank]))
            return fy_fail(FERRY_ERR_BOOTSTRAP, "rank %d sent a malformed list of interfaces",
                           rank);
    }
    return FERRY_OK;
}

/* Whatever can fail on this rank alone comes before the exchange, which then reports it. */
ferry_status_t fy_interfaces_choose(fy_bootstrap_t *bootstrap, ferry_status_t mine,
                                    const fy_pci_t *gpus, size_t gpu_count, fy_paths_t *paths)
{
    int size = fy_bootstrap_size(bootstrap);
    char *blob = NULL;
    size_t bytes = 0;
    fy_network_t own = {0};
    fy_gathered_t all = {0};
    fy_rails_t rails;
    *paths = (fy_paths_t){0};
    fy_rails_survey(&rails, gpus, gpu_count);
    if (mine == FERRY_OK)
        mine = fy_network_survey(&rails.own, &blob, &bytes);
    fy_network_read(blob, bytes, &own);
    fy_network_t *networks = calloc((size_t)size, sizeof *networks);
    evidence_t *evidence = calloc(own.count + 1, sizeof *evidence);
    if (mine == FERRY_OK && !(networks && evidence))
        mine = fy_fail_memory("the ranks' interfaces");

    ferry_status_t status = fy_bootstrap_exchange(bootstrap, mine, blob, bytes, &all);
    if (mine == FERRY_OK && status == FERRY_OK)
        status = read_networks(&all, size, networks);
    if (mine == FERRY_OK && status == FERRY_OK) {
        choose(&(choice_t){.networks = networks,
                           .size = size,
                           .own = &own,
                           .evidence = evidence,
                           .rails = &rails},
               paths);
        fy_log(FERRY_LOG_INFO, "network devices that reach the peers: %s",
               paths->devices[0] ? paths->devices : "unknown");
    }
    fy_gathered_free(&all);
    free(evidence);
    free(networks);
    free(blob);
    fy_nics_free(&rails.nics);
    return status;
}

/* The ports come last, and only their names have a colon. */
bool fy_paths_drop_rdma(fy_paths_t *paths)
{
    const char *colon = strchr(paths->devices, ':');
    char *comma = colon ? memrchr(paths->devices, ',', (size_t)(colon - paths->devices)) : NULL;
    if (comma)
        *comma = '\0';
    return comma;
}
