#include "bootstrap/network.h"

#include "base/sysfs.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    ADDRESSES_NOTED = 4 /* of one interface and family; a load balancer's may have thousands */
};

static const uint8_t mapped_prefix[12] = {[10] = 0xff, [11] = 0xff};

bool fy_netif_is_ipv4(const fy_netif_t *netif)
{
    return memcmp(netif->address, mapped_prefix, sizeof mapped_prefix) == 0;
}

static void copy_address(const struct sockaddr *from, int family, uint8_t address[16])
{
    if (family == AF_INET6) {
        memcpy(address, &((const struct sockaddr_in6 *)from)->sin6_addr, 16);
        return;
    }
    memcpy(address, mapped_prefix, sizeof mapped_prefix);
    memcpy(address + sizeof mapped_prefix, &((const struct sockaddr_in *)from)->sin_addr, 4);
}

static uint8_t prefix_of(const struct ifaddrs *entry, int family)
{
    uint8_t mask[16];
    int bits = family == AF_INET ? 96 : 0;
    if (!entry->ifa_netmask)
        return 128;
    copy_address(entry->ifa_netmask, family, mask);
    for (int i = bits / 8; i < 16; i++)
        bits += __builtin_popcount(mask[i]);
    return (uint8_t)bits;
}

static bool exists(const char *interface, const char *pattern)
{
    glob_t found;
    size_t count = fy_sysfs_glob(&found, "/sys/class/net/%s/%s", interface, pattern);
    globfree(&found);
    return count;
}

static fy_netif_kind_t kind_of(const struct ifaddrs *entry)
{
    if (exists(entry->ifa_name, "bridge"))
        return exists(entry->ifa_name, "brif/*") ? FY_NETIF_DOUBTFUL : FY_NETIF_DEAD_END;
    return entry->ifa_flags & IFF_NOARP ? FY_NETIF_DOUBTFUL : FY_NETIF_PLAIN;
}

static bool is_local_only(const fy_netif_t *netif)
{
    struct in6_addr address;
    memcpy(&address, netif->address, sizeof address);
    if (fy_netif_is_ipv4(netif))
        return netif->address[sizeof mapped_prefix] == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&address) || IN6_IS_ADDR_LINKLOCAL(&address);
}

/* Fills in the entry after the `count` that there are, and returns whether to keep it. */
static bool note_netif(fy_place_t *place, fy_netif_t *netifs, size_t count,
                       const struct ifaddrs *entry)
{
    const unsigned active = IFF_UP | IFF_RUNNING;
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (entry->ifa_flags & active) != active)
        return false;
    bool loopback = entry->ifa_flags & IFF_LOOPBACK;
    fy_netif_t *netif = &netifs[count];
    *netif = (fy_netif_t){.prefix = prefix_of(entry, family)};
    snprintf(netif->name, sizeof netif->name, "%s", entry->ifa_name);
    copy_address(entry->ifa_addr, family, netif->address);
    place->has_loopback |= loopback;
    if (is_local_only(netif))
        return false;

    int earlier = 0;
    for (fy_netif_t *other = netifs; other < netif; other++) {
        if (strcmp(other->name, netif->name) != 0)
            continue;
        if (fy_netif_is_ipv4(other) == fy_netif_is_ipv4(netif))
            earlier++;
        else
            other->has_rival = netif->has_rival = true;
    }
    if (earlier == ADDRESSES_NOTED)
        return false;
    netif->hidden = earlier || loopback || strchr(netif->name, ':');
    netif->kind = (uint8_t)kind_of(entry);
    return true;
}

static void name_space(const char *path, uint8_t name[8])
{
    struct stat space = {0};
    stat(path, &space);
    uint64_t number = space.st_ino;
    memcpy(name, &number, sizeof number);
}

static void name_place(fy_place_t *place)
{
    if (!fy_sysfs_line(place->kernel, sizeof place->kernel, "/proc/sys/kernel/random/boot_id"))
        gethostname(place->kernel, sizeof place->kernel - 1);
    name_space("/proc/thread-self/ns/net", place->net_space);
    name_space("/proc/thread-self/ns/ipc", place->ipc_space);
    name_space("/proc/thread-self/ns/pid", place->pid_space);
    const char *families = getenv("UCX_TCP_AF_PRIO");
    if (families)
        place->family = strncmp(families, "inet6", 5) == 0 ? 6 : 4;
}

