#include "bootstrap/reach.h"

#include "bootstrap/rails.h"

#include <stdlib.h>
#include <string.h>

static bool is_named(const char *list, const char *name)
{
    bool negated = list[0] == '^';
    if (!list[0] || strcmp(list, "all") == 0)
        return true;
    return fy_network_has_name(list + negated, name) != negated;
}

static int merit(const fy_netif_t *netif, bool ipv6)
{
    if (netif->hidden || netif->kind == FY_NETIF_DEAD_END)
        return 0;
    return 1 + 2 * (netif->kind == FY_NETIF_PLAIN) + (fy_netif_is_ipv4(netif) != ipv6);
}

/* The best of those in `list`, or NULL. Loopback is never among them. */
static const fy_netif_t *choose(const fy_network_t *network, const char *list, bool ipv6)
{
    const fy_netif_t *best = NULL;
    for (size_t i = 0; i < network->count; i++) {
        const fy_netif_t *netif = &network->netifs[i];
        if (is_named(list, netif->name) && merit(netif, ipv6) > (best ? merit(best, ipv6) : 0))
            best = netif;
    }
    return best;
}

static ferry_status_t survey(char **blob, fy_network_t *network)
{
    size_t bytes;
    ferry_status_t status = fy_network_survey(&(fy_fabrics_t){0}, blob, &bytes);
    if (status == FERRY_OK)
        fy_network_read(*blob, bytes, network);
    return status;
}

void fy_paths_for_dynamic_peers(const fy_pci_t *gpus, size_t gpu_count, fy_paths_t *paths)
{
    char *blob;
    fy_network_t network;
    if (getenv("UCX_NET_DEVICES") || survey(&blob, &network) != FERRY_OK)
        return;
    const fy_netif_t *netif = choose(&network, "", paths->ipv6);
    if (netif) {
        fy_rails_t rails;
        fy_text_t list = fy_text(paths->devices, sizeof paths->devices);
        paths->ipv6 = !fy_netif_is_ipv4(netif);
        fy_network_add_name(&list, netif->name);
        fy_rails_survey(&rails, gpus, gpu_count);
        fy_rails_add(&rails, &list);
        fy_nics_free(&rails.nics);
    }
    free(blob);
}

ferry_status_t fy_address_make(const fy_paths_t *paths, const char *job, uint64_t identity,
                               fy_address_t *address)
{
    char *blob;
    fy_network_t network;
    ferry_status_t status = survey(&blob, &network);
    if (status != FERRY_OK)
        return status;
    const char *wanted = getenv("UCX_NET_DEVICES");
    const char *list = wanted ? wanted : paths->devices;
    const fy_netif_t *netif = choose(&network, list, paths->ipv6);
    if (!netif && !is_named(list, "lo")) /* it names only RDMA ports */
        netif = choose(&network, "", paths->ipv6);
    *address = (fy_address_t){
        .ip.s6_addr = {[10] = 0xff, [11] = 0xff, [12] = IN_LOOPBACKNET, [15] = 1},
        .identity = identity,
        .job = (uint32_t)fy_digest(0, job, strlen(job)),
        .kernel = (uint32_t)fy_digest(0, network.place->kernel, sizeof network.place->kernel),
    };
    if (netif)
        memcpy(&address->ip, netif->address, sizeof address->ip);
    free(blob);
    return FERRY_OK;
}
