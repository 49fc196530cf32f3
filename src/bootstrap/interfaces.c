#include "bootstrap/interfaces.h"

#include "base/log.h"
#include "bootstrap/network.h"

#include <stdlib.h>
#include <string.h>

#define RDMA_FOLDER "/sys/class/infiniband"

enum {
    ROUTES_ASKED = 16 /* other hosts' ranks that the routing table is asked about */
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
    int neighbours; /* ranks on other hosts that have an address in its subnet */
} evidence_t;

static size_t bytes_of(const fy_network_t *network)
{
    return offsetof(fy_network_t, netifs) + network->netif_count * sizeof(fy_netif_t);
}

static ferry_status_t read_network(const fy_gathered_t *all, int rank, fy_network_t *network)
{
    size_t bytes = all->offsets[rank + 1] - all->offsets[rank];
    network->netif_count = 0;
    if (bytes <= sizeof *network)
        memcpy(network, all->data + all->offsets[rank], bytes);
    if (bytes != bytes_of(network))
        return fy_fail(FERRY_ERR_BOOTSTRAP, "rank %d sent a malformed list of interfaces", rank);
    return FERRY_OK;
}

static bool has_address(const fy_network_t *network, const fy_netif_t *netif)
{
    for (uint32_t i = 0; i < network->netif_count; i++)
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

static void weigh(const fy_network_t *own, const fy_network_t *other, evidence_t *evidence)
{
    for (uint32_t i = 0; i < own->netif_count; i++) {
        bool neighbour = false;
        for (uint32_t j = 0; j < other->netif_count; j++)
            neighbour |= in_subnet(&own->netifs[i], &other->netifs[j]) &&
                         is_reachable(own, &other->netifs[j]);
        evidence[i].neighbours += neighbour;
        evidence[i].duplicate |= has_address(other, &own->netifs[i]);
    }
}

static void ask_routes(const fy_network_t *own, const fy_network_t *other, evidence_t *evidence)
{
    for (uint32_t j = 0; j < other->netif_count; j++) {
        const fy_netif_t *remote = &other->netifs[j];
        int netif = is_reachable(own, remote) ? fy_network_route(own, remote) : -1;
        if (netif >= 0)
            evidence[netif].routed = true;
    }
}

static grade_t grade(const fy_netif_t *netif, const evidence_t *evidence, int remote_ranks)
{
    if (evidence->duplicate || netif->kind == FY_NETIF_DEAD_END)
        return GRADE_USELESS;
    if (evidence->neighbours == remote_ranks)
        return netif->kind == FY_NETIF_PLAIN ? GRADE_SUBNET : GRADE_SUBNET_DOUBTFUL;
    return evidence->routed || evidence->neighbours ? GRADE_ROUTED : GRADE_USELESS;
}

static void add_best(const fy_network_t *own, const evidence_t *evidence, int remote_ranks,
                     fy_text_t *list)
{
    for (grade_t wanted = GRADE_SUBNET; wanted != GRADE_USELESS && !list->length; wanted--)
        for (uint32_t i = 0; i < own->netif_count; i++)
            if (grade(&own->netifs[i], &evidence[i], remote_ranks) == wanted)
                fy_network_add_name(list, own->netifs[i].name);
}

static void warn_of_no_path(const fy_network_t *own, const evidence_t *evidence)
{
    char netifs[FY_ERROR_MAX / 2];
    fy_text_t text = fy_text(netifs, sizeof netifs);
    for (uint32_t i = 0; i < own->netif_count; i++) {
        fy_text_add(&text, "%s", i ? ", " : "");
        fy_network_add_netif(&text, &own->netifs[i]);
        fy_text_add(&text, evidence[i].duplicate ? " is on another host too" : " has no route");
    }
    fy_log(FERRY_LOG_WARN,
           "no interface seems to reach the other hosts (%s); name one in UCX_NET_DEVICES",
           own->netif_count ? netifs : "none is up");
}

static bool is_listed(const char *list, const char *name)
{
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0)
            return true;
    }
    return false;
}

/* The user's choice stands, but UCX would report only a peer that does not answer. */
static void warn_of_useless_devices(const fy_network_t *own, const evidence_t *evidence,
                                    const char *wanted)
{
    for (uint32_t i = 0; wanted[0] != '^' && i < own->netif_count; i++) {
        char netif[128];
        fy_text_t text = fy_text(netif, sizeof netif);
        if (!evidence[i].duplicate || !is_listed(wanted, own->netifs[i].name))
            continue;
        fy_network_add_netif(&text, &own->netifs[i]);
        fy_log(FERRY_LOG_WARN, "UCX_NET_DEVICES names %s, an address that another host has too",
               netif);
    }
}

static ferry_status_t choose(const fy_network_t *own, const fy_gathered_t *all, int size,
                             fy_text_t *list)
{
    evidence_t evidence[FY_NETIFS_MAX] = {0};
    int remote_ranks = 0;
    for (int rank = 0; rank < size; rank++) {
        fy_network_t other;
        ferry_status_t status = read_network(all, rank, &other);
        if (status != FERRY_OK)
            return status;
        if (other.netif_count == own->netif_count && memcmp(&other, own, bytes_of(own)) == 0)
            continue;
        weigh(own, &other, evidence);
        if (remote_ranks++ < ROUTES_ASKED)
            ask_routes(own, &other, evidence);
    }
    if (remote_ranks == 0) {
        if (own->has_loopback)
            fy_network_add_name(list, "lo");
        /* The user's choice of transports may have none that runs on loopback. */
        if (own->has_loopback && getenv("UCX_TLS"))
            fy_network_add_rdma(list, RDMA_FOLDER);
        return FERRY_OK;
    }
    add_best(own, evidence, remote_ranks, list);
    fy_network_add_rdma(list, RDMA_FOLDER);
    const char *wanted = getenv("UCX_NET_DEVICES");
    if (wanted)
        warn_of_useless_devices(own, evidence, wanted);
    else if (!list->length)
        warn_of_no_path(own, evidence);
    return FERRY_OK;
}

ferry_status_t fy_interfaces_choose(fy_bootstrap_t *bootstrap, ferry_status_t mine,
                                    char devices[FY_DEVICE_LIST_MAX])
{
    fy_text_t list = fy_text(devices, FY_DEVICE_LIST_MAX);
    fy_network_t own = {0};
    fy_gathered_t all;
    if (mine == FERRY_OK)
        mine = fy_network_survey(&own);
    ferry_status_t status = fy_bootstrap_exchange(bootstrap, mine, &own, bytes_of(&own), &all);
    if (status != FERRY_OK)
        return status;
    status = choose(&own, &all, fy_bootstrap_size(bootstrap), &list);
    fy_gathered_free(&all);
    fy_log(FERRY_LOG_INFO, "network devices that reach the peers: %s",
           list.length ? devices : "unknown");
    return status;
}