static int compare_addresses(const void *one, const void *other)
{
    const fy_netif_t *netif = one;
    return memcmp(netif->address, ((const fy_netif_t *)other)->address, sizeof netif->address);
}

ferry_status_t fy_network_survey(const fy_fabrics_t *fabrics, char **blob, size_t *bytes)
{
    struct ifaddrs *entries;
    size_t most = 0;
    size_t count = 0;
    if (getifaddrs(&entries) != 0)
        return fy_fail_errno(FERRY_ERR_TRANSPORT, errno, "listing the network interfaces");
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        most++;
    fy_place_t *place = calloc(1, sizeof *place + most * sizeof(fy_netif_t));
    if (!place) {
        freeifaddrs(entries);
        return fy_fail_memory("the list of network interfaces");
    }
    fy_netif_t *netifs = (fy_netif_t *)(place + 1);
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        count += note_netif(place, netifs, count, entry);
    freeifaddrs(entries);
    qsort(netifs, count, sizeof *netifs, compare_addresses);
    name_place(place);
    place->fabrics = *fabrics;
    *blob = (char *)place;
    *bytes = sizeof *place + count * sizeof *netifs;
    return FERRY_OK;
}

bool fy_network_read(const char *blob, size_t bytes, fy_network_t *network)
{
    if (bytes < sizeof(fy_place_t) || (bytes - sizeof(fy_place_t)) % sizeof(fy_netif_t))
        return false;
    network->place = (const fy_place_t *)blob;
    network->netifs = (const fy_netif_t *)(network->place + 1);
    network->count = (bytes - sizeof(fy_place_t)) / sizeof(fy_netif_t);
    return true;
}

/* The addresses count too, because hosts cloned from a running image have one boot id. */
bool fy_network_is_same(const fy_network_t *one, const fy_network_t *other)
{
    return one->count == other->count &&
           memcmp(one->place, other->place, offsetof(fy_place_t, ipc_space)) == 0 &&
           memcmp(one->netifs, other->netifs, one->count * sizeof *one->netifs) == 0;
}

/* Connecting a datagram socket only consults the routing table. */
int fy_network_route(const fy_network_t *network, const fy_netif_t *remote)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } end = {.six = {.sin6_port = htons(9)}};
    socklen_t length = sizeof end;
    uint8_t source[16];
    int family = fy_netif_is_ipv4(remote) ? AF_INET : AF_INET6;
    end.any.sa_family = (sa_family_t)family;
    if (family == AF_INET)
        memcpy(&end.four.sin_addr, remote->address + sizeof mapped_prefix, 4);
    else
        memcpy(&end.six.sin6_addr, remote->address, 16);

    int fd = socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    bool routed = connect(fd, &end.any, length) == 0 && getsockname(fd, &end.any, &length) == 0;
    close(fd);
    copy_address(&end.any, family, source);
    for (size_t i = 0; routed && i < network->count; i++)
        if (memcmp(network->netifs[i].address, source, sizeof source) == 0)
            return (int)i;
    return -1;
}

void fy_network_add_netif(fy_text_t *text, const fy_netif_t *netif)
{
    char address[INET6_ADDRSTRLEN] = "";
    if (fy_netif_is_ipv4(netif))
        inet_ntop(AF_INET, netif->address + sizeof mapped_prefix, address, sizeof address);
    else
        inet_ntop(AF_INET6, netif->address, address, sizeof address);
    fy_text_add(text, "%.*s %s", (int)sizeof netif->name, netif->name, address);
}

void fy_network_add_name(fy_text_t *list, const char *name)
{
    if (list->length + strlen(name) + 1 < list->capacity)
        fy_text_add(list, "%s%s", list->length ? "," : "", name);
}

bool fy_network_has_name(const char *list, const char *name)
{
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0)
            return true;
    }
    return false;
}
